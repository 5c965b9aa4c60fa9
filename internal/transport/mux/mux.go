// Package mux runs a node's links: it queues messages on them, hands their frames to a path, and
// dispatches what arrives to the handlers of mailboxes.
//
// It owns the node's [link.Endpoint], with the lock, the clock and the goroutines that drive it. A
// [Path] that reaches every node relays the frames, and busy links move to direct connections. It may
// import link, frame, tcppath and the layers below the transport, and does not know NATS.
package mux

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

var (
	// ErrNodeLost means that the link to a node has ended.
	ErrNodeLost = fault.NodeLost.New("node lost")

	// ErrClosed means that the Mux, or its path, was closed.
	ErrClosed = fault.BusClosed.New("bus closed")
)

// stopGrace is how long Close waits for the goroutines although its context has ended.
const stopGrace = 100 * time.Millisecond

// Config is what a Mux needs from its node. Every field must be set.
type Config struct {
	Self      link.Peer
	DeadAfter time.Duration
	Logger    *slog.Logger

	// Warn is told of trouble that no call returns.
	Warn func(message string, args ...any)

	// CheckSize returns an error if [Link.Send] must refuse a message of that many bytes.
	CheckSize func(bytes int64) error

	// LossError makes the error of a link that was lost. The cause may be nil. It is called under the
	// Mux's lock.
	LossError func(peer link.Peer, why link.Reason, cause error) error
}

// A Mux is one node's side of all its links. It is safe for concurrent use.
type Mux struct {
	cfg       Config
	relay     Path
	opened    time.Time
	listeners atomic.Pointer[[]*listener]

	// delivering is held while handlers run, and taken before mu.
	delivering sync.Mutex

	// mu is never held across I/O, a handler or a long copy. Whoever has changed the endpoint lets go
	// of it with unlock.
	mu       sync.Mutex
	endpoint *link.Endpoint
	lost     []*Link   // not yet reported to the handlers
	tasks    []func()  // for the writer
	work     sync.Cond // wakes the writer
	timer    *time.Timer
	sent     Traffic
	closing  bool  // no more messages are accepted
	ended    error // why the Mux no longer works

	// The choice of paths, also under mu.
	tcp       *tcppath.Path // nil while direct links are off
	maxDirect int
	conns     map[*directConn]struct{}
	attempts  int

	directs sync.WaitGroup // the goroutines of attempts and connections
	muting  muting

	losses  chan struct{} // has a value when lost has grown
	drained event         // closing, and nothing is unacknowledged
	done    event         // ended is set
	stopped event         // the Mux's goroutines have returned
}

// New returns a Mux, which must be started before any other use.
func New(cfg Config) *Mux {
	m := &Mux{
		cfg:      cfg,
		opened:   time.Now(),
		endpoint: link.New(cfg.Self, cfg.DeadAfter),
		timer:    time.NewTimer(0),
		conns:    map[*directConn]struct{}{},
		losses:   make(chan struct{}, 1),
		drained:  newEvent(),
		done:     newEvent(),
		stopped:  newEvent(),
	}
	m.work.L = &m.mu
	m.listeners.Store(new([]*listener))
	return m
}

// Start runs the Mux until it ends. The relay is the path that reaches every node.
func (m *Mux) Start(relay Path) {
	m.relay = relay
	go m.run()
}

func (m *Mux) now() time.Duration { return time.Since(m.opened) }

// Self returns this node.
func (m *Mux) Self() link.Peer { return m.cfg.Self }

// Done returns a channel that is closed once the Mux has ended, and every link with it.
func (m *Mux) Done() <-chan struct{} { return m.done.c }

// Err returns why the Mux has ended, or nil.
func (m *Mux) Err() error {
	if !m.done.isSet() {
		return nil
	}
	return m.ended // final, so it needs no lock
}

// run runs the writer, the clock, and the reporter of losses. They are apart so that neither a stuck
// socket nor a slow handler stops the others.
func (m *Mux) run() {
	// A label tells which rank is running, and would pass to every goroutine that starts from this
	// one, those of the path's subscriptions included.
	pprof.SetGoroutineLabels(context.Background())
	var wg sync.WaitGroup
	wg.Go(m.keepTime)
	wg.Go(m.report)
	wg.Go(m.closeDirect)
	m.write()
	wg.Wait()
	m.stopped.set()
}

// closeDirect waits for the Mux's end, which ends every attempt and connection, and then stops listening.
func (m *Mux) closeDirect() {
	<-m.done.c
	m.directs.Wait()
	if m.tcp != nil { // final by now
		m.tcp.Close()
	}
}

func (m *Mux) keepTime() {
	defer m.timer.Stop()
	for {
		select {
		case <-m.timer.C:
		case <-m.done.c:
			return
		}
		m.mu.Lock()
		if m.ended == nil {
			if wait := m.endpoint.Tick(m.now()); wait > 0 {
				m.timer.Reset(wait)
			}
			m.collectLosses(nil)
		}
		m.unlock()
	}
}

func (m *Mux) report() {
	for last := false; !last; {
		select {
		case <-m.losses:
		case <-m.done.c:
			last = true
		}
		m.delivering.Lock()
		m.reportLosses(nil)
		m.delivering.Unlock()
	}
}

// unlock releases mu, and wakes whoever has work now.
func (m *Mux) unlock() {
	m.tendDirect()
	if wait, ok := m.endpoint.Alarm(); ok {
		m.timer.Reset(wait)
	}
	if m.closing && m.endpoint.Drained() {
		m.drained.set()
	}
	work := m.endpoint.Ready() || len(m.tasks) > 0 || m.ended != nil
	m.mu.Unlock()
	if work {
		m.work.Signal()
	}
}

// collectLosses fails the links that the endpoint has lost. The caller holds mu, and may know a cause.
func (m *Mux) collectLosses(cause error) {
	for _, state := range m.endpoint.TakeLost() {
		l := m.linkOf(state)
		l.err.Store(new(m.cfg.LossError(l.peer, state.Lost(), cause)))
		l.wakeSenders()
		m.leaveDirect(l)
		m.lost = append(m.lost, l)
		select {
		case m.losses <- struct{}{}:
		default:
		}
	}
}

// Close waits until what was sent is acknowledged or its link is lost, or until ctx ends, and then ends
// the Mux. From its start, sending fails with [ErrClosed]. It must not be called by a Handler.
func (m *Mux) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closing = true
	m.endpoint.Flush()
	m.unlock()

	var err error
	select {
	case <-m.drained.c:
	case <-ctx.Done():
		if !m.drained.isSet() {
			err = fmt.Errorf("close bus: messages are still unacknowledged: %w", ctx.Err())
		}
	}
	m.End(link.Closed, ErrClosed)
	m.awaitStop(ctx)
	return err
}

// End loses every link and stops the Mux's goroutines, unless that has been done.
func (m *Mux) End(why link.Reason, err error) {
	m.mu.Lock()
	defer m.unlock()
	if m.ended == nil {
		m.ended = err
		m.endpoint.LoseAll(why)
		m.collectLosses(err)
		m.done.set()
	}
}

// awaitStop waits for the Mux's goroutines, but not for a writer that is stuck in its path.
func (m *Mux) awaitStop(ctx context.Context) {
	select {
	case <-m.stopped.c:
	case <-time.After(PathCloseTimeout + stopGrace):
	case <-ctx.Done():
		select {
		case <-m.stopped.c:
		case <-time.After(stopGrace):
		}
	}
}

// An event happens once. Calls of set must not overlap.
type event struct{ c chan struct{} }

func newEvent() event { return event{make(chan struct{})} }

func (e event) set() {
	if !e.isSet() {
		close(e.c)
	}
}

func (e event) isSet() bool {
	select {
	case <-e.c:
		return true
	default:
		return false
	}
}
