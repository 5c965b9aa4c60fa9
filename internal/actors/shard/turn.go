package shard

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/natsbus"
)

// A Turn is a time in which no rank moves and no other turn runs, for a call to all ranks together.
// Only rank 0's host takes one, so none is ever held by a caller, which might die with it.
type Turn struct {
	Table  *TableSnapshot
	Number uint64 // greater than that of any earlier turn of the pool

	member   *Member
	sessions map[uint64]*session // with the hosts that have ranks
}

// TakeTurn waits until no other turn runs and no rank is due to move. It fails with [ErrMoved] once
// rank 0 has left the epoch.
func TakeTurn(ctx context.Context, m *Member, epoch uint64) (*Turn, error) {
	c, v := m.client, &m.mover
	for held := false; ; {
		c.mu.Lock()
		t, changed := c.Table(), c.changed
		settled := c.settled(t)
		c.mu.Unlock()

		err := ctx.Err()
		if t.At(0).Epoch != epoch || t.staying == 0 || m.ctx.Err() != nil {
			err = ErrMoved
		}
		if held && settled && err == nil {
			// Rank 0 comes to another host only by a change of the table, so its numbers are greater.
			v.lastTurn = max(v.lastTurn, t.Version<<36) + 1
			return &Turn{t, v.lastTurn, m, map[uint64]*session{}}, nil
		}
		if held {
			<-v.turn
		}
		if held = false; err != nil {
			return nil, err
		}
		turn := v.turn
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

// End lets the next turn or move begin.
func (t *Turn) End() { <-t.member.mover.turn }

// A Part is one host's response in a turn.
type Part struct {
	Ranks []int
	Response
}

// Send sends a request to all the hosts that have ranks, or to none. The channel gets their responses,
// which are as many as it can hold.
func (t *Turn) Send(ctx context.Context, req Request) (<-chan Part, error) {
	c, ranks := t.member.client, t.Table.RanksByOwner()
	parts := make(chan Part, len(ranks))
	var missing error
	err := c.until(ctx, func(now *TableSnapshot) bool {
		open := true
		for id := range ranks {
			if !now.lists(id) {
				missing = fmt.Errorf("%w: a host of the pool has gone", natsbus.ErrNodeLost)
			}
			t.sessions[id] = c.sessions.with(now, id)
			open = open && t.sessions[id] != nil
		}
		for id, s := range t.sessions {
			if req.To = id; open && missing == nil {
				s.send(req, func(r Response) { parts <- Part{ranks[id], r} })
			}
		}
		return open || missing != nil
	})
	return parts, errors.Join(err, missing)
}

// Notify follows a Send that succeeded with another request, on the same links, and ignores the responses.
func (t *Turn) Notify(req Request) {
	c := t.member.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, s := range t.sessions {
		if req.To = id; !s.ended() {
			s.send(req, func(Response) {})
		}
	}
}

// JoinTurn returns, in order, the member's ranks in a turn that has this table. It fails with [ErrMoved]
// unless they are all here, and the turn is from the latest host of rank 0.
func JoinTurn(m *Member, t *placement.Table) ([]Rank, error) {
	ranks := m.ranks.assignedBy(t)
	if len(ranks) == 0 || t.Size != m.client.cfg.Size || t.At(0).Epoch < m.client.Table().At(0).Epoch {
		return nil, ErrMoved
	}
	return ranks, nil
}
