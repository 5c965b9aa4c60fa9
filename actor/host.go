package actor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/natsbus"
)

// A host is this process's membership of a named pool, from SpawnPool until it leaves or is evicted.
type host struct {
	*view
	id    uint64
	kind  *spawnSpec
	speak wakeup // a beacon is due
	door  door

	ctx     context.Context // ends with the membership
	cancel  context.CancelFunc
	leaving atomic.Bool
	ending  sync.Once
	ended   chan struct{} // closed once its ranks have ended too
	cause   error         // set before ctx ends

	enrolled atomic.Bool // it has asked for a lease, and so may have a key
	leaseEnd atomic.Pointer[time.Time]
	steady   atomic.Pointer[time.Time] // since when its renewals have been on time
	renewal  atomic.Uint64             // the revision of its key
	paused   atomic.Bool               // something waits for the lease
	applied  atomic.Uint64             // the revision of the table that its cells follow

	turn     chan struct{} // holds an element during a turn that this host gave
	lastTurn uint64        // guarded by turn
	moving   sync.Mutex    // held while it gives ranks away

	state     sync.Mutex // taken before the tree's lock, and never under a cell's
	series    *comm.Series
	cells     map[int]*actorCell
	parcels   map[parcelKey][]byte
	parts     map[uint64]func(cause error, cancel bool) // revokes, by turn
	attendees map[ticket]struct{}                       // nil once they have been answered
	withheld  []func()                                  // replies that wait for the lease
	owed      int                                       // replies to calls that it has taken on
	paid      wakeup                                    // owed has come to 0
}

// hostPool makes this process a host of the kind's named pool.
func (spec *spawnSpec) hostPool(ctx context.Context, size int) error {
	v, err := spec.node.viewOf(*spec.name, size)
	if err != nil {
		return err
	}
	spec.group, spec.pool = v.name, v.pool()
	h := &host{
		view: v, id: rand.Uint64() | namedBit, kind: spec, speak: newWakeup(), paid: newWakeup(),
		door:  door{drained: make(chan struct{}), idle: newWakeup()},
		ended: make(chan struct{}), turn: make(chan struct{}, 1),
		cells: map[int]*actorCell{}, parcels: map[parcelKey][]byte{},
		parts: map[uint64]func(error, bool){}, attendees: map[ticket]struct{}{},
	}
	h.ctx, h.cancel = context.WithCancel(v.ctx)
	h.leaseEnd.Store(new(time.Time))
	h.steady.Store(new(time.Now()))

	v.mu.Lock()
	if old := v.host.Load(); spec.node.closing.Load() {
		err = errShutdown
	} else if old != nil && old.ctx.Err() == nil {
		err = fmt.Errorf("this process already hosts %q: use that Pool, or LookupPool", v.name)
	} else {
		v.use()
		v.host.Store(h)
		v.barred = nil
	}
	v.mu.Unlock()
	if err != nil {
		h.cancel()
		return err
	}
	if err = h.start(ctx); err != nil {
		h.end(err)
		_ = await(ctx, h.ended) // it ends by itself if ctx does first
	}
	return err
}

func (h *host) start(ctx context.Context) error {
	h.node.named.hosts.Store(h.id, h)
	if parent := h.kind.parent; parent != nil {
		orphaned := &hook{cell: parent, when: incarnationEnding, call: h.parentEnds}
		orphaned.attach()
		context.AfterFunc(h.ctx, orphaned.detach)
	}
	starting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer context.AfterFunc(h.ctx, func() { giveUp(ErrStopped) })()
	err := h.join(starting)
	if err == nil {
		// Before the host is heard of: from then on it may be handed state, which a failure would drop.
		err = h.door.open(starting, h)
	}
	if err == nil {
		err = h.spawnShare(ctx, starting, giveUp)
	}
	if h.ctx.Err() != nil {
		return stoppedBy(h.wait(ctx))
	}
	return err
}

// spawnShare creates the ranks that were without a host, and sets the membership going.
func (h *host) spawnShare(ctx, starting context.Context, giveUp context.CancelCauseFunc) error {
	joined := h.chart.Load()
	var creations []*creation
	h.apply(joined, func() *creation {
		creations = append(creations, &creation{spawner: ctx, done: make(signal, 1), failed: giveUp})
		return creations[len(creations)-1]
	})
	background(h.beacon)
	background(func() { h.keepRanks(joined) })
	background(h.evictSilent)
	background(h.orderMoves)
	background(h.sweep)
	background(h.timeMethods)
	for _, creating := range creations {
		if creating.wait(starting) != nil {
			return context.Cause(starting)
		}
	}
	return nil
}

// join takes a lease and enters the table.
func (h *host) join(ctx context.Context) error {
	if err := h.refresh(ctx); err != nil {
		return err
	}
	h.enrolled.Store(true)
	if err := h.renew(ctx); err != nil {
		return err
	}
	arrival := h.renewal.Load()
	background(h.keepLease)
	cfg, self := h.node.bus.Config(), h.node.bus.Self()
	me := placement.Host{
		ID: h.id, Node: self.Name, NodeID: self.ID, ViaNATS: cfg.ViaNATS, Lease: cfg.DeadAfter,
		Mailbox: h.kind.size, Overflow: int(h.kind.whenFull),
	}
	for {
		fits := true
		err := h.update(ctx, func(t *placement.Table, _ uint64) *placement.Table {
			if len(t.Hosts) == 0 {
				t = placement.New(rand.Uint64(), h.size)
			}
			if fits = t.Size == h.size; !fits {
				return t
			}
			return t.Join(me)
		})
		if err != nil || fits {
			return err
		}
		// The table may be one that crashed hosts left behind.
		if err := h.disagreement(arrival); err != nil {
			return err
		}
		h.evictOnce(ctx)
		pause(ctx, h.checkPeriod())
	}
}

// disagreement returns an error if a host of another size has shown life since a revision of the
// arbiter's, which orders the writes of all keys. Merely to hear of it is not enough, as that may be late.
func (h *host) disagreement(since uint64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.chart.Load()
	for _, other := range c.Hosts {
		if c.Size != h.size && h.sighting(other.ID).renewed > since {
			return fmt.Errorf("%q has size %d on %s, and this process asks for %d: give all hosts one size, or the new pool another name",
				h.name, c.Size, other.Node, h.size)
		}
	}
	return nil
}

func (h *host) parentEnds(cause error) {
	if cause != nil {
		h.end(fmt.Errorf("its parent ended: %w", cause))
		return
	}
	h.leave()
	<-h.ended
}

// keepRanks follows the table.
func (h *host) keepRanks(joined *chart) {
	for c := joined; ; {
		if _, listed := c.Host(h.id); !listed && c.revision >= joined.revision && !h.leaving.Load() {
			h.end(errEvicted)
		}
		last := c
		if h.until(h.ctx, func(now *chart) bool { c = now; return c != last }) != nil {
			return
		}
		if c.ID == joined.ID {
			h.apply(c, func() *creation { return new(creation) })
		}
	}
}

// apply spawns the ranks that have come to this host, and forgets those that have gone.
func (h *host) apply(c *chart, creating func() *creation) {
	h.state.Lock()
	defer h.state.Unlock()
	if h.ctx.Err() != nil || c.revision <= h.applied.Load() {
		return
	}
	if h.series == nil {
		h.series = h.node.host.OpenSeries(c.ID, h.name)
	}
	for rank, old := range h.cells {
		if span := c.At(rank); span.Epoch != old.tenure.epoch && old.refusal() != nil {
			delete(h.cells, rank)
			h.node.named.cells.Delete(old.id)
		}
	}
	for _, span := range c.Owned(h.id) {
		for rank := span.Start; rank < span.End && span.Epoch >= h.applied.Load(); rank++ {
			spec := *h.kind
			spec.tenure = &tenure{
				host: h, id: cellID(c.ID, rank, span.Epoch), epoch: span.Epoch, vacating: make(chan struct{}),
				inner: spec.creator, state: h.parcels[parcelKey{rank, span.Prior}],
			}
			spec.creator = spec.tenure
			spawned, err := spec.spawn(creating(), rank)
			if err != nil {
				go h.end(err)
				return
			}
			h.cells[rank] = spawned
			h.node.named.cells.Store(spawned.id, spawned)
		}
	}
	maps.DeleteFunc(h.parcels, func(key parcelKey, _ []byte) bool { return key.epoch < c.At(key.rank).Epoch })
	h.applied.Store(c.revision)
	h.speak.raise()
}

func (h *host) allCells() []*actorCell {
	h.state.Lock()
	defer h.state.Unlock()
	return slices.Collect(maps.Values(h.cells))
}

// cell returns a rank's actor if it is here, and otherwise nil.
func (h *host) cell(rank int) *actorCell {
	if h == nil {
		return nil
	}
	h.state.Lock()
	defer h.state.Unlock()
	return h.cells[rank]
}

var errEvicted = fault.LeaseExpired.Wrap(natsbus.ErrEvicted, "its lease ran out: spawn the pool again to be a host, or look it up to call it")

// end ends the membership, at once and without waiting. Unless cause is nil, ranks are dropped with
// their state, and the senders of what they had not started are told to try the next host.
func (h *host) end(cause error) {
	if h == nil {
		return
	}
	h.ending.Do(func() {
		evicted := errors.Is(cause, errEvicted)
		h.mu.Lock()
		if h.cause = cause; evicted && h.barred == nil {
			h.barred = cause
			h.react()
		}
		h.cancel()
		h.mu.Unlock()
		if evicted {
			h.node.log.Error("the other hosts of a pool went on without this one", "pool", h.name)
		}
		cells := h.allCells()
		background(func() {
			defer close(h.ended)
			for _, c := range cells {
				c.kill(fault.Also(stoppedBy(cause), errMoved))
			}
			h.dismiss(cause)
			h.door.shut()
			h.resign()
			_ = awaitAll(context.Background(), cells) // fails only by its context
			h.release()
		})
	})
}

// resign takes what is left of the host out of the arbiter. If that fails, the others will.
func (h *host) resign() {
	ctx, cancel := context.WithTimeout(h.view.ctx, h.node.bus.Config().DeadAfter)
	defer cancel()
	if h.enrolled.Load() {
		_ = h.expel(ctx, h.id)
	}
}

func (h *host) release() {
	h.node.named.hosts.Delete(h.id)
	h.state.Lock()
	defer h.state.Unlock()
	for _, c := range h.cells {
		h.node.named.cells.Delete(c.id)
	}
	if h.cells, h.parcels = nil, nil; h.series != nil {
		h.series.Close()
	}
}

// wait returns why the membership ended. A nil host has none.
func (h *host) wait(ctx context.Context) error {
	if h == nil {
		return nil
	}
	if err := await(ctx, h.ended); err != nil {
		return err
	}
	return h.cause
}
