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

// A mergeCall is one collective call with two exchanges. The first checks that the ranks agree. Then
// the process of rank 0 sends a merge driver to the rendezvous, and the second exchange spreads its result.
//
// A rank whose context ends does not leave the round, which would revoke the communicator. It asks
// the merge driver to withdraw, and the round completes as usual, with that for its result.
type mergeCall struct {
	call, counterpart string // such as "admit" and "join"
	admits            bool
	apart             bool // the groups are linked, not merged
	name              string
	need              int
}

// Admit returns c grown by at least n ranks that call Join, or with an n of 0 by those that wait.
func (c *Comm) Admit(ctx context.Context, name string, n int) (*Comm, error) {
	a, err := c.merge(ctx, &mergeCall{call: "admit", counterpart: "join", admits: true, name: name, need: n})
	return a.all, err
}

// Join adds c's ranks to a communicator that calls Admit.
func (c *Comm) Join(ctx context.Context, name string) (*Comm, error) {
	a, err := c.merge(ctx, &mergeCall{call: "join", counterpart: "admit", name: name})
	return a.all, err
}

// A mergeRank is one rank's part in a merge.
type mergeRank struct {
	ctx    context.Context
	opened atomic.Bool // all ranks have come to the call
	result mergeResult
	err    error
}

// A mergeResult is what a rank gets from a merge.
type mergeResult struct {
	all    *Comm
	remote *Comm // if the groups stay apart
}

func (c *Comm) merge(ctx context.Context, m *mergeCall) (mergeResult, error) {
	call := &Call{Kind: m.call, Terms: fmt.Sprintf("name %.256q", m.name)}
	if m.admits && !m.apart {
		call.Terms += fmt.Sprintf(" and n %d", m.need)
	}
	if _, err := natsbus.Token(m.name); err != nil {
		call.Problem = err
	} else if m.need < 0 {
		call.Problem = fmt.Errorf("n is %d: pass the least number of ranks to wait for, or 0 not to wait", m.need)
	}

	a := &mergeRank{ctx: ctx}
	patient, stop := a.patience()
	defer stop()
	if err := c.Collect(patient, call, nil, a, m.lead); err != nil {
		return mergeResult{}, err
	}
	if a.err != nil {
		return mergeResult{}, c.Fail(m.call, fault.Also(a.err, ctx.Err()))
	}
	return a.result, nil
}

// patience returns the context of the round. It ends only if the rank's own has, and a grace later
// there are still ranks that have not come: then the call is cancelled like any other collective.
func (a *mergeRank) patience() (_ context.Context, stop func()) {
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

func (m *mergeCall) lead(r *Round) error {
	c := r.leader
	j := c.group.job
	ticket := mix(c.group.id, c.local.completed.Load())
	defer j.expect()()
	v, leave := j.beginMerge()
	defer leave()

	var d *mergeDriver
	if r.Proc() == 0 {
		d = newMergeDriver(c, m, ticket) // before any process can withdraw
		defer d.close()
	}
	early, err := r.Open(r.withdrawals(), nil)
	if err != nil {
		j.noteFailedMerge(ticket, err) // the merge driver's process may have heard from all, and gone on
		return err
	}
	defer r.forwardWithdrawals(ticket)()

	var (
		groups []rendezvous.Group
		report []Item
	)
	if d != nil {
		var failure error
		if groups, failure = d.run(r.ctx, early); failure != nil && c.blocked() != nil {
			j.noteFailedMerge(ticket, failure)
			return c.blocked()
		}
		report = []Item{{To: Everyone, Data: appendReport(groups, failure)}}
	}
	if report, err = r.Open(report, nil); err != nil {
		j.noteFailedMerge(ticket, err)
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
		j.noteFailedMerge(ticket, failure)
	}
	for pos := range r.Ranks() {
		r.mergeRank(pos).err = failure
	}
	return nil
}

func (r *Round) mergeRank(pos int) *mergeRank { return r.Value(pos).(*mergeRank) }

// withdrawals returns an item for the merge driver if a rank's context has ended already.
func (r *Round) withdrawals() []Item {
	for pos, rank := range r.Ranks() {
		if err := r.mergeRank(pos).ctx.Err(); err != nil {
			return []Item{{From: rank, Data: fault.Append(nil, gaveUp(rank, err))}}
		}
	}
	return nil
}

// forwardWithdrawals tells the merge driver when the context of one of the process's ranks ends, until stop.
func (r *Round) forwardWithdrawals(ticket uint64) (stop func()) {
	var (
		first = r.leader.group.identity(0).peer
		told  atomic.Bool
		stops = make([]func() bool, len(r.Ranks()))
	)
	for pos, rank := range r.Ranks() {
		a := r.mergeRank(pos)
		a.opened.Store(true)
		stops[pos] = context.AfterFunc(a.ctx, func() {
			if !told.Swap(true) {
				first.cancelMerge(ticket, gaveUp(rank, a.ctx.Err()))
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
