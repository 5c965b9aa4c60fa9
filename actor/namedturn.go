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
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/natsbus"
)

// An AskTogether on a named pool goes to rank 0's host. That takes a turn, gives each host its part,
// and gathers the replies. So no turn is ever held by a caller, which might die with it.

func askNamedTogether[A, M, R any](ctx context.Context, p *pool, m *method.Typed[A, M, R], msg M) ([]R, error) {
	body, err := encode(nil, m.LocalOnly, msg)
	if err == nil {
		err = p.checkGroupCall(ctx)
	}
	if err == nil {
		err = p.view.flush(ctx)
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
		return nil, fmt.Errorf("ask %s of pool %s together: %w", m.Name, p.name, all.err)
	} else if all.err != nil {
		return nil, fmt.Errorf("ask %s of pool %s together: %w (%w)", m.Name, p.name, all.err, ErrOutcomeUnknown)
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

func (h *host) serveTogether(from ticket, first *actorCell, req request) {
	ctx, cancel := context.WithCancel(h.ctx)
	h.owe(1)
	from.peer.track(from.number, func(bool) { cancel() })
	arrived := time.Now()
	go func() {
		defer cancel()
		c, err := h.takeTurn(ctx, first.tenure.epoch)
		if err != nil {
			h.reply(from, response{outcome: outcome{notRun, err}})
			return
		}
		if req.period > 0 {
			req.period = max(req.period-time.Since(arrived), 1)
		}
		responses := h.conduct(ctx, c, req)
		<-h.turn
		h.reply(from, response{body: appendResponses(responses)})
	}()
}

// takeTurn waits until no other call runs and no rank is due to move, while rank 0 is in the epoch.
func (h *host) takeTurn(ctx context.Context, epoch uint64) (*chart, error) {
	for held := false; ; {
		h.mu.Lock()
		c, changed := h.chart.Load(), h.changed
		settled := h.settled(c)
		h.mu.Unlock()

		err := ctx.Err()
		if c.At(0).Epoch != epoch || c.staying == 0 || h.ctx.Err() != nil {
			err = errMoved
		}
		if held && settled && err == nil {
			return c, nil
		}
		if held {
			<-h.turn
		}
		if held = false; err != nil {
			return nil, err
		}
		turn := h.turn
		if !settled {
			turn = nil
		}
		select {
		case turn <- struct{}{}:
			held = true
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// conduct runs a turn, and returns each rank's response once all their methods have returned.
func (h *host) conduct(ctx context.Context, c *chart, req request) []response {
	// Rank 0 comes to another host only by a change of the table, so its numbers are greater.
	h.lastTurn = max(h.lastTurn, c.Version<<36) + 1
	number := wire.AppendUint(nil, h.lastTurn)
	req.kind, req.body = kindPart, append(wire.AppendBytes(slices.Clone(number), c.Append(nil)), req.body...)

	type result struct {
		ranks []int
		response
	}
	// A revocation must follow the part on its link, so the parts are sent in one go, on open sessions.
	ranks, results := ranksByOwner(c.Table), make(chan result, len(c.Hosts))
	sessions := map[uint64]*session{}
	var missing error
	err := h.until(ctx, func(now *chart) bool {
		open := true
		for id := range ranks {
			if _, listed := now.Host(id); !listed {
				missing = fmt.Errorf("%w: a host of the pool has gone", natsbus.ErrNodeLost)
			}
			sessions[id] = h.session(now, id)
			open = open && sessions[id] != nil
		}
		for id, s := range sessions {
			if req.actor = id; open && missing == nil {
				s.send(req, func(r response) { results <- result{ranks[id], r} })
			}
		}
		return open || missing != nil
	})
	if err = errors.Join(err, missing); err != nil {
		return slices.Repeat([]response{{outcome: outcome{notRun, err}}}, h.size)
	}
	revoke := func(cause error, cancel bool) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for id, s := range sessions {
			if h.sessions[id] == s {
				s.send(request{kind: kindRevoke, actor: id, body: fault.Append(wire.AppendBool(slices.Clone(number), cancel), cause)}, func(response) {})
			}
		}
	}
	defer context.AfterFunc(ctx, func() { revoke(context.Canceled, true) })()

	responses := make([]response, h.size)
	for range ranks {
		r := <-results
		var own []response
		if r.err == nil {
			if own, r.err = readResponses(r.body, len(r.ranks)); r.err != nil {
				r.status = unknown
			}
		}
		if r.err != nil {
			revoke(r.err, false)
			own = slices.Repeat([]response{{outcome: r.outcome}}, len(r.ranks))
		}
		for i, rank := range r.ranks {
			responses[rank] = own[i]
		}
	}
	return responses
}

func ranksByOwner(t *placement.Table) map[uint64][]int {
	ranks := map[uint64][]int{}
	for _, span := range t.Spans {
		for rank := span.Start; rank < span.End; rank++ {
			ranks[span.Owner] = append(ranks[span.Owner], rank)
		}
	}
	return ranks
}

// servePart runs this host's ranks in a turn, and responds when they have all answered and returned.
func (h *host) servePart(from ticket, req request) {
	in := wire.Read(req.body)
	number, table := in.Uint(), in.Bytes()
	req.body = in.Rest()

	var responses []response
	var pending atomic.Int64
	settle := func() {
		if pending.Add(-1) == 0 {
			h.state.Lock()
			delete(h.parts, number)
			h.state.Unlock()
			h.reply(from, response{body: appendResponses(responses)})
		}
	}
	t, cells, err := h.joinTurn(number, table, settle)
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
	h.owe(1)
	h.state.Lock()
	h.parts[number] = revoke
	h.state.Unlock()
	from.peer.track(from.number, func(bool) {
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
func (h *host) joinTurn(number uint64, table []byte, ended func()) (*groupCall, []*actorCell, error) {
	t, err := placement.Decode(table)
	if err != nil {
		return nil, nil, err
	}
	h.state.Lock()
	series := h.series
	var cells []*actorCell
	var where comm.Placement
	index := map[uint64]int{}
	for _, span := range t.Spans {
		if _, ok := index[span.Owner]; !ok {
			owner, _ := t.Host(span.Owner)
			index[span.Owner] = len(where.Nodes)
			where.Nodes = append(where.Nodes, comm.Place{Node: natsbus.Node{Name: owner.Node, ID: owner.NodeID}, ViaNATS: owner.ViaNATS})
		}
		for rank := span.Start; rank < span.End; rank++ {
			if where.NodeOf = append(where.NodeOf, index[span.Owner]); span.Owner != h.id {
				continue
			}
			if c := h.cells[rank]; c != nil && c.tenure.epoch == span.Epoch {
				cells = append(cells, c)
			} else {
				err = errMoved
			}
		}
	}
	h.state.Unlock()
	if err != nil || len(cells) == 0 || t.Size != h.size || t.At(0).Epoch < h.chart.Load().At(0).Epoch {
		return nil, nil, errMoved
	}
	joined, err := joinGroupCall(series, number, where, cells, ended)
	return joined, cells, err
}

func (h *host) revokePart(order []byte) error {
	in := wire.Read(order)
	number, cancel, cause := in.Uint(), in.Bool(), fault.Read(&in)
	h.state.Lock()
	revoke := h.parts[number]
	h.state.Unlock()
	if revoke != nil && cause != nil {
		revoke(cause, cancel)
	}
	return in.Err()
}
