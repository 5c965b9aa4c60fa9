package natsbus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// A Bus is one process's attachment to NATS: a node. It is safe for concurrent use.
type Bus struct {
	nc        *nats.Conn
	cfg       Config
	log       *slog.Logger
	self      Node
	namespace string // as a token
	inbox     string // the prefix of this node's subjects
	opened    time.Time

	maxPayload atomic.Int64
	announcing atomic.Int64 // bytes among the chores
	complained sync.Map     // when each complaint was last logged
	listeners  atomic.Pointer[[]*listener]

	// delivering is held while handlers run, and taken before mu.
	delivering sync.Mutex

	// mu is never held across I/O, a handler or a long copy. Whoever has changed the endpoint lets go
	// of it with unlock.
	mu       sync.Mutex
	endpoint *link.Endpoint
	lost     []*Link   // not yet reported to the handlers
	chores   []func()  // for the writer
	work     sync.Cond // wakes the writer
	timer    *time.Timer
	sent     Traffic
	closing  bool  // no more messages are accepted
	ended    error // why the Bus no longer works

	losses   chan struct{} // has a value when lost has grown
	attached event         // the first echo has come
	drained  event         // closing, and nothing is unacknowledged
	done     event         // ended is set
	stopped  event         // the Bus's goroutines have returned

	writer  writer
	arbiter *kv.Store
}

// Open attaches to nc, and returns once a message to itself has come back. It fails if the connection's
// permissions or its NoEcho option prevent that. The connection stays the caller's: its handlers and
// options are left as they are, and Close leaves it open.
func Open(ctx context.Context, nc *nats.Conn, cfg Config) (*Bus, error) {
	if nc == nil {
		return nil, errors.New("open bus: the NATS connection is nil")
	}
	if nc.Opts.NoEcho {
		return nil, errors.New("open bus: a node must hear its own heartbeats: connect without nats.NoEcho")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("open bus: %w", err)
	}
	b := newBus(nc, cfg)
	spawn(b.run)
	if err := b.attach(ctx); err != nil {
		b.end(link.Closed, ErrClosed)
		b.awaitStop(ctx)
		return nil, fmt.Errorf("open bus: %w", err)
	}
	return b, nil
}

func newBus(nc *nats.Conn, cfg Config) *Bus {
	b := &Bus{
		nc:        nc,
		cfg:       cfg,
		log:       cfg.Logger.With("node", cfg.Node),
		self:      Node{cfg.Node, rand.Uint64() | 1},
		namespace: string(natspath.AppendEscaped(nil, cfg.Namespace, '%')),
		opened:    time.Now(),
		timer:     time.NewTimer(0),
		losses:    make(chan struct{}, 1),
		attached:  newEvent(),
		drained:   newEvent(),
		done:      newEvent(),
		stopped:   newEvent(),
		writer:    writer{subs: map[*nats.Subscription]struct{}{}},
	}
	b.inbox = b.prefix(b.self)
	b.endpoint = link.New(link.Peer(b.self), cfg.DeadAfter)
	b.work.L = &b.mu
	b.maxPayload.Store(minPayload)
	b.listeners.Store(new([]*listener))
	b.arbiter = b.newArbiter()
	return b
}

// Self returns this node.
func (b *Bus) Self() Node { return b.self }

// Config returns the configuration, with its defaults filled in.
func (b *Bus) Config() Config { return b.cfg }

// Conn returns the connection that was given to [Open].
func (b *Bus) Conn() *nats.Conn { return b.nc }

// spawn runs f on a goroutine without profiler labels. A label tells which rank is running, and would
// pass to every goroutine that f starts, those of its subscriptions included.
func spawn(f func()) {
	go func() {
		pprof.SetGoroutineLabels(context.Background())
		f()
	}()
}

// run is the Bus's life: the writer, the clock, and the reporter of losses. They are apart so that
// neither a stuck socket nor a slow handler stops the others.
func (b *Bus) run() {
	var wg sync.WaitGroup
	wg.Go(b.keepTime)
	wg.Go(b.report)
	b.write()
	wg.Wait()
	b.stopped.set()
}

func (b *Bus) keepTime() {
	defer b.timer.Stop()
	for {
		select {
		case <-b.timer.C:
		case <-b.done.c:
			return
		}
		b.mu.Lock()
		if b.ended == nil {
			if wait := b.endpoint.Tick(time.Since(b.opened)); wait > 0 {
				b.timer.Reset(wait)
			}
			b.collectLosses(nil)
		}
		b.unlock()
	}
}

func (b *Bus) report() {
	for last := false; !last; {
		select {
		case <-b.losses:
		case <-b.done.c:
			last = true
		}
		b.delivering.Lock()
		b.reportLosses(nil)
		b.delivering.Unlock()
	}
}

// unlock releases mu, and wakes whoever has work now.
func (b *Bus) unlock() {
	if wait, ok := b.endpoint.Alarm(); ok {
		b.timer.Reset(wait)
	}
	if b.closing && b.endpoint.Drained() {
		b.drained.set()
	}
	work := b.endpoint.Ready() || len(b.chores) > 0 || b.ended != nil
	b.mu.Unlock()
	if work {
		b.work.Signal()
	}
}

// collectLosses fails the links that the endpoint has lost. The caller holds mu, and may know a cause.
func (b *Bus) collectLosses(cause error) {
	for _, state := range b.endpoint.TakeLost() {
		l := b.linkOf(state)
		l.err.Store(new(b.explain(l.peer, state.Lost(), cause)))
		l.wakeSenders()
		b.lost = append(b.lost, l)
		select {
		case b.losses <- struct{}{}:
		default:
		}
	}
}

func (b *Bus) explain(peer Node, why link.Reason, cause error) error {
	patience := link.Patience * b.cfg.DeadAfter
	switch {
	case why == link.Closed:
		return ErrClosed
	case cause != nil:
	case why == link.Silent:
		cause = fmt.Errorf("nothing heard for %v", b.cfg.DeadAfter)
	case why == link.CutOff:
		cause = fmt.Errorf("no heartbeat came back for %v", patience)
	case why == link.Blocked:
		cause = fmt.Errorf("it acknowledged nothing for %v: check its permission to subscribe to %q", patience, b.namespace+".>")
	case why == link.Incompatible:
		cause = errors.New("build every node with the same release")
	}
	return &LostError{Node: peer, Reason: Reason(why), Err: cause}
}

// complain logs a warning, but not the same one again within DeadAfter: the network sets the pace.
func (b *Bus) complain(message string, args ...any) {
	last, _ := b.complained.Load(message)
	if at, ok := last.(time.Time); !ok || time.Since(at) >= b.cfg.DeadAfter {
		b.complained.Store(message, time.Now())
		b.log.Warn(message, args...)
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
