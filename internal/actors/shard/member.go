package shard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
)

// A Member is one process's membership of a pool as a host, from Start until it leaves or is evicted.
type Member struct {
	client  *Client
	host    placement.Host // its entry in the table
	runtime Runtime

	lease     leaseHolder
	evictor   evictor
	ranks     rankSet
	mover     mover
	callers   callers
	beaconDue background.Wakeup

	ctx     context.Context // ends with the membership
	cancel  context.CancelFunc
	leaving atomic.Bool
	ending  sync.Once
	ended   chan struct{} // closed once its ranks have ended too
	cause   error         // set before ctx ends
}

// NewMember returns a member that has done nothing yet: call Register, and then Start. Senders learn
// the size and the overflow policy of its ranks' mailboxes from the table.
func NewMember(c *Client, runtime Runtime, mailbox, overflow int) *Member {
	m := &Member{client: c, runtime: runtime, beaconDue: background.NewWakeup(), ended: make(chan struct{})}
	m.host = placement.Host{
		ID: rand.Uint64() | IDBit, Node: c.cfg.Self.Name, NodeID: c.cfg.Self.ID, ViaNATS: c.cfg.ViaNATS,
		Lease: c.cfg.DeadAfter, Mailbox: mailbox, Overflow: overflow,
	}
	m.lease.init(m)
	m.evictor = evictor{m}
	m.ranks = rankSet{member: m, ranks: map[int]heldRank{}, states: map[stateKey][]byte{}}
	m.mover = mover{member: m, turn: make(chan struct{}, 1), giving: make(chan struct{}, 1)}
	m.callers = callers{member: m, attending: map[Caller]struct{}{}, paid: background.NewWakeup()}
	return m
}

// Register makes m the member of its client, which has one at a time.
func (m *Member) Register() error {
	c := m.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.member.Load(); old != nil && old.ctx.Err() == nil {
		return fmt.Errorf("this process already hosts %q: use that Pool, or LookupPool", c.cfg.Name)
	}
	m.ctx, m.cancel = context.WithCancel(c.ctx)
	c.follower.use()
	c.member.Store(m)
	c.barred = nil
	return nil
}

// ID is what requests for the member are addressed to.
func (m *Member) ID() uint64 { return m.host.ID }

// Context ends when the membership does.
func (m *Member) Context() context.Context { return m.ctx }

// Ended is closed once the membership and its ranks have ended.
func (m *Member) Ended() <-chan struct{} { return m.ended }

// Wait returns why the membership ended: nil if the member left as planned.
func (m *Member) Wait(ctx context.Context) error {
	if err := background.Await(ctx, m.ended); err != nil {
		return err
	}
	return m.cause
}

// Start joins the pool, and returns once the ranks that were without a host are created. If it fails,
// the membership ends.
func (m *Member) Start(ctx context.Context) error {
	starting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(m.ctx, func() { fail(ErrStopped) })()
	err := m.join(starting)
	if err == nil {
		// Before the host is heard of: from then on it may be handed state, which a failure would drop.
		err = m.runtime.Open(starting)
	}
	if err == nil {
		err = m.spawnShare(starting, &Startup{ctx, fail})
	}
	if m.ctx.Err() != nil {
		err = stoppedBy(m.Wait(ctx))
	}
	if err != nil {
		m.End(err)
		_ = m.Wait(ctx) // it ends by itself if ctx does first
	}
	return err
}

// join takes a lease and enters the table.
func (m *Member) join(ctx context.Context) error {
	store, size := m.client.store, m.client.cfg.Size
	if err := store.refresh(ctx); err != nil {
		return err
	}
	arrival, err := m.lease.acquire(ctx)
	if err != nil {
		return err
	}
	for {
		fits := true
		err := store.update(ctx, func(t *placement.Table, _ uint64) *placement.Table {
			if len(t.Hosts) == 0 {
				t = placement.New(rand.Uint64(), size)
			}
			if fits = t.Size == size; !fits {
				return t
			}
			return t.Join(m.host)
		})
		if err != nil || fits {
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

// disagreement returns an error if a host of another size has shown life since a revision of the
// arbiter's, which orders the writes of all keys. Merely to hear of it is not enough, as that may be late.
func (m *Member) disagreement(since uint64) error {
	c := m.client
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.Table()
	for _, other := range t.Hosts {
		if t.Size != c.cfg.Size && c.hosts.of(other.ID).renewed > since {
			return fmt.Errorf("%q has size %d on %s, and this process asks for %d: give all hosts one size, or the new pool another name",
				c.cfg.Name, t.Size, other.Node, c.cfg.Size)
		}
	}
	return nil
}

// spawnShare creates the ranks that were without a host, and sets the membership going.
func (m *Member) spawnShare(starting context.Context, startup *Startup) error {
	joined := m.client.Table()
	if err := m.ranks.apply(joined, startup); err != nil {
		m.End(err)
		return err
	}
	first := m.ranks.all()
	background.Go(m.sendBeacons)
	background.Go(func() { m.followTable(joined) })
	background.Go(m.evictor.run)
	background.Go(m.evictor.removeStrayKeys)
	background.Go(m.mover.orderMoves)
	for _, r := range first {
		if r.AwaitCreation(starting) != nil {
			return context.Cause(starting)
		}
	}
	return nil
}

// sendBeacons announces the host when there is news, and at least as often as it should renew.
func (m *Member) sendBeacons() {
	for c := m.client; m.ctx.Err() == nil; {
		b := beacon{m.ID(), c.Table().revision, m.ranks.applied.Load(), m.lease.revision.Load()}
		c.follower.hear(b)
		c.follower.announce(b)
		select {
		case <-m.beaconDue:
		case <-time.After(m.lease.interval() * 5 / 4):
		case <-m.ctx.Done():
		}
	}
}

// followTable applies each new table, and ends the membership if the host was taken off it.
func (m *Member) followTable(joined *TableSnapshot) {
	for t := joined; ; {
		if !t.lists(m.ID()) && t.revision >= joined.revision && !m.leaving.Load() {
			m.End(errEvicted)
		}
		last := t
		if m.client.until(m.ctx, func(now *TableSnapshot) bool { t = now; return t != last }) != nil {
			return
		}
		if t.ID != joined.ID {
			continue
		}
		if err := m.ranks.apply(t, nil); err != nil {
			m.End(err)
		}
	}
}

// Leave starts to hand the host's ranks to the others. It goes on whether or not anyone waits.
func (m *Member) Leave() {
	if m.ranks.applied.Load() == 0 { // it has not joined yet
		m.End(ErrStopped)
	} else if !m.leaving.Swap(true) {
		background.Go(func() {
			if err := m.depart(); err != nil {
				m.End(fmt.Errorf("leave the pool: %w", err))
			}
			m.End(nil)
		})
	}
}

func (m *Member) depart() error {
	if err := errors.Join(m.runtime.Drain(m.ctx), m.client.Flush(m.ctx)); err != nil {
		return err
	}
	if err := m.mover.giveAll(); err != nil {
		return err
	}
	return errors.Join(m.callers.awaitAnswers(), m.runtime.AwaitIdle(m.ctx))
}

// End ends the membership, at once and without waiting. Unless cause is nil, ranks are dropped with
// their state, and the senders of what they had not started are told to try the next host.
func (m *Member) End(cause error) {
	m.ending.Do(func() {
		c, evicted := m.client, errors.Is(cause, errEvicted)
		c.mu.Lock()
		if m.cause = cause; evicted && c.barred == nil {
			c.barred = cause
			c.react()
		}
		m.cancel()
		c.mu.Unlock()
		if evicted {
			c.cfg.Log.Error("the other hosts of a pool went on without this one", "pool", c.cfg.Name)
		}
		ranks := m.ranks.all()
		background.Go(func() {
			defer close(m.ended)
			for _, r := range ranks {
				r.Kill(cause)
			}
			m.callers.dismiss(cause)
			m.runtime.Close()
			m.lease.resign()
			_ = awaitEnded(context.Background(), ranks) // fails only by its context
			m.ranks.release()
		})
	})
}

// stoppedBy returns the error of a start that was cut short by the end of the membership.
func stoppedBy(cause error) error {
	switch {
	case cause == nil:
		return ErrStopped
	case errors.Is(cause, ErrStopped):
		return cause
	}
	return fmt.Errorf("%w: %w", ErrStopped, cause)
}

// Leased reports whether the member holds its lease.
func (m *Member) Leased() bool { return m.lease.held() }

// MayAct reports whether a rank may start a method. If not, the next renewal calls [Rank.Resume].
func (m *Member) MayAct() bool { return m.lease.mayAct() }

// Rank returns a rank if it is here, and otherwise nil.
func (m *Member) Rank(rank int) Rank { return m.ranks.get(rank).Rank }

// Ranks returns the ranks that are here, in no order.
func (m *Member) Ranks() []Rank { return m.ranks.all() }

// Serve takes a request for the member. It does not block.
func (m *Member) Serve(from Caller, kind Kind, body []byte) {
	switch kind {
	case Attend:
		m.callers.attend(from)
	case Shed:
		go func() { from.Respond(refusal(m.mover.shed(body))) }()
	case States:
		from.Respond(refusal(m.mover.receiveStates(body)))
	default:
		from.Respond(refusal(errors.New("that is not a request for a pool's host")))
	}
}

// Accept counts a call that the member will not leave without answering. [Member.Reply] must follow.
func (m *Member) Accept() { m.callers.owe(1) }

// Reply concludes an accepted call: if it may have run, only under the lease.
func (m *Member) Reply(to Caller, r Response) { m.callers.reply(to, r) }

// Offer has post put a told message in a mailbox, and responds with the verdict, which may come later.
// The member does not leave in between, or the sender would repeat a message that ran.
func (m *Member) Offer(from Caller, post func(verdict func(Response))) {
	m.callers.owe(1)
	post(func(r Response) {
		from.Respond(r)
		m.callers.owe(-1)
	})
}
