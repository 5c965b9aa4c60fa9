package shard

import (
	"cmp"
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
	started atomic.Bool           // it has created its first share
	failure atomic.Pointer[error] // why it could not, if it leaves for that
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

// Identify has the member take over at once from an earlier one of that identity. It precedes Register.
func (m *Member) Identify(identity string) { m.host.Identity = identity }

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
	return m.reason()
}

// reason may be called once the member's context has ended.
func (m *Member) reason() error {
	if failure := m.failure.Load(); failure != nil && m.cause == nil {
		return *failure
	}
	return m.cause
}

// Check returns why the member does not serve its share, or nil. It does not look into the ranks.
func (m *Member) Check() error {
	m.client.mu.Lock() // under which the cause is set
	defer m.client.mu.Unlock()
	switch failure := m.failure.Load(); {
	case m.ctx.Err() != nil:
		return cmp.Or(m.reason(), errLeft)
	case failure != nil:
		return *failure
	case m.leaving.Load():
		return errLeft
	case !m.lease.held():
		return fmt.Errorf("it is paused: %v cannot renew its lease in JetStream", m.client.cfg.Self)
	case !m.started.Load():
		return errors.New("this host's share of the ranks has not come yet")
	}
	return nil
}

// sendBeacons announces the host when there is news, and at least as often as it should renew.
func (m *Member) sendBeacons() {
	for c := m.client; m.ctx.Err() == nil; {
		b := beacon{m.ID(), c.Table().revision, m.ranks.applied.Load(), m.lease.revision.Load(), !m.started.Load()}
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
		if err := m.ranks.apply(t); err != nil {
			m.End(err)
		}
	}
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

// Owe adds to the answers without which the member will not leave, for a caller that gives them itself.
func (m *Member) Owe(answers int) { m.callers.owe(answers) }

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
