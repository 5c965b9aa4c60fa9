package shard

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/natsbus"
)

// Config names a pool, and the node from which it is used.
type Config struct {
	Name string
	Size int

	Bus       Bus
	Self      natsbus.Node
	DeadAfter time.Duration // also the length of a member's lease
	ViaNATS   bool
	Log       *slog.Logger

	// LinkTo returns the link to a node, which may be this one. It must not block.
	LinkTo func(natsbus.Node) Link

	// DeadLetter reports a told message that failed after its sender had gone on. It must not block.
	DeadLetter func(rank int, req Request, r Response)
}

// A Client is what one process knows of a named pool, and all that it has on its way there.
type Client struct {
	cfg    Config
	topic  string          // of the pool's beacons
	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	store  tableStore

	table  atomic.Pointer[TableSnapshot] // written under mu
	member atomic.Pointer[Member]        // the latest, which may have ended; written under mu

	mu       sync.Mutex    // taken before a Link's, and never under a Rank's
	changed  chan struct{} // closed and replaced when the table, a host or a session changes
	follower follower
	hosts    hostStatuses
	sessions sessions
	routes   map[int]*route
	tells    tellCounter
	barred   error // this process was evicted, or has shut down
}

// NewClient returns a client that is asleep: it starts to follow the pool when it is used.
func NewClient(cfg Config) (*Client, error) {
	topic, err := beaconTopic(cfg.Name)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, topic: topic, changed: make(chan struct{}), hosts: hostStatuses{}, routes: map[int]*route{}}
	c.store = tableStore{c}
	c.follower = follower{client: c, stale: background.NewWakeup()}
	c.sessions = sessions{c, map[uint64]*session{}}
	c.table.Store(noTable())
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

// Close ends the client's member, if it has one, and fails all requests.
func (c *Client) Close() {
	c.cancel()
	if m := c.member.Load(); m != nil {
		m.End(ErrShutdown)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.barred = ErrShutdown
	c.sessions.endAll(Response{Status: Unknown, Err: ErrShutdown})
	c.react()
}

// Use starts to follow the pool, or goes on doing so for another DeadAfter.
func (c *Client) Use() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.follower.use()
}

// Table returns the latest table that the client has read.
func (c *Client) Table() *TableSnapshot { return c.table.Load() }

// Route returns the way to a rank.
func (c *Client) Route(rank int) Route { return Route{c, rank} }

// Patience is how long a call waits while no host is heard.
func (c *Client) Patience() time.Duration { return link.Patience * c.cfg.DeadAfter }

// react acts on a change. The caller holds the lock.
func (c *Client) react() {
	c.wake()
	for _, r := range c.routes {
		r.sendWaiting()
	}
}

// wake has all who wait test their conditions again. The caller holds the lock.
func (c *Client) wake() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// until waits for a condition, which is tested under the lock.
func (c *Client) until(ctx context.Context, holds func(*TableSnapshot) bool) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.follower.use()
	c.follower.waiters++
	for err == nil && !holds(c.Table()) {
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.ctx.Done():
			err = ErrShutdown
		}
		c.mu.Lock()
	}
	c.follower.waiters--
	return err
}

// settled reports whether every rank is ready, and where it should stay. The caller holds the lock.
func (c *Client) settled(t *TableSnapshot) bool {
	for _, span := range t.Spans {
		if !c.hosts.ready(span) || !c.hosts[span.Owner].started {
			return false
		}
	}
	return t.Size == c.cfg.Size && t.staying > 0 && len(t.moves) == 0
}

// absent reports whether the pool has ended, or another has taken its name.
func (c *Client) absent(t *TableSnapshot) bool { return t.staying == 0 || t.Size != c.cfg.Size }

// obstacle says why a call should fail rather than wait, if it should. The caller holds the lock.
func (c *Client) obstacle(t *TableSnapshot) error {
	switch {
	case c.barred != nil:
		return c.barred
	case c.follower.outdated:
		return c.follower.unread
	case t.staying == 0:
		return errNoHosts
	case t.Size != c.cfg.Size:
		return fmt.Errorf("%w: one of %s has replaced it: look it up again", ErrNoPool, fault.Count(t.Size, "rank"))
	case c.follower.silence >= c.Patience():
		return fmt.Errorf("%w: none of its hosts has been heard for %v", ErrNoPool, c.Patience())
	}
	return nil
}

// NextReady returns the first rank from this one on whose host answers, if there is any.
func (c *Client) NextReady(rank int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.Table()
	for range t.Spans {
		span := t.At(rank)
		if c.hosts.ready(span) {
			break
		}
		rank = span.End % c.cfg.Size
	}
	return rank
}

// WaitHosts returns once the ranks have settled on at least n hosts, or this one's start fails.
func (c *Client) WaitHosts(ctx context.Context, n int) error {
	m := c.member.Load()
	hosting := m != nil && m.ctx.Err() == nil
	if err := c.store.refresh(ctx); err != nil {
		return err
	}
	var barred error
	var living int
	err := c.until(ctx, func(t *TableSnapshot) bool {
		barred, living = c.barred, c.hosts.living(t)
		if hosting && m.failure.Load() != nil {
			barred = *m.failure.Load()
		}
		return barred != nil || living >= n && living == len(t.Hosts) && c.settled(t)
	})
	switch {
	case err == nil:
		return barred
	case living >= n:
		return fmt.Errorf("it has %d, but its ranks have not settled: %w", living, err)
	}
	return fmt.Errorf("it has %d: %w", living, err)
}

// Flush waits until no message that was told so far can be overtaken or needs sending again.
func (c *Client) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.tells.addBarrier()
	if b == nil {
		return nil
	}
	c.mu.Unlock()
	err := background.Await(ctx, b.passed)
	c.mu.Lock()
	c.tells.removeBarrier(b)
	if err != nil {
		return fmt.Errorf("%s still on the way: %w", fault.Count(b.unsettled, "told message"), err)
	}
	return nil
}

// reopen reports whether the pool has a living host, and if so lets an evicted process call it again.
func (c *Client) reopen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.Table()
	if t.Size != c.cfg.Size || c.hosts.living(t) == 0 || c.ctx.Err() != nil {
		return false
	}
	c.barred = nil
	return true
}

// Find waits until the named pool has a living host. It calls clientFor with each size that it reads,
// for a client that is in use, and succeeds with the last of these.
func Find(ctx context.Context, bus Bus, name string, clientFor func(size int) (*Client, error)) error {
	topic, err := beaconTopic(name)
	if err != nil {
		return err
	}
	news := background.NewWakeup()
	stop, err := bus.Subscribe(topic, func(_ natsbus.Node, data []byte) {
		if b, ok := readBeacon(data); ok && b.host != 0 {
			news.Raise()
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for {
		t, _, err := loadTable(ctx, bus, name)
		if err != nil {
			return err
		}
		if t.Staying() > 0 {
			c, err := clientFor(t.Size)
			if err == nil {
				err = c.store.refresh(ctx)
			}
			if err != nil || c.reopen() { // and so the table is not one that crashed hosts left behind
				return err
			}
		}
		select {
		case <-news:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
