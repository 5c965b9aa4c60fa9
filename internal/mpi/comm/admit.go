package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/rendezvous"
	"github.com/troupe/troupe/natsbus"
)

// A meeting is one collective call with two exchanges. The first checks that the ranks agree. Then
// the process of rank 0 sends an envoy to the rendezvous, and the second exchange spreads its result.
//
// A rank whose context ends does not leave the round, which would revoke the communicator. It asks
// the envoy to withdraw, and the round completes as usual, with that for its result.
type meeting struct {
	call, counterpart string // such as "admit" and "join"
	admits            bool
	apart             bool // the groups are linked, not merged
	name              string
	need              int
}

// Admit returns c grown by at least n ranks that call Join, or with an n of 0 by those that wait.
func (c *Comm) Admit(ctx context.Context, name string, n int) (*Comm, error) {
	a, err := c.meet(ctx, &meeting{call: "admit", counterpart: "join", admits: true, name: name, need: n})
	return a.all, err
}

// Join adds c's ranks to a communicator that calls Admit.
func (c *Comm) Join(ctx context.Context, name string) (*Comm, error) {
	a, err := c.meet(ctx, &meeting{call: "join", counterpart: "admit", name: name})
	return a.all, err
}

// An attendee is one rank's part in a meeting.
type attendee struct {
	ctx    context.Context
	opened atomic.Bool // all ranks have come to the call
	result admission
	err    error
}

// An admission is what a rank gets from a meeting.
type admission struct {
	all    *Comm
	remote *Comm // if the groups stay apart
}

func (c *Comm) meet(ctx context.Context, m *meeting) (admission, error) {
	call := &Call{Kind: m.call, Terms: fmt.Sprintf("name %.256q", m.name)}
	if m.admits && !m.apart {
		call.Terms += fmt.Sprintf(" and n %d", m.need)
	}
	if _, err := natsbus.Token(m.name); err != nil {
		call.Problem = err
	} else if m.need < 0 {
		call.Problem = fmt.Errorf("n is %d: pass the least number of ranks to wait for, or 0 not to wait", m.need)
	}

	a := &attendee{ctx: ctx}
	patient, stop := a.patience()
	defer stop()
	if err := c.Collect(patient, call, nil, a, m.lead); err != nil {
		return admission{}, err
	}
	if a.err != nil {
		return admission{}, c.Fail(m.call, fault.Also(a.err, ctx.Err()))
	}
	return a.result, nil
}

// patience returns the context of the round. It ends only if the rank's own has, and a grace later
// there are still ranks that have not come: then the call is cancelled like any other collective.
func (a *attendee) patience() (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(a.ctx))
	unwatch := context.AfterFunc(a.ctx, func() {
		// In steps, so that a pause of this process does not use up the grace.
		const steps = 10
		for range steps {
			select {
			case <-time.After(grace / steps):
			case <-ctx.Done():
				return
			}
		}
		if !a.opened.Load() {
			cancel()
		}
	})
	return delayed{ctx, a.ctx}, func() { unwatch(); cancel() }
}

// A delayed context ends later than its origin, and with the same error.
type delayed struct {
	context.Context
	origin context.Context
}

func (d delayed) Err() error {
	if err := d.Context.Err(); err != nil {
		return cmp.Or(d.origin.Err(), err)
	}
	return nil
}

func (m *meeting) lead(r *Round) error {
	c := r.leader
	j := c.group.job
	ticket := mix(c.group.id, c.local.completed.Load())
	defer j.expect()()
	v, leave := j.visit()
	defer leave()

	var e *envoy
	if r.Proc() == 0 {
		e = newEnvoy(c, m, ticket) // before any process can withdraw
		defer e.dismiss()
	}
	early, err := r.Open(r.withdrawals(), nil)
	if err != nil {
		j.miss(ticket, err) // the envoy's process may have heard from all, and gone on
		return err
	}
	defer r.forwardWithdrawals(ticket)()

	var (
		groups []rendezvous.Group
		report []Item
	)
	if e != nil {
		var failure error
		if groups, failure = e.meet(r.ctx, early); failure != nil && c.blocked() != nil {
			j.miss(ticket, failure)
			return c.blocked()
		}
		report = []Item{{To: Everyone, Data: appendReport(groups, failure)}}
	}
	if report, err = r.Open(report, nil); err != nil {
		j.miss(ticket, err)
		if groups != nil {
			// The other groups have the new communicator, and learn from it that this one is revoked.
			_ = r.merge(m, v, ticket, groups)
		}
		return err
	}

	groups, failure := readReport(report)
	if failure == nil {
		return r.merge(m, v, ticket, groups)
	}
	if errors.Is(failure, natsbus.ErrNodeLost) {
		j.miss(ticket, failure)
	}
	for pos := range r.Ranks() {
		r.attendee(pos).err = failure
	}
	return nil
}

func (r *Round) attendee(pos int) *attendee { return r.Value(pos).(*attendee) }

// withdrawals returns an item for the envoy if a rank's context has ended already.
func (r *Round) withdrawals() []Item {
	for pos, rank := range r.Ranks() {
		if err := r.attendee(pos).ctx.Err(); err != nil {
			return []Item{{From: rank, Data: fault.Append(nil, gaveUp(rank, err))}}
		}
	}
	return nil
}

// forwardWithdrawals tells the envoy when the context of one of the process's ranks ends, until stop.
func (r *Round) forwardWithdrawals(ticket uint64) (stop func()) {
	var (
		first = r.leader.group.identity(0).peer
		told  atomic.Bool
		stops = make([]func() bool, len(r.Ranks()))
	)
	for pos, rank := range r.Ranks() {
		a := r.attendee(pos)
		a.opened.Store(true)
		stops[pos] = context.AfterFunc(a.ctx, func() {
			if !told.Swap(true) {
				first.recallEnvoy(ticket, gaveUp(rank, a.ctx.Err()))
			}
		})
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func gaveUp(rank int, err error) error { return fmt.Errorf("rank %d gave up: %w", rank, err) }

func appendReport(groups []rendezvous.Group, failure error) []byte {
	report, err := codec.Append(fault.Append(nil, failure), groups)
	if err != nil {
		return fault.Append(nil, err)
	}
	return report
}

func readReport(items []Item) (groups []rendezvous.Group, failure error) {
	if len(items) != 1 {
		return nil, ErrGarbled
	}
	in := wire.Read(items[0].Data)
	if failure := fault.Read(&in); failure != nil {
		return nil, failure
	}
	failure = codec.Unmarshal(in.Rest(), &groups)
	return groups, failure
}
