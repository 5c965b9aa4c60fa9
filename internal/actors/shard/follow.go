package shard

import (
	"context"
	"errors"
	"maps"
	"math"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/natsbus"
)

// A follower keeps a client up to date while it is in use. A client that nothing has needed for DeadAfter
// goes to sleep: it then has no goroutine, subscription or session, and is freed with its last reference.
type follower struct {
	client *Client
	stale  background.Wakeup // the arbiter has a later table

	// Guarded by the client's lock.
	sleep    context.CancelFunc // nil while it is asleep
	unused   time.Duration
	silence  time.Duration // for which no host has been heard
	waiters  int           // calls of until
	outdated bool          // the table has not been read since it woke
	unread   error         // why not, if that was tried

	// How many of its own reads of the table have begun, and how many are over. A pool that seems absent may
	// have a host that has not been heard yet, so only a read that began after a request can fail it.
	readsBegun, readsOver uint64
}

// use wakes the client, or keeps it awake. The caller holds the lock.
func (f *follower) use() {
	if f.unused = 0; f.sleep != nil {
		return
	}
	c := f.client
	unsubscribe, err := c.cfg.Bus.Subscribe(c.topic, func(_ natsbus.Node, data []byte) {
		if b, ok := readBeacon(data); ok {
			f.hear(b)
		}
	})
	f.outdated, f.unread = true, err
	// Silence adds up from one waking to the next, but hosts that have come back get time to answer.
	f.silence = min(f.silence, c.Patience()-c.cfg.DeadAfter/2)
	if err != nil {
		return
	}
	awake, sleep := context.WithCancel(c.ctx)
	context.AfterFunc(awake, unsubscribe)
	f.sleep = sleep
	clear(c.hosts)
	f.announce(beacon{})
	background.Go(func() { f.readTables(awake) })
	background.Go(func() { f.keepTime(awake) })
}

func (f *follower) announce(b beacon) {
	_ = f.client.cfg.Bus.Announce(f.client.topic, b.encode()) // fails only once the bus has closed
}

func (f *follower) hear(b beacon) {
	c := f.client
	if b.table > c.Table().revision {
		f.stale.Raise()
	}
	if m := c.member.Load(); m != nil && b == (beacon{}) {
		m.beaconDue.Raise()
	}
	if b.host == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.silence = 0; c.hosts.hear(b, time.Now()) {
		c.react()
	}
}

// callRoll asks the other hosts for their beacons, up to so many times, and reports whether one is absent.
// That one then counts as silent until it is heard again.
func (f *follower) callRoll(ctx context.Context, self uint64, calls int, period time.Duration) (absent bool) {
	c, unheard := f.client, map[uint64]int{} // how many beacons each had sent
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.Table().Hosts {
		unheard[h.ID] = c.hosts.of(h.ID).beacons
	}
	for delete(unheard, self); calls > 0 && len(unheard) > 0; calls-- {
		c.mu.Unlock()
		f.announce(beacon{})
		lasted := background.Pause(ctx, period)
		c.mu.Lock()
		maps.DeleteFunc(unheard, func(id uint64, beacons int) bool {
			return !lasted || !c.Table().lists(id) || c.hosts.of(id).beacons > beacons
		})
	}
	for id := range unheard {
		c.hosts.of(id).alive = false
	}
	c.react()
	return len(unheard) > 0
}

// readTables reads the table, and again whenever there is a later one.
func (f *follower) readTables(awake context.Context) {
	for c := f.client; ; {
		read := f.beginRead()
		err := c.store.refresh(awake)
		if awake.Err() != nil {
			f.stale.Raise() // it may have taken the wakeup of its successor
			return
		}
		f.endRead(read, err)
		if err == nil {
			if background.Await(awake, f.stale) != nil {
				return
			}
			continue
		}
		if errors.Is(err, natsbus.ErrClosed) || !background.Pause(awake, time.Second) {
			return
		}
	}
}

func (f *follower) beginRead() (read uint64) {
	f.client.mu.Lock()
	defer f.client.mu.Unlock()
	f.readsBegun++
	return f.readsBegun
}

func (f *follower) endRead(read uint64, err error) {
	c := f.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, natsbus.ErrClosed) {
		read = math.MaxUint64 // none will follow
	}
	f.readsOver = max(f.readsOver, read)
	if err != nil {
		f.unread = err
	}
	if err != nil || c.absent(c.Table()) {
		c.react()
	}
}

func (f *follower) keepTime(awake context.Context) {
	c := f.client
	for period := min(c.cfg.DeadAfter/4, 250*time.Millisecond); background.Pause(awake, period); {
		c.mu.Lock()
		f.noticeSilence(period)
		if f.unused += period; f.unused >= c.cfg.DeadAfter {
			f.sleepUnlessNeeded()
		}
		c.mu.Unlock()
	}
}

// noticeSilence only holds calls back: it takes the arbiter to move a rank.
func (f *follower) noticeSilence(period time.Duration) {
	c := f.client
	t := c.Table()
	news := f.silence < c.Patience() && f.silence+period >= c.Patience()
	f.silence += period
	if c.hosts.expire(t, c.cfg.DeadAfter, time.Now()) {
		news = true
		f.stale.Raise() // the beacon that said goodbye may have been lost
	}
	if c.sessions.expire(t, period) || news {
		c.react()
	}
}

func (f *follower) sleepUnlessNeeded() {
	c := f.client
	f.unused = 0
	if m := c.member.Load(); f.waiters > 0 || m != nil && m.ctx.Err() == nil {
		return
	}
	for _, r := range c.routes {
		if !r.outbox.Empty() {
			return
		}
	}
	c.routes = map[int]*route{}
	c.sessions.endAll(Response{Status: Unknown, Err: errHostGone}) // only a host that has ended can have calls left
	f.sleep()
	f.sleep = nil
}

// Recheck reads the table, unless the client has been following it and the pool is there.
func (c *Client) Recheck(ctx context.Context) error {
	f := &c.follower
	c.mu.Lock()
	f.use()
	doubtful := (f.outdated || c.absent(c.Table())) && c.barred == nil
	c.mu.Unlock()
	if !doubtful {
		return nil
	}
	return c.store.refresh(ctx)
}
