package comm

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/natsbus"
)

// A Node runs one process's jobs, and routes their packets.
type Node struct {
	bus      *natsbus.Bus
	log      *slog.Logger
	unlisten func()
	admitted atomic.Int64 // jobs that have not left
	cores    park.Cores
	arbiter  arbiterCheck
	clock    waitClock
	tap      tap.Tap
	profiles keptProfiles

	closing  context.Context
	shutdown context.CancelCauseFunc

	// inbound is held while a packet is handled, so that packets that were held back can be replayed
	// before any later one.
	inbound      sync.Mutex
	closed       bool
	jobs         map[runID]*Job
	series       map[uint64]*Series
	bootstraps   map[uint64]*bootstrapDriver // by ticket
	mergeDrivers map[uint64]*mergeDriver     // by ticket
	names        map[string]bool             // of the jobs that span processes
	running      sync.WaitGroup
}

// NewNode takes all of bus's mailboxes that no other listener does.
func NewNode(bus *natsbus.Bus) (*Node, error) {
	n := &Node{
		bus:          bus,
		log:          bus.Config().Logger,
		jobs:         map[runID]*Job{},
		series:       map[uint64]*Series{},
		bootstraps:   map[uint64]*bootstrapDriver{},
		mergeDrivers: map[uint64]*mergeDriver{},
		names:        map[string]bool{},
	}
	n.cores.Refresh()
	n.closing, n.shutdown = context.WithCancelCause(context.Background())
	var err error
	if n.unlisten, err = bus.Listen("", n); err != nil {
		return nil, err
	}
	return n, nil
}

// Close fails the jobs that are starting or running, and waits for their ranks to return.
func (n *Node) Close(ctx context.Context) error {
	n.inbound.Lock()
	n.closed = true
	n.inbound.Unlock()
	n.shutdown(errNodeClosed)

	ended := make(chan struct{})
	go func() {
		n.running.Wait()
		n.unlisten()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
	}
	if n.admitted.Load() == 0 {
		return nil
	}
	return fmt.Errorf("waiting for the ranks of a job to return: %w", ctx.Err())
}

// admit counts a job in, until leave is called. A name, if any, is taken for that long.
func (n *Node) admit(name string) (leave func(), err error) {
	n.inbound.Lock()
	defer n.inbound.Unlock()
	switch {
	case n.closed:
		return nil, fmt.Errorf("%w: %w", errNodeClosed, natsbus.ErrClosed)
	case n.names[name]:
		return nil, fmt.Errorf("this process is already running job %q: runs at the same time need different names", name)
	case name != "":
		n.names[name] = true
	}
	n.running.Add(1)
	n.admitted.Add(1)
	n.cores.Refresh()
	return func() {
		n.inbound.Lock()
		delete(n.names, name)
		n.inbound.Unlock()
		n.admitted.Add(-1)
		n.running.Done()
	}, nil
}

// Receive implements natsbus.Handler.
func (n *Node) Receive(m natsbus.Message) {
	pkt, err := parse(m)
	if err == nil {
		n.inbound.Lock()
		err = n.route(pkt)
		n.inbound.Unlock()
	}
	n.complain(pkt, err)
}

func (n *Node) complain(pkt packet, err error) {
	if err != nil {
		n.log.Warn("troupe: dropped a message", "from", pkt.link.Peer().Name, "error", err)
	}
}

func (n *Node) route(pkt packet) error {
	switch pkt.kind {
	case packetBootstrap:
		return n.routeBootstrap(pkt)
	case packetRendezvous:
		return n.routeRendezvous(pkt)
	case packetCancelMerge:
		n.cancelMerge(pkt.body.ID(), fault.Read(&pkt.body))
		return pkt.body.Err()
	}
	if j := n.jobs[pkt.to]; j != nil {
		return j.receive(pkt)
	}
	if s := n.series[pkt.to.id]; s != nil && pkt.to.turn > s.turn {
		s.early = append(s.early, pkt)
		return nil
	}
	if pkt.kind == packetFollow || pkt.kind == packetDone {
		// The sender waits for a run that is over here. If the link is lost, so is the sender.
		_ = pkt.link.Post(controlMailbox, appendHeader(nil, packetGone, pkt.from, pkt.to))
	}
	return nil
}

// Lost implements natsbus.Handler.
func (n *Node) Lost(l *natsbus.Link, err error) {
	n.inbound.Lock()
	defer n.inbound.Unlock()
	for _, s := range n.bootstraps {
		s.lost(l.Peer(), err)
	}
	for _, e := range n.mergeDrivers {
		e.lost(l.Peer(), err)
	}
	for _, j := range slices.Collect(maps.Values(n.jobs)) {
		j.linkLost(l.Peer(), err)
	}
}
