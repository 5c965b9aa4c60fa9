package inspect

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/natsbus"
)

// RunVariable passes a Run from a launcher to its nodes.
const RunVariable = "TROUPE_RECORD"

// A Run asks nodes to record from their start to their end. They deliver as they go, so one that is
// killed has told nearly all.
type Run struct {
	ID             uint64
	Profile, Trace bool
}

const runFormat = "%x %t %t"

// Environ returns the NAME=value for the nodes.
func (r Run) Environ() string {
	return RunVariable + "=" + fmt.Sprintf(runFormat, r.ID, r.Profile, r.Trace)
}

// topic is where a node says that it waits to be asked.
func (r Run) topic() string { return fmt.Sprintf("%s.%x", topic, r.ID) }

const (
	// mostRunEvents is how many events a node records for a Run.
	mostRunEvents = 1_000_000
	// mostRunJobs is how many of the latest jobs' profiles a Recording has.
	mostRunJobs = 16
	// firstLook is when a node first delivers the profiles of jobs that are running.
	firstLook = 250 * time.Millisecond
	// launcherPatience is how long a node that is closing waits for the launcher to take the rest.
	launcherPatience = 5 * time.Second
)

// A Recording is what the nodes of a Run have delivered.
type Recording struct {
	Nodes    int
	Trace    *timeline.Trace
	Profiles [][]timing.Part // by job, the earliest first
}

// Record gathers a Run. ctx should end when its processes have.
func (c *Client) Record(ctx context.Context, run Run) (*Recording, error) {
	var (
		all   = reels{}
		order []uint64
		parts = map[uint64]map[int]timing.Part{} // by job and node
	)
	in, err := listen(c.bus, run.ID, func(from snapshot.NodeID, d *delivery) {
		for _, part := range d.Parts {
			if parts[part.Run] == nil {
				parts[part.Run], order = map[int]timing.Part{}, append(order, part.Run)
			}
			if !parts[part.Run][part.Node].Ended {
				parts[part.Run][part.Node] = part
			}
			if len(order) > mostRunJobs {
				delete(parts, order[0])
				order = order[1:]
			}
		}
		if all.add(from, d); d.Last {
			_ = announce(c.bus, question{Kind: gotRun, ID: run.ID, Node: from.ID}) // or else the node waits a little
		}
	})
	if err != nil {
		return nil, err
	}
	origin := time.Now().UnixNano()
	if err = c.askNewcomers(ctx, run); err == nil {
		err = all.awaitLast(ctx, in, 0, 2*traceBeat)
	}
	if in.close(); err != nil && len(in.streams) == 0 {
		return nil, err
	}
	r := &Recording{Nodes: len(in.streams), Trace: all.trace(in, origin, mostRunEvents)}
	for _, job := range order {
		r.Profiles = append(r.Profiles, slices.Collect(maps.Values(parts[job])))
	}
	return r, nil
}

// askNewcomers asks whenever a node says that it has not been asked. Asking at a steady pace would keep
// taking the cores from the ranks.
func (c *Client) askNewcomers(ctx context.Context, run Run) error {
	waiting := make(chan struct{}, 1)
	stop, err := c.bus.Subscribe(run.topic(), func(natsbus.Node, []byte) {
		select {
		case waiting <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for {
		if err := announce(c.bus, question{Kind: askRun, ID: run.ID, Sent: time.Now().UnixNano()}); err != nil {
			return err
		}
		time.Sleep(traceBeat / 10) // so that one question serves many nodes
		select {
		case <-waiting:
		case <-ctx.Done():
			return nil
		}
	}
}

// A runSession is a node's part in a Run. It delivers nothing until it has heard the launcher, who may
// connect later than the node.
type runSession struct {
	Run
	responder *Responder
	ahead     atomic.Int64 // as in a delivery

	asked, got, closing, abandoned event
}

// An event happens once.
type event struct {
	happened chan struct{}
	happen   func()
}

func newEvent() event {
	happened := make(chan struct{})
	return event{happened, sync.OnceFunc(func() { close(happened) })}
}

// newRunSession returns nil unless variable describes a Run.
func newRunSession(r *Responder, variable string) *runSession {
	var run Run
	if _, err := fmt.Sscanf(variable, runFormat, &run.ID, &run.Profile, &run.Trace); err != nil {
		return nil
	}
	s := &runSession{Run: run, responder: r, asked: newEvent(), got: newEvent(), closing: newEvent(), abandoned: newEvent()}
	s.ahead.Store(math.MaxInt64)
	return s
}

func (s *runSession) start() {
	var recorder *timeline.Recorder
	if s.Trace {
		recorder = timeline.Record(s.responder.host.Tap(), mostRunEvents)
	}
	if s.Profile {
		s.responder.host.ProfileJobs()
	}
	s.responder.working.Go(func() {
		for pause := traceBeat; ; pause = min(2*pause, time.Second) {
			_ = s.responder.bus.Announce(s.topic(), nil) // it is repeated
			select {
			case <-s.asked.happened:
				s.deliver(recorder)
				return
			case <-s.abandoned.happened:
				return
			case <-time.After(pause):
			}
		}
	})
}

// hear is called for one question at a time.
func (s *runSession) hear(q question) {
	switch {
	case q.Kind == askRun:
		s.ahead.Store(min(s.ahead.Load(), time.Now().UnixNano()-q.Sent))
		s.asked.happen()
	case q.Kind == gotRun && q.Node == s.responder.bus.Self().ID:
		s.got.happen()
	}
}

func (s *runSession) deliver(recorder *timeline.Recorder) {
	host, out := s.responder.host, s.responder.outlet(question{ID: s.ID})
	out.acknowledge()
	began := time.Now()
	for last, nextLook := false, began.Add(firstLook); !last; {
		pause := time.Until(nextLook)
		if recorder != nil {
			pause = traceBeat
		}
		select {
		case <-time.After(pause):
		case <-s.closing.happened:
			last = true
		}
		d := delivery{Parts: host.EndedProfiles(), Ahead: s.ahead.Load(), Last: last}
		if now := time.Now(); last || !now.Before(nextLook) {
			d.Parts = append(d.Parts, host.RunningProfiles()...)
			// Soon only once a second, and never for over 0.5% of the time.
			nextLook = now.Add(max(min(now.Sub(began), time.Second), 200*time.Since(now)))
		}
		if recorder != nil {
			if last {
				recorder.Stop()
				host.ShowWaits(recorder)
			}
			d.Batch = recorder.Take()
		}
		if !last && len(d.Parts)+len(d.Batch.Events) == 0 {
			continue
		}
		d.Sent = time.Now().UnixNano()
		if data, err := codec.Append(nil, d); err == nil {
			out.send(data)
		}
	}
}

// finish returns when the launcher has the last delivery, since the server may be about to end with this process.
func (s *runSession) finish(ctx context.Context) {
	defer s.abandoned.happen()
	s.closing.happen()
	select {
	case <-s.got.happened:
	case <-ctx.Done():
	case <-time.After(launcherPatience):
	}
}
