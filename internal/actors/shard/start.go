package shard

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/printable"
)

// A member is starting until it has created its first share of the ranks. If it cannot create one, it
// leaves as if it had been stopped, and so its ranks go back with their states and their messages.

// sharePatience is how long Start waits for other hosts to give up ranks, which a long method may delay.
const sharePatience = 3 * time.Second

// A Startup is the start of a member.
type Startup struct {
	Context context.Context         // has the values of Start's, and ends when the start fails or is over
	Fail    context.CancelCauseFunc // for a rank that cannot be created
}

// Start joins the pool, and returns once the member's share of the ranks is created. If it fails, the
// membership ends. If the share is slow to come, Start returns nil and the start goes on: [Member.Wait]
// then tells of a failure.
func (m *Member) Start(ctx context.Context) error {
	startup := new(Startup)
	startup.Context, startup.Fail = context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(m.ctx, func() { startup.Fail(ErrStopped) })
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(startup.Context, cancel)()

	err := m.join(starting)
	if err == nil {
		// Before the host is heard of: from then on it may be handed state, which a failure would drop.
		err = m.runtime.Open(starting)
	}
	if err == nil {
		err = m.spawnShare(startup)
	}
	if err == nil {
		err = m.awaitShare(starting, startup)
	}
	if m.ctx.Err() != nil {
		err = stoppedBy(m.Wait(ctx))
	}
	if err != nil {
		m.giveUp(startup, err)
		_ = m.Wait(ctx) // it ends by itself if ctx does first
	}
	return err
}

// join takes a lease and enters the table.
func (m *Member) join(ctx context.Context) error {
	c := m.client
	if err := c.store.refresh(ctx); err != nil {
		return err
	}
	arrival, err := m.lease.acquire(ctx)
	if err != nil {
		return err
	}
	for {
		// The earlier process is promised to be dead. If it is not, it cannot renew a key that is gone.
		earlier := c.Table().Namesake(m.host)
		if earlier != 0 {
			if err := c.cfg.Bus.Forget(ctx, leaseKey(c.cfg.Name, earlier)); err != nil {
				return err
			}
		}
		var joined bool
		err := c.store.update(ctx, func(t *placement.Table, epoch uint64) *placement.Table {
			t = m.enter(t, earlier, epoch)
			_, joined = t.Host(m.ID())
			return t
		})
		if err != nil || joined {
			return err
		}
		// The table may be one that crashed hosts left behind.
		if err := m.disagreement(arrival); err != nil {
			return err
		}
		m.evictor.check(ctx)
		background.Pause(ctx, m.lease.checkPeriod())
	}
}

// enter adds the member to a table, in place of the earlier host if there is one. It does not if the
// table has another size, hosts of the first release, or a namesake whose lease has not been ended.
func (m *Member) enter(t *placement.Table, earlier, epoch uint64) *placement.Table {
	size := m.client.cfg.Size
	if t.Size != size {
		t = t.Remove(earlier)
	}
	if len(t.Hosts) == 0 {
		t = placement.New(rand.Uint64(), size)
	}
	switch namesake := t.Namesake(m.host); {
	case t.Size != size, t.Legacy:
	case namesake == 0:
		return t.Join(m.host)
	case namesake == earlier:
		return t.Replace(earlier, m.host, epoch)
	}
	return t
}

// disagreement returns an error if a host of another size or of the first release has shown life since a revision of the
// arbiter's, which orders the writes of all keys. Merely to hear of it is not enough, as that may be late.
func (m *Member) disagreement(since uint64) error {
	c := m.client
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.Table()
	for _, other := range t.Hosts {
		if t.Legacy && c.hosts.of(other.ID).lease.Revision > since { // its beacons cannot be read
			return fmt.Errorf("%q is hosted by %s, whose release of troupe cannot talk to this one: stop all the old hosts before you start a new one",
				c.cfg.Name, printable.Text(other.Node))
		}
		if t.Size != c.cfg.Size && c.hosts.of(other.ID).renewed > since {
			return fmt.Errorf("%q has size %d on %s, and this process asks for %d: give all hosts one size, or the new pool another name",
				c.cfg.Name, t.Size, printable.Text(other.Node), c.cfg.Size)
		}
	}
	return nil
}

// spawnShare spawns the ranks that were without a host, and sets the membership going.
func (m *Member) spawnShare(startup *Startup) error {
	joined := m.client.Table()
	m.ranks.beginStartup(startup)
	if err := m.ranks.apply(joined); err != nil {
		m.End(err)
		return err
	}
	background.Go(m.sendBeacons)
	background.Go(func() { m.followTable(joined) })
	background.Go(m.evictor.run)
	background.Go(m.evictor.removeStrayKeys)
	background.Go(m.mover.orderMoves)
	return nil
}

// awaitShare ends the start, or leaves that to a goroutine if ranks are still to come.
func (m *Member) awaitShare(ctx context.Context, startup *Startup) error {
	patient, cancel := context.WithTimeout(ctx, sharePatience)
	defer cancel()
	err := m.createShare(patient, ctx, startup)
	if err == nil && !m.started.Load() {
		background.Go(func() {
			if err := m.createShare(startup.Context, startup.Context, startup); err != nil {
				m.giveUp(startup, err)
			}
		})
	}
	return err
}

// createShare waits for ranks to come, for as long as coming lasts, and for each to be created.
func (m *Member) createShare(coming, creating context.Context, startup *Startup) error {
	c := m.client
	for seen := (*TableSnapshot)(nil); ; {
		err := c.until(coming, func(t *TableSnapshot) bool {
			news := t != seen && m.ranks.applied.Load() >= t.revision
			if news {
				seen = t
			}
			return news
		})
		complete := err == nil && !slices.ContainsFunc(seen.moves, func(move placement.Move) bool { return move.To == m.ID() })
		for _, r := range m.ranks.takeStarting(complete) {
			if err := r.AwaitCreation(creating); err != nil {
				startup.Fail(err) // the first cause stays
				break
			}
		}
		if cause := context.Cause(startup.Context); cause != nil || err != nil {
			return cause
		}
		if complete {
			m.started.Store(true)
			m.beaconDue.Raise()
			startup.Fail(context.Canceled)
			return nil
		}
	}
}

// giveUp ends the membership after a start that failed, and hands back whatever other hosts can take.
func (m *Member) giveUp(startup *Startup, cause error) {
	startup.Fail(cause)
	if m.ctx.Err() != nil || m.ranks.applied.Load() == 0 || len(m.client.Table().Hosts) < 2 {
		m.End(cause)
		return
	}
	m.failure.Store(&cause)
	m.Leave()
}
