package actor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/natsbus"
)

// A view is what this process knows of a named pool, and all that it has on its way there.
type view struct {
	node   *node
	name   string
	token  string
	size   int
	pool   func() *pool
	ctx    context.Context // ends with the view
	cancel context.CancelFunc
	stale  wakeup // the arbiter has a later table

	chart atomic.Pointer[chart] // written under mu
	host  atomic.Pointer[host]  // the latest, which may have ended; written under mu

	mu        sync.Mutex    // taken before a peer's, and never under a cell's
	changed   chan struct{} // closed and replaced when the table, a host or a session changes
	sightings map[uint64]*sighting
	sessions  map[uint64]*session
	routes    map[int]*route
	tells     tellCounter
	silence   time.Duration // for which no host has been heard
	barred    error         // this process was evicted, or has shut down

	// See use.
	sleep    context.CancelFunc // nil while it is asleep
	unused   time.Duration
	waiters  int   // calls of until
	outdated bool  // the table has not been read since it woke
	unread   error // why not, if that was tried
}

// A chart is a table as read from the arbiter.
type chart struct {
	*placement.Table
	revision uint64
	staying  int
	moves    []placement.Move
}

func newView(n *node, name string, size int) (*view, error) {
	token, err := natsbus.Token(name)
	if err != nil {
		return nil, err
	}
	v := &view{
		node: n, name: name, token: token, size: size, stale: newWakeup(), changed: make(chan struct{}),
		sightings: map[uint64]*sighting{}, sessions: map[uint64]*session{}, routes: map[int]*route{},
	}
	v.chart.Store(&chart{Table: new(placement.Table)})
	v.pool = sync.OnceValue(func() *pool {
		p := &pool{node: n, name: name, size: size, view: v, ranks: make([]address, size)}
		for rank := range p.ranks {
			p.ranks[rank] = namedRank{v, rank}
		}
		return p
	})
	v.ctx, v.cancel = context.WithCancel(context.Background())
	return v, nil
}

func (v *view) close() {
	v.cancel()
	v.host.Load().end(errShutdown)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.barred = errShutdown
	for _, s := range v.sessions {
		s.end(outcome{unknown, errShutdown})
	}
	v.react()
}

// react acts on a change. The caller holds the lock.
func (v *view) react() {
	close(v.changed)
	v.changed = make(chan struct{})
	for _, r := range v.routes {
		r.sendWaiting()
	}
}

// until waits for a condition, which is tested under the lock.
func (v *view) until(ctx context.Context, holds func(*chart) bool) (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.use()
	v.waiters++
	for err == nil && !holds(v.chart.Load()) {
		changed := v.changed
		v.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		case <-v.ctx.Done():
			err = errShutdown
		}
		v.mu.Lock()
	}
	v.waiters--
	return err
}

// ready reports whether a span's owner is alive and has spawned its ranks. An epoch is the revision
// before the one that began it.
func (v *view) ready(span placement.Span) bool {
	s := v.sightings[span.Owner]
	return s != nil && s.alive && s.applied > span.Epoch
}

// settled reports whether every rank is ready, and where it should be.
func (v *view) settled(c *chart) bool {
	for _, span := range c.Spans {
		if !v.ready(span) {
			return false
		}
	}
	return c.Size == v.size && c.staying > 0 && len(c.moves) == 0
}

func (v *view) living(c *chart) (n int) {
	for _, h := range c.Hosts {
		if !h.Leaving && v.alive(h.ID) {
			n++
		}
	}
	return n
}

// reopen reports whether the pool has a living host, and if so lets an evicted process call it again.
func (v *view) reopen() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	c := v.chart.Load()
	if c.Size != v.size || v.living(c) == 0 || v.ctx.Err() != nil {
		return false
	}
	v.barred = nil
	return true
}

var errNoHosts = fault.NoHosts.Wrap(ErrNoPool, "its last host has left")

// obstacle says why a call should fail rather than wait, if it should.
func (v *view) obstacle(c *chart) error {
	switch {
	case v.barred != nil:
		return v.barred
	case v.outdated:
		return v.unread
	case c.staying == 0:
		return errNoHosts
	case c.Size != v.size:
		return fmt.Errorf("%w: one of %s has replaced it: look it up again", ErrNoPool, fault.Count(c.Size, "rank"))
	case v.silence >= v.patience():
		return fmt.Errorf("%w: none of its hosts has been heard for %v", ErrNoPool, v.patience())
	}
	return nil
}

func (v *view) patience() time.Duration { return link.Patience * v.node.bus.Config().DeadAfter }

func (v *view) waitHosts(ctx context.Context, n int) error {
	if err := v.refresh(ctx); err != nil {
		return err
	}
	var barred error
	var living int
	err := v.until(ctx, func(c *chart) bool {
		barred, living = v.barred, v.living(c)
		return barred != nil || living >= n && living == len(c.Hosts) && v.settled(c)
	})
	switch {
	case err == nil:
		return barred
	case living >= n:
		return fmt.Errorf("it has %d, but its ranks have not settled: %w", living, err)
	}
	return fmt.Errorf("it has %d: %w", living, err)
}
