package inspect

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/natsbus"
)

// Actors is the actors' side of a System.
type Actors interface {
	// Pools describes the node's pools and lone actors.
	Pools() []snapshot.PoolPart
}

// A Responder answers questions about one System. It has goroutines only while it is being asked.
type Responder struct {
	bus         *natsbus.Bus
	host        *comm.Node
	actors      Actors
	started     time.Time
	unsubscribe func()
	closing     chan struct{}
	working     sync.WaitGroup
	run         *runSession // nil unless a launcher records this node

	mu        sync.Mutex
	closed    bool
	reporting bool
	queue     []question // for the next report
	traces    map[uint64]*session
}

// mostQueued bounds the questions that one report answers. Further ones find the node silent.
const mostQueued = 64

// Respond starts to answer.
func Respond(bus *natsbus.Bus, host *comm.Node, actors Actors) (r *Responder, err error) {
	r = &Responder{bus: bus, host: host, actors: actors, started: time.Now(), closing: make(chan struct{}), traces: map[uint64]*session{}}
	r.run = newRunSession(r, os.Getenv(RunVariable))
	if r.unsubscribe, err = bus.Subscribe(topic, r.hear); err == nil && r.run != nil {
		r.run.start()
	}
	return r, err
}

// Close stops answering, and gives traces a moment to hand over the rest of their events.
func (r *Responder) Close(ctx context.Context) {
	if r.run != nil {
		r.run.finish(ctx)
	}
	r.unsubscribe()
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	close(r.closing)

	done := make(chan struct{})
	go func() {
		r.working.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
}

func (r *Responder) hear(_ natsbus.Node, data []byte) {
	var q question
	if codec.Unmarshal(data, &q) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case r.run != nil && q.ID == r.run.ID:
		r.run.hear(q)
	case q.Kind == askTrace || q.Kind == stopTrace:
		r.steerTrace(q)
	case q.Kind == askReport && len(r.queue) < mostQueued:
		r.queue = append(r.queue, q)
		if !r.reporting {
			r.reporting = true
			r.working.Go(r.answerAll)
		}
	}
}

func (r *Responder) outlet(q question) *outlet {
	return &outlet{bus: r.bus, subject: answerSubject(r.bus, q.ID)}
}

// answerAll makes one report at a time, however many ask.
func (r *Responder) answerAll() {
	for {
		r.mu.Lock()
		questions := r.queue
		r.queue, r.reporting = nil, len(questions) > 0
		r.mu.Unlock()
		if len(questions) == 0 {
			return
		}

		var outlets []*outlet
		for _, q := range questions {
			o := r.outlet(q)
			o.acknowledge()
			outlets = append(outlets, o)
		}
		data, err := codec.Append(nil, r.report(slices.ContainsFunc(questions, func(q question) bool { return q.Locate })))
		if err != nil {
			r.bus.Config().Logger.Warn("troupe: could not describe this node", "error", err)
			continue
		}
		for _, o := range outlets {
			o.send(data)
		}
	}
}

func (r *Responder) report(locate bool) *snapshot.Report {
	if r.host.StampWaits() > 0 {
		select {
		case <-time.After(waitfor.Steady):
		case <-r.closing:
		}
	}
	report := &snapshot.Report{
		Node: snapshot.NodeID(r.bus.Self()), PID: os.Getpid(), Uptime: time.Since(r.started),
		Jobs: r.host.Inspect(true), Pools: r.actors.Pools(),
	}
	report.Host, _ = os.Hostname() // only for people to read
	if locate && report.Jobs != nil {
		comm.Locate(report.Jobs)
	}
	stats := r.bus.Stats()
	for to, sent := range stats.Links {
		path := stats.Paths[to]
		report.Links = append(report.Links, snapshot.Link{
			To: snapshot.NodeID(to), Messages: sent.Messages, Bytes: sent.Bytes, Direct: path.Direct, TLS: path.TLS, Reason: path.Reason,
		})
	}
	return report
}
