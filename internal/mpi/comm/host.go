package comm

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/natsbus"
)

// A Host runs one process's jobs, and routes their frames.
type Host struct {
	bus      *natsbus.Bus
	log      *slog.Logger
	unlisten func()
	ranks    atomic.Int64 // running in all jobs
	admitted atomic.Int64 // jobs that have not left
	cores    atomic.Int64
	arbiter  arbiterCheck
	clock    waitClock
	tap      tap.Tap

	closing  context.Context
	shutdown context.CancelCauseFunc

	// inbound is held while a frame is handled, so that frames that were held back can be replayed
	// before any later one.
	inbound sync.Mutex
	closed  bool
	jobs    map[runID]*Job
	series  map[uint64]*Series
	starts  map[uint64]*starter // by ticket
	envoys  map[uint64]*envoy   // by ticket
	names   map[string]bool     // of the jobs that span processes
	running sync.WaitGroup
}

// NewHost takes all of bus's mailboxes that no other listener does.
func NewHost(bus *natsbus.Bus) (*Host, error) {
	h := &Host{
		bus:    bus,
		log:    bus.Config().Logger,
		jobs:   map[runID]*Job{},
		series: map[uint64]*Series{},
		starts: map[uint64]*starter{},
		envoys: map[uint64]*envoy{},
		names:  map[string]bool{},
	}
	h.cores.Store(int64(runtime.GOMAXPROCS(0)))
	h.closing, h.shutdown = context.WithCancelCause(context.Background())
	var err error
	if h.unlisten, err = bus.Listen("", h); err != nil {
		return nil, err
	}
	return h, nil
}

// Close fails the jobs that are starting or running, and waits for their ranks to return.
func (h *Host) Close(ctx context.Context) error {
	h.inbound.Lock()
	h.closed = true
	h.inbound.Unlock()
	h.shutdown(errHostClosed)

	ended := make(chan struct{})
	go func() {
		h.running.Wait()
		h.unlisten()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
	}
	if h.admitted.Load() == 0 {
		return nil
	}
	return fmt.Errorf("waiting for the ranks of a job to return: %w", ctx.Err())
}

// admit counts a job in, until leave is called. A name, if any, is taken for that long.
func (h *Host) admit(name string) (leave func(), err error) {
	h.inbound.Lock()
	defer h.inbound.Unlock()
	switch {
	case h.closed:
		return nil, fmt.Errorf("%w: %w", errHostClosed, natsbus.ErrClosed)
	case h.names[name]:
		return nil, fmt.Errorf("this process is already running job %q: runs at the same time need different names", name)
	case name != "":
		h.names[name] = true
	}
	h.running.Add(1)
	h.admitted.Add(1)
	h.cores.Store(int64(runtime.GOMAXPROCS(0)))
	return func() {
		h.inbound.Lock()
		delete(h.names, name)
		h.inbound.Unlock()
		h.admitted.Add(-1)
		h.running.Done()
	}, nil
}

// Receive implements natsbus.Handler.
func (h *Host) Receive(m natsbus.Message) {
	f, err := parse(m)
	if err == nil {
		h.inbound.Lock()
		err = h.route(f)
		h.inbound.Unlock()
	}
	h.complain(f, err)
}

func (h *Host) complain(f frame, err error) {
	if err != nil {
		h.log.Warn("troupe: dropped a message", "from", f.link.Peer().Name, "error", err)
	}
}

func (h *Host) route(f frame) error {
	switch f.kind {
	case frameLobby:
		return h.routeLobby(f)
	case frameRendezvous:
		return h.routeRendezvous(f)
	case frameRecall:
		h.recall(f.body.ID(), fault.Read(&f.body))
		return f.body.Err()
	}
	if j := h.jobs[f.to]; j != nil {
		return j.receive(f)
	}
	if s := h.series[f.to.id]; s != nil && f.to.turn > s.turn {
		s.early = append(s.early, f)
		return nil
	}
	if f.kind == frameFollow || f.kind == frameDone {
		// The sender waits for a run that is over here. If the link is lost, so is the sender.
		_ = f.link.Post(controlMailbox, appendHeader(nil, frameGone, f.from, f.to))
	}
	return nil
}

// Lost implements natsbus.Handler.
func (h *Host) Lost(l *natsbus.Link, err error) {
	h.inbound.Lock()
	defer h.inbound.Unlock()
	for _, s := range h.starts {
		s.lost(l.Peer(), err)
	}
	for _, e := range h.envoys {
		e.lost(l.Peer(), err)
	}
	for _, j := range slices.Collect(maps.Values(h.jobs)) {
		j.linkLost(l.Peer(), err)
	}
}
