package actor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/natsbus"
)

// An AskTogether on a named pool goes to rank 0's host. That takes a turn, gives each host its part,
// and gathers the replies.

func askNamedTogether[A, M, R any](ctx context.Context, p *pool, m *method.Typed[A, M, R], msg M) ([]R, error) {
	body, err := encode(nil, p.ranks[0], m.LocalOnly, msg)
	if err == nil {
		err = p.checkGroupCall(ctx)
	}
	if err == nil {
		err = p.client.Flush(ctx)
	}
	all := response{outcome: refusalOf(err)}
	if err == nil {
		all = roundTrip(ctx, p.ranks[0], request{kind: kindTogether, method: m.Name, body: body})
	}
	var responses []response
	if all.err == nil {
		responses, all.err = readResponses(all.body, p.size)
	}
	if all.err != nil && all.status == notRun {
		return nil, fmt.Errorf("ask %s of pool %s together: %w", m.Name, printable.Text(p.name), all.err)
	} else if all.err != nil {
		return nil, fmt.Errorf("ask %s of pool %s together: %w (%w)", m.Name, printable.Text(p.name), all.err, ErrOutcomeUnknown)
	}

	replies := make([]R, p.size)
	var failed rankErrors
	for rank, to := range p.ranks {
		var o outcome
		replies[rank], o = replyOf[R](ctx, to, responses[rank])
		failed.addCall(rank, to, "ask", m.Name, o)
	}
	failed.putFirst(slices.IndexFunc(responses, func(r response) bool { return r.err != nil && !errors.Is(r.err, comm.ErrRevoked) }))
	return replies, failed.err()
}

func appendResponses(responses []response) (b []byte) {
	for _, r := range responses {
		b = wire.AppendBytes(fault.Append(append(b, byte(r.status)), r.err), r.body)
	}
	return b
}

func readResponses(data []byte, count int) ([]response, error) {
	in, responses := wire.Read(data), make([]response, count)
	for i := range responses {
		r := &responses[i]
		if r.status, r.err, r.body = runStatus(in.Below(int(runStatuses))), fault.Read(&in), in.Bytes(); r.status != ran && r.err == nil {
			in.Reject()
		}
	}
	return responses, in.Err()
}

func (m *poolMember) serveTogether(from ticket, first *actorCell, req request) {
	ctx, cancel := context.WithCancel(m.Context())
	m.Accept()
	from.Track(func(bool) { cancel() })
	arrived := time.Now()
	go func() {
		defer cancel()
		turn, err := shard.TakeTurn(ctx, m.Member, first.assignment.epoch)
		if err != nil {
			m.Reply(from, shard.Response{Status: shard.NotRun, Err: err})
			return
		}
		if req.period > 0 {
			req.period = max(req.period-time.Since(arrived), 1)
		}
		responses := runTurn(ctx, turn, req)
		turn.End()
		m.Reply(from, shard.Response{Body: appendResponses(responses)})
	}()
}

// runTurn returns each rank's response once all their methods have returned.
func runTurn(ctx context.Context, turn *shard.Turn, req request) []response {
	number := wire.AppendUint(nil, turn.Number)
	req.kind, req.body = kindPart, append(wire.AppendBytes(slices.Clone(number), turn.Table.Append(nil)), req.body...)
	parts, err := turn.Send(ctx, (&poolRequest{request: req}).forShard())
	if err != nil {
		return slices.Repeat([]response{{outcome: outcome{notRun, err}}}, turn.Table.Size)
	}
	revoke := func(cause error, cancel bool) {
		body := fault.Append(wire.AppendBool(slices.Clone(number), cancel), cause)
		turn.Notify((&poolRequest{request: request{kind: kindRevoke, body: body}}).forShard())
	}
	defer context.AfterFunc(ctx, func() { revoke(context.Canceled, true) })()

	responses := make([]response, turn.Table.Size)
	for range cap(parts) {
		part := <-parts
		r := responseOf(part.Response)
		var own []response
		if r.err == nil {
			if own, r.err = readResponses(r.body, len(part.Ranks)); r.err != nil {
				r.status = unknown
			}
		}
		if r.err != nil {
			revoke(r.err, false)
			own = slices.Repeat([]response{{outcome: r.outcome}}, len(part.Ranks))
		}
		for i, rank := range part.Ranks {
			responses[rank] = own[i]
		}
	}
	return responses
}

// servePart runs this host's ranks in a turn, and responds when they have all answered and returned.
func (m *poolMember) servePart(from ticket, req request) {
	in := wire.Read(req.body)
	number, table := in.Uint(), in.Bytes()
	req.body = in.Rest()

	var responses []response
	var pending atomic.Int64
	settle := func() {
		if pending.Add(-1) == 0 {
			m.mu.Lock()
			delete(m.parts, number)
			m.mu.Unlock()
			m.Reply(from, shard.Response{Body: appendResponses(responses)})
		}
	}
	t, cells, err := m.joinTurn(number, table, settle)
	if err != nil {
		from.answer(outcome{notRun, err})
		return
	}
	responses = make([]response, len(cells))
	pending.Store(int64(len(cells)) + 1)
	asks := make([]*servedAsk, len(cells))
	for i, c := range cells {
		asks[i] = newServedAsk(c, req)
		asks[i].participant, asks[i].sink = &t.participants[i], func(r response) {
			responses[i] = r
			settle()
		}
	}
	revoke := func(cause error, cancel bool) {
		t.job.Revoke(cause)
		for _, a := range asks {
			if cancel {
				deadline, ok := a.asker.Deadline()
				a.abandon(ok && time.Until(deadline) < deadlineSlack)
			} else {
				revokeCall(&a.call, cause)
			}
		}
	}
	m.Accept()
	m.mu.Lock()
	m.parts[number] = revoke
	m.mu.Unlock()
	from.Track(func(bool) {
		revoke(fmt.Errorf("%w: rank 0's host gave up the call", natsbus.ErrNodeLost), true)
	})
	for _, a := range asks {
		a.cell.reportLater(a.submit())
		t.register(&a.call)
	}
}

// deadlineSlack is how near its deadline a cancelled part is taken to have been ended by that.
const deadlineSlack = 50 * time.Millisecond

// joinTurn begins this host's part in a turn, if it has the ranks that the table says.
func (m *poolMember) joinTurn(number uint64, table []byte, ended func()) (*groupCall, []*actorCell, error) {
	t, err := placement.Decode(table)
	if err != nil {
		return nil, nil, err
	}
	ranks, err := shard.JoinTurn(m.Member, t)
	if err != nil {
		return nil, nil, err
	}
	cells := make([]*actorCell, len(ranks))
	for i, r := range ranks {
		cells[i] = r.(*assignment).cell
	}
	joined, err := joinGroupCall(m.series, number, placementOf(t), cells, ended)
	return joined, cells, err
}

func placementOf(t *placement.Table) (where comm.Placement) {
	index := map[uint64]int{}
	for _, span := range t.Spans {
		if _, ok := index[span.Owner]; !ok {
			owner, _ := t.Host(span.Owner)
			index[span.Owner] = len(where.Nodes)
			where.Nodes = append(where.Nodes, comm.Place{Node: natsbus.Node{Name: owner.Node, ID: owner.NodeID}, ViaNATS: owner.ViaNATS})
		}
		for range span.End - span.Start {
			where.NodeOf = append(where.NodeOf, index[span.Owner])
		}
	}
	return where
}

func (m *poolMember) revokePart(order []byte) error {
	in := wire.Read(order)
	number, cancel, cause := in.Uint(), in.Bool(), fault.Read(&in)
	m.mu.Lock()
	revoke := m.parts[number]
	m.mu.Unlock()
	if revoke != nil && cause != nil {
		revoke(cause, cancel)
	}
	return in.Err()
}
