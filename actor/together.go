package actor

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/report/tap"
)

// AskTogether is [AskAll] for a method in which the ranks cooperate: there topology.World returns a
// communicator of the pool's ranks, which lasts until the method returns.
//
// A pool runs such calls one at a time. The end of ctx, or one rank's error, revokes the
// communicator, and some ranks may then not have run the method. The error shows the first cause.
func AskTogether[A, M, R any](ctx context.Context, p *Pool[A], method func(A, context.Context, M) (R, error), msg M) (_ []R, err error) {
	m, err := askable(method)
	if err = errors.Join(p.check(), err); err != nil {
		return nil, err
	}
	if tracer := p.shared.node.tracer(); tracer != nil {
		var end func(error)
		ctx, end = beginSpan(ctx, tracer, tap.Call{Group: p.shared.name, Method: m.Name, Rank: tap.AllRanks})
		defer func() { end(err) }()
	}
	if p.shared.view != nil {
		return askNamedTogether(ctx, p.shared, m, msg)
	}
	t, err := p.shared.beginTurn(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask %s of pool %s together: %w", m.Name, p.shared.name, err)
	}
	calls := make([]pending[R], p.Size())
	for i, c := range p.shared.cells {
		call := askCell(ctx, c, m, msg, &t.members[i])
		calls[c.rank] = call
		t.enlist(&call.call)
	}
	replies, failed := collect(p.shared, m.Name, calls)
	if err := ctx.Err(); err != nil && len(failed.errs) > 0 {
		t.job.Revoke(err)
	}
	failed.blame(t.culprit())
	return replies, failed.err()
}

// turns numbers a pool's AskTogether calls, and lets one run at a time.
type turns struct {
	series *comm.Series
	busy   chan struct{} // holds an element during a turn
	last   uint64        // guarded by busy
}

func (t *turns) open(n *node, name string) {
	t.series, t.busy = n.host.OpenSeries(rand.Uint64(), name), make(chan struct{}, 1)
}

func (t *turns) close() { t.series.Close() }

// take waits for the next turn, which lasts until release.
func (t *turns) take(ctx context.Context) (number uint64, err error) {
	select {
	case t.busy <- struct{}{}:
		t.last++
		return t.last, nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for an earlier call: %w", ctx.Err())
	}
}

func (t *turns) release() { <-t.busy }

func (p *pool) mayTakeTurn(ctx context.Context) error {
	for _, to := range p.ranks {
		if err := checkCycle(ctx, to); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (p *pool) beginTurn(ctx context.Context) (*turn, error) {
	if err := p.mayTakeTurn(ctx); err != nil {
		return nil, err
	}
	if err := p.node.flush(ctx); err != nil {
		return nil, err
	}
	number, err := p.turns.take(ctx)
	if err != nil {
		return nil, err
	}
	t, err := join(p.turns.series, number, p.placement(), p.cells, p.turns.release)
	if err != nil {
		p.turns.release()
	}
	return t, err
}

func (p *pool) placement() comm.Placement {
	here := comm.Place{Node: p.node.bus.Self(), ViaNATS: p.node.viaNATS}
	return comm.Placement{Nodes: []comm.Place{here}, NodeOf: make([]int, p.size)}
}

// A turn is one process's part in an AskTogether.
type turn struct {
	job     *comm.Job
	members []member // one for each of the pool's cells
	ended   func()   // called when all have left, which may be after the asker has

	mu      sync.Mutex
	present int
	calls   []*call
	failure error // the first
	failed  int   // its rank
}

// join starts this process's part in a turn. Each member must then be given to a call.
func join(series *comm.Series, number uint64, placement comm.Placement, cells []*cell, ended func()) (*turn, error) {
	job, err := series.Begin(number, placement)
	if err != nil {
		return nil, err
	}
	t := &turn{job: job, members: make([]member, len(cells)), ended: ended, present: len(cells), failed: -1}
	for i, c := range cells {
		t.members[i].turn, t.members[i].rank = t, int(c.rank)
	}
	return t, nil
}

// enlist records a call, to be taken out of its mailbox if the turn fails before it starts.
func (t *turn) enlist(k *call) {
	t.mu.Lock()
	failure := t.failure
	if failure == nil {
		t.calls = append(t.calls, k)
	}
	t.mu.Unlock()
	if failure != nil {
		callOff(k, failure)
	}
}

func callOff(k *call, cause error) {
	if k.cell.withdraw(&k.envelope) {
		// Only as text: whether the failed rank's call may have run says nothing about this one.
		k.fail(fmt.Errorf("%w: %s", comm.ErrRevoked, cause.Error()))
	}
}

func (t *turn) culprit() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

// A member is a rank's part in a turn. A call that is not part of one has a nil member.
type member struct {
	turn *turn
	rank int
	left atomic.Bool
}

func (m *member) context(ctx context.Context) context.Context {
	if m == nil {
		return ctx
	}
	return m.turn.job.Context(ctx, m.rank)
}

// leave is called when the rank's method has returned or will not run. Only the first call counts.
func (m *member) leave(err error) {
	if m == nil || m.left.Swap(true) {
		return
	}
	t := m.turn
	var others []*call
	if err != nil {
		t.mu.Lock()
		if t.failure == nil { // before Finish, so that its echoes come later
			t.failure, t.failed = err, m.rank
			others, t.calls = t.calls, nil
		}
		t.mu.Unlock()
	}
	t.job.Finish(m.rank, err)
	for _, k := range others {
		callOff(k, err)
	}

	t.mu.Lock()
	t.present--
	last := t.present == 0
	t.mu.Unlock()
	if last {
		t.ended()
	}
}
