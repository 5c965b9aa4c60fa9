package actor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/lease"
	"github.com/troupe/troupe/internal/link"
	"github.com/troupe/troupe/internal/placement"
	"github.com/troupe/troupe/internal/wire"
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
	stale  prompt // the arbiter has a later table

	chart atomic.Pointer[chart] // written under mu
	host  atomic.Pointer[host]  // the latest, which may have ended; written under mu

	mu        sync.Mutex    // taken before a peer's, and never under a cell's
	changed   chan struct{} // closed and replaced when the table, a host or a session changes
	sightings map[uint64]*sighting
	sessions  map[uint64]*session
	routes    map[int]*route
	tells     tally
	silence   time.Duration // for which no host has been heard
	barred    error         // this process was evicted, or has shut down
	unread    error         // why the table could not be read, the last time
}

// A chart is a table as read from the arbiter.
type chart struct {
	*placement.Table
	revision uint64
	staying  int
	moves    []placement.Move
}

// unknownChart is a view's chart until the arbiter has answered.
var unknownChart = &chart{Table: new(placement.Table)}

// A sighting is the latest news of a host.
type sighting struct {
	at      time.Time
	alive   bool   // it has been heard lately, and since its last session ended
	applied uint64 // the revision of the table for which it has spawned its ranks
	lease   lease.Watch
}

// A beacon is what hosts announce with each renewal and each change. Others send one to say that
// they changed the table or, if it is all zero, to ask for the hosts'.
type beacon struct {
	host           uint64
	table, applied uint64 // revisions of the table
	lease          uint64 // the revision of the host's key
}

func readBeacon(data []byte) (beacon, bool) {
	in := wire.Read(data)
	b := beacon{in.ID(), in.Uint(), in.Uint(), in.Uint()}
	return b, in.Err() == nil
}

func poolTopic(token string) string { return "pool." + token }

func (v *view) announce(b beacon) {
	data := wire.AppendUint(wire.AppendUint(wire.AppendUint(wire.AppendID(nil, b.host), b.table), b.applied), b.lease)
	_ = v.node.bus.Announce(poolTopic(v.token), data) // fails only once the bus has closed
}

func newView(n *node, name string, size int) (*view, error) {
	token, err := natsbus.Token(name)
	if err != nil {
		return nil, err
	}
	v := &view{
		node: n, name: name, token: token, size: size, stale: newPrompt(), changed: make(chan struct{}),
		sightings: map[uint64]*sighting{}, sessions: map[uint64]*session{}, routes: map[int]*route{},
	}
	v.chart.Store(unknownChart)
	v.pool = sync.OnceValue(func() *pool {
		p := &pool{node: n, name: name, size: size, view: v, ranks: make([]address, size)}
		for rank := range p.ranks {
			p.ranks[rank] = namedRank{v, rank}
		}
		return p
	})
	unsubscribe, err := n.bus.Subscribe(poolTopic(token), func(_ natsbus.Node, data []byte) {
		if b, ok := readBeacon(data); ok {
			v.hear(b)
		}
	})
	if err != nil {
		return nil, err
	}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	context.AfterFunc(v.ctx, unsubscribe)
	v.announce(beacon{})
	v.stale.raise()
	background(v.follow)
	background(v.keepTime)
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
		r.pump()
	}
}

// until waits for a condition, which is tested under the lock.
func (v *view) until(ctx context.Context, holds func(*chart) bool) error {
	for {
		v.mu.Lock()
		ok, changed := holds(v.chart.Load()), v.changed
		v.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-v.ctx.Done():
			return errShutdown
		}
	}
}

func (v *view) hear(b beacon) {
	if b.table > v.chart.Load().revision {
		v.stale.raise()
	}
	if h := v.host.Load(); h != nil && b == (beacon{}) {
		h.speak.raise()
	}
	if b.host == 0 {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.sighting(b.host)
	news := !s.alive || b.applied > s.applied
	s.at, s.alive, s.applied, v.silence = time.Now(), true, max(s.applied, b.applied), 0
	s.lease.Heard(b.lease, s.at)
	if news {
		v.react()
	}
}

func (v *view) sighting(host uint64) *sighting {
	if v.sightings[host] == nil {
		v.sightings[host] = new(sighting)
	}
	return v.sightings[host]
}

func (v *view) alive(host uint64) bool {
	s := v.sightings[host]
	return s != nil && s.alive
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

var errNoHosts = fmt.Errorf("%w: its last host has left", ErrNoPool)

// obstacle says why a call should fail rather than wait, if it should.
func (v *view) obstacle(c *chart) error {
	switch {
	case v.barred != nil:
		return v.barred
	case c == unknownChart:
		return v.unread
	case c.staying == 0:
		return errNoHosts
	case c.Size != v.size:
		return fmt.Errorf("%w: one of %d ranks has replaced it: look it up again", ErrNoPool, c.Size)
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

func (v *view) keepTime() {
	period := min(v.node.bus.Config().DeadAfter/4, 250*time.Millisecond)
	for pause(v.ctx, period) {
		v.tick(period)
	}
}

// tick notices silence. That only holds calls back: it takes the arbiter to move a rank.
func (v *view) tick(period time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	c, now, deadAfter := v.chart.Load(), time.Now(), v.node.bus.Config().DeadAfter
	news := v.silence < v.patience() && v.silence+period >= v.patience()
	v.silence += period
	for id, s := range v.sightings {
		switch h, listed := c.Host(id); {
		case !listed && now.Sub(s.at) > deadAfter:
			delete(v.sightings, id)
		case listed && s.alive && now.Sub(s.at) > 3*lease.Interval(h.Lease):
			s.alive, news = false, true
			v.stale.raise() // the beacon that said goodbye may have been lost
		}
	}
	for id, s := range v.sessions {
		if _, listed := c.Host(id); !listed {
			if s.unlisted += period; s.unlisted > deadAfter { // it is linked, but does not know that it is out
				s.end(outcome{lost, fmt.Errorf("%w: %v: the pool went on without it", natsbus.ErrNodeLost, s.node)})
				news = true
			}
		}
	}
	if news {
		v.react()
	}
}

// follow reads the table whenever there is a later one.
func (v *view) follow() {
	for {
		select {
		case <-v.stale:
		case <-v.ctx.Done():
			return
		}
		if err := v.refresh(v.ctx); err != nil {
			v.mu.Lock()
			v.unread = err
			v.react()
			v.mu.Unlock()
			if errors.Is(err, natsbus.ErrClosed) || !pause(v.ctx, time.Second) {
				return
			}
			v.stale.raise()
		}
	}
}
