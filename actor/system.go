package actor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/system"
	"github.com/troupe/troupe/internal/actors/topic"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/natsbus"
)

// A System holds the actors and jobs of one process. It is safe for concurrent use.
type System system.System

// A node is the actors' side of a System.
type node struct {
	ctx        context.Context // belongs to the system, and never ends
	seat       *rankctx.Seat   // under which replies are decoded, so that their Refs find this node
	bus        *natsbus.Bus
	host       *comm.Node
	responder  *inspect.Responder
	log        *slog.Logger
	viaNATS    bool
	maxMessage int64
	server     string // for errors: the one that it started on

	tree  sync.Mutex // guards these and every cell's relatives; taken before a cell's lock
	roots childList
	ranks rankctx.Dense

	lastID      atomic.Uint64
	lastPool    atomic.Uint64
	exports     exports
	peers       peers
	poller      poller
	loopback    *peer // to this node's share of named pools, without NATS
	named       namedPools
	discovery   gateway.Discovery
	topics      *topic.Client
	deadLetters deadLetters
	tasks       taskQueue
	exits       taskQueue // of other nodes' actors, apart so that no dead letter handler delays a watcher
	signals     signals

	grace   grace // of Shutdown
	closing atomic.Bool
	closed  chan struct{}
}

// Start attaches a new System to NATS. The connection stays the caller's, to close after
// [System.Shutdown]. ctx bounds the start only.
func Start(ctx context.Context, nc *nats.Conn, cfg natsbus.Config) (*System, error) {
	bus, err := natsbus.Open(ctx, nc, cfg)
	if err != nil {
		return nil, err
	}
	cfg = bus.Config()
	n := &node{bus: bus, log: cfg.Logger, viaNATS: cfg.ViaNATS, maxMessage: bus.Config().MaxMessage, server: serverOf(nc), closed: make(chan struct{})}
	n.loopback, n.topics = newPeer(n, nil), topic.NewClient(bus)
	n.poller.init()
	if n.host, err = comm.NewNode(bus); err != nil {
		return nil, errors.Join(err, bus.Close(ctx))
	}
	sys := system.New(bus, n.host, n)
	n.ctx = system.With(context.Background(), sys)
	if _, err := bus.Listen(inbox, n); err != nil {
		return nil, errors.Join(err, n.host.Close(ctx), bus.Close(ctx))
	}
	if n.responder, err = inspect.Respond(bus, n.host, n); err != nil {
		return nil, errors.Join(err, n.host.Close(ctx), bus.Close(ctx))
	}
	n.seat = rankctx.New("", 0, 0)
	n.seat.SetHome(&n.ctx)
	running.update(func(all []*node) []*node { return append(all, n) })
	return (*System)(sys), nil
}

// serverOf names a connection's server by its address, since a URL may hold a secret.
func serverOf(nc *nats.Conn) string {
	if nc.Opts.InProcessServer != nil {
		return "this process's embedded NATS server"
	}
	return strings.TrimSpace("the NATS server " + nc.ConnectedAddr())
}

// SystemOf returns the system of the actor or job rank that ctx belongs to, or nil.
func SystemOf(ctx context.Context) *System { return (*System)(system.From(ctx)) }

// Bus returns the system's attachment to NATS.
func (s *System) Bus() *natsbus.Bus { return (*system.System)(s).Bus() }

// node returns nil for a System that did not come from Start.
func (s *System) node() *node {
	if s == nil {
		return nil
	}
	n, _ := (*system.System)(s).Actors().(*node)
	return n
}

// Shutdown hands named pools' ranks to other hosts, cancels the system's jobs, stops its actors, and
// detaches from NATS.
//
// Each actor handles what is in its mailbox, and is closed after its children. Siblings stop in the
// reverse of the order in which they were spawned, so an actor can use older ones to the end.
//
// When ctx ends, Shutdown stops waiting: the actors' contexts are cancelled, told messages that are
// left become dead letters, and asks fail with [ErrStopped]. Each actor is still closed, once its
// running method has returned. A further call waits for the first and does nothing more.
//
// An actor that calls Shutdown would wait for itself, and gets [ErrAskCycle]. A goroutine that it
// starts may call it.
func (s *System) Shutdown(ctx context.Context) error {
	n := s.node()
	if own := caller(ctx); own != nil && own.node == n && onWorker() {
		return fmt.Errorf("shut down: %w: %v would wait for its own end: call Shutdown from a goroutine", ErrAskCycle, own.locate())
	}
	if n.closing.Swap(true) {
		if err := await(ctx, n.closed); err != nil {
			return fmt.Errorf("shut down: %w", err)
		}
		return nil
	}
	defer close(n.closed)
	n.grace.fit(ctx)
	err := errors.Join(n.leavePools(ctx), n.host.Close(ctx), n.stopActors(ctx), n.closePools(ctx))
	n.topics.Close()
	n.responder.Close(ctx) // late, so that a shutdown that hangs can be looked at
	err = errors.Join(err, n.bus.Close(ctx))
	running.update(func(all []*node) []*node {
		return slices.DeleteFunc(all, func(other *node) bool { return other == n })
	})
	n.seat.Close()
	if err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	return nil
}

func (n *node) stopActors(ctx context.Context) error {
	n.grace.begin()
	roots := n.childrenIn(&n.roots, true)
	err := stopInOrder(ctx, roots)
	if err != nil {
		for _, c := range roots {
			c.kill(errShutdown)
		}
	}
	return errors.Join(err, await(ctx, n.tasks.done()))
}

// running lists the systems of this process, for a Ref that is decoded and must find one.
var running nodeList

type nodeList struct {
	mu  sync.Mutex
	all atomic.Pointer[[]*node]
}

func (l *nodeList) load() []*node {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (l *nodeList) update(change func([]*node) []*node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all.Store(new(change(slices.Clone(l.load()))))
}
