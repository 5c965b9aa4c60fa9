package actor

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/printable"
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
	if err := maySend(ctx, p.shared.ranks[0], true); err != nil {
		return nil, fmt.Errorf("ask %s of pool %s together: %w", m.Name, printable.Text(p.shared.name), err)
	}
	if tracer := p.shared.node.tracer(); tracer != nil {
		var end func(error)
		ctx, end = beginSpan(ctx, tracer, tap.Call{Group: p.shared.name, Method: m.Name, Rank: tap.AllRanks})
		defer func() { end(err) }()
	}
	if p.shared.client != nil {
		return askNamedTogether(ctx, p.shared, m, msg)
	}
	t, err := p.shared.beginGroupCall(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask %s of pool %s together: %w", m.Name, printable.Text(p.shared.name), err)
	}
	calls := make([]pending[R], p.Size())
	for i, c := range p.shared.cells {
		call := askCell(ctx, c, m, msg, &t.participants[i])
		calls[c.rank] = call
		t.register(&call.call)
	}
	replies, failed := collect(p.shared, m.Name, calls)
	if err := ctx.Err(); err != nil && len(failed.errs) > 0 {
		t.job.Revoke(err)
	}
	failed.putFirst(t.failedRank())
	return replies, failed.err()
}

// A groupCallQueue numbers a pool's AskTogether calls, and lets one run at a time.
type groupCallQueue struct {
	series *comm.Series
	busy   chan struct{} // holds an element during a group call
	last   uint64        // guarded by busy
}

func (t *groupCallQueue) open(n *node, name string) {
	t.series, t.busy = n.host.OpenSeries(rand.Uint64(), name), make(chan struct{}, 1)
}

func (t *groupCallQueue) close() { t.series.Close() }

// take waits for the next group call, which lasts until release.
func (t *groupCallQueue) take(ctx context.Context) (number uint64, err error) {
	select {
	case t.busy <- struct{}{}:
		t.last++
		return t.last, nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for an earlier call: %w", ctx.Err())
	}
}

func (t *groupCallQueue) release() { <-t.busy }

func (p *pool) checkGroupCall(ctx context.Context) error {
	for _, to := range p.ranks {
		if err := checkCycle(ctx, to); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (p *pool) beginGroupCall(ctx context.Context) (*groupCall, error) {
	if err := p.checkGroupCall(ctx); err != nil {
		return nil, err
	}
	if err := p.node.flush(ctx); err != nil {
		return nil, err
	}
	number, err := p.groupCalls.take(ctx)
	if err != nil {
		return nil, err
	}
	t, err := joinGroupCall(p.groupCalls.series, number, p.placement(), p.cells, p.groupCalls.release)
	if err != nil {
		p.groupCalls.release()
	}
	return t, err
}

func (p *pool) placement() comm.Placement {
	here := comm.Place{Node: p.node.bus.Self(), ViaNATS: p.node.viaNATS}
	return comm.Placement{Nodes: []comm.Place{here}, NodeOf: make([]int, p.size)}
}

// A groupCall is one process's part in an AskTogether.
type groupCall struct {
	job          *comm.Job
	participants []participant // one for each of the pool's cells
	ended        func()        // called when all have left, which may be after the asker has

	mu      sync.Mutex
	present int
	calls   []*call
	failure error // the first
	failed  int   // its rank
}

// joinGroupCall starts this process's part in a group call. Each participant must then be given to a call.
func joinGroupCall(series *comm.Series, number uint64, placement comm.Placement, cells []*actorCell, ended func()) (*groupCall, error) {
	job, err := series.Begin(number, placement)
	if err != nil {
		return nil, err
	}
	t := &groupCall{job: job, participants: make([]participant, len(cells)), ended: ended, present: len(cells), failed: -1}
	for i, c := range cells {
		t.participants[i].groupCall, t.participants[i].rank = t, int(c.rank)
	}
	return t, nil
}

// register records a call, to be taken out of its mailbox if the group call fails before it starts.
func (t *groupCall) register(k *call) {
	t.mu.Lock()
	failure := t.failure
	if failure == nil {
		t.calls = append(t.calls, k)
	}
	t.mu.Unlock()
	if failure != nil {
		revokeCall(k, failure)
	}
}

func revokeCall(k *call, cause error) {
	if k.cell.withdraw(&k.mailboxEntry) {
		// Only as text: whether the failed rank's call may have run says nothing about this one.
		k.fail(fmt.Errorf("%w: %s", comm.ErrRevoked, cause.Error()))
	}
}

func (t *groupCall) failedRank() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

// A participant is a rank's part in a group call. A call that is not part of one has a nil participant.
type participant struct {
	groupCall *groupCall
	rank      int
	left      atomic.Bool
}

func (m *participant) context(ctx context.Context) context.Context {
	if m == nil {
		return ctx
	}
	return m.groupCall.job.Context(ctx, m.rank)
}

// leave is called when the rank's method has returned or will not run. Only the first call counts.
func (m *participant) leave(err error) {
	if m == nil || m.left.Swap(true) {
		return
	}
	t := m.groupCall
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
		revokeCall(k, err)
	}

	t.mu.Lock()
	t.present--
	last := t.present == 0
	t.mu.Unlock()
	if last {
		t.ended()
	}
}
