package shard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A mover makes a member's planned moves.
//
// Rank 0's host takes a turn, and asks the rank's host to shed it. That closes the mailbox, lets the actor
// empty it, sends the state to the new host, and once it has arrived writes the new owner and epoch to
// the table. The new host then spawns the rank and says so, and senders resend what was refused.
type mover struct {
	member   *Member
	turn     chan struct{} // holds an element during a turn that this host gave: moves, or a [Turn]
	lastTurn uint64        // guarded by turn
	giving   chan struct{} // holds an element while it gives ranks away
}

// orderMoves has ranks moved whenever they should be and this host has rank 0.
func (v *mover) orderMoves() {
	m, c := v.member, v.member.client
	for c.until(m.ctx, func(t *TableSnapshot) bool { return len(dueOrders(t, m.ID(), c.hosts)) > 0 }) == nil {
		select {
		case v.turn <- struct{}{}:
		case <-m.ctx.Done():
			return
		}
		c.mu.Lock()
		orders := dueOrders(c.Table(), m.ID(), c.hosts)
		c.mu.Unlock()
		var wg sync.WaitGroup
		for from, order := range orders {
			wg.Go(func() { _ = c.sessions.roundTrip(m.ctx, from, Shed, order) })
		}
		wg.Wait()
		_ = c.store.refresh(m.ctx) // the table says what came of it
		<-v.turn
		if len(c.Table().moves) > 0 {
			background.Pause(m.ctx, m.lease.checkPeriod())
		}
	}
}

// dueOrders returns the orders that a host should give, by the host that is to shed. An order is the
// table's revision, and then moves.
func dueOrders(t *TableSnapshot, self uint64, hosts hostStatuses) map[uint64][]byte {
	orders := map[uint64][]byte{}
	for _, move := range t.moves {
		if t.At(0).Owner != self || !hosts.alive(move.From) || !hosts.alive(move.To) {
			continue
		}
		order := orders[move.From]
		if order == nil {
			order = wire.AppendUint(nil, t.revision)
		}
		orders[move.From] = wire.AppendID(wire.AppendInt(wire.AppendInt(order, move.Start), move.End), move.To)
	}
	return orders
}

func readOrder(order []byte, size int) (revision uint64, moves []placement.Move, err error) {
	in := wire.Read(order)
	for revision = in.Uint(); in.Len() > 0; {
		moves = append(moves, placement.Move{Start: in.Below(size), End: in.Below(size + 1), To: in.ID()})
	}
	return revision, moves, in.Err()
}

// A departure is a rank that ends here in order to go to another host.
type departure struct {
	stateKey
	running Rank
	to      uint64
}

// shed carries out an order. It does nothing about the ranks for which the table has overtaken it, nor
// about those that should go to a host which is silent.
func (v *mover) shed(order []byte) error {
	c := v.member.client
	revision, moves, err := readOrder(order, c.cfg.Size)
	if err != nil {
		return err
	}
	// A host that has just died seems alive for a while, and ranks go on serving until theirs has answered.
	present := map[uint64]bool{}
	for _, move := range moves {
		if _, asked := present[move.To]; !asked {
			present[move.To] = c.sessions.roundTrip(v.member.ctx, move.To, States, nil) == nil
		}
	}
	return v.give(func(t *TableSnapshot) (due []placement.Move) {
		for _, move := range moves {
			for rank := move.Start; rank < move.End && t.Stays(move.To) && present[move.To]; rank++ {
				if t.At(rank).Epoch < revision {
					due = append(due, placement.Move{Start: rank, End: rank + 1, To: move.To})
				}
			}
		}
		return due
	})
}

// give makes the moves that choose returns for the latest table, under the client's lock.
func (v *mover) give(choose func(*TableSnapshot) []placement.Move) error {
	m, c := v.member, v.member.client
	v.giving <- struct{}{}
	defer func() { <-v.giving }()
	if err := c.store.refresh(m.ctx); err != nil {
		return err
	}
	var t *TableSnapshot
	var moves []placement.Move
	err := c.until(m.ctx, func(now *TableSnapshot) bool {
		if m.ranks.applied.Load() >= now.revision {
			t, moves = now, choose(now)
		}
		return t != nil
	})
	if err != nil {
		return err
	}

	going := map[int]departure{}
	for _, move := range moves {
		for rank := move.Start; rank < move.End; rank++ {
			if r := m.ranks.get(rank); r.Rank != nil && r.epoch == t.At(rank).Epoch {
				going[rank] = departure{stateKey{rank, r.epoch}, r.Rank, move.To}
			}
		}
	}
	drained := make(chan departure, len(going))
	for _, d := range going {
		d.running.OnEnd(func() { drained <- d })
		d.running.Vacate()
	}
	for left := len(going); left > 0; {
		batch := gather(m.ctx, drained, left)
		if err := v.handOver(batch); err != nil {
			return err
		}
		left -= len(batch)
	}
	return nil
}

// gather waits for a departure, and takes those that follow closely. It does not wait for all, since
// a rank that is emptying its mailbox may be asking one that has.
func gather(ctx context.Context, drained <-chan departure, most int) (batch []departure) {
	const lull = 10 * time.Millisecond
	var over <-chan time.Time
	for len(batch) < most {
		select {
		case d := <-drained:
			batch, over = append(batch, d), time.After(lull)
		case <-over:
			return batch
		case <-ctx.Done():
			return nil
		}
	}
	return batch
}

// handOver sends the ranks' states to their new hosts, and then makes these the owners. It keeps the
// states too, for a rank whose new host fails meanwhile stays here.
func (v *mover) handOver(batch []departure) error {
	const fullLoad = 4 << 20
	m := v.member
	loads, failed := map[uint64][]byte{}, map[uint64]bool{}
	send := func(to uint64) {
		failed[to] = failed[to] || m.client.sessions.roundTrip(m.ctx, to, States, loads[to]) != nil
		delete(loads, to)
	}
	for _, d := range batch {
		state := d.running.TakeState()
		m.ranks.keepState(d.stateKey, state)
		loads[d.to] = wire.AppendBytes(wire.AppendUint(wire.AppendInt(loads[d.to], d.rank), d.epoch), state)
		if len(loads[d.to]) >= fullLoad {
			send(d.to)
		}
	}
	for to := range loads {
		send(to)
	}
	handovers := make([]placement.Handover, len(batch))
	for i, d := range batch {
		if handovers[i] = (placement.Handover{Rank: d.rank, Epoch: d.epoch}); !failed[d.to] {
			handovers[i].To = d.to
		}
	}
	return v.insist(func(t *placement.Table, epoch uint64) *placement.Table { return t.Hand(handovers, epoch) })
}

func (v *mover) receiveStates(load []byte) error {
	m, in := v.member, wire.Read(load)
	for in.Len() > 0 {
		if key, state := (stateKey{in.Below(m.client.cfg.Size), in.Uint()}), in.Bytes(); in.Err() == nil {
			m.ranks.keepState(key, state)
		}
	}
	return errors.Join(in.Err(), m.ctx.Err())
}

// insist updates the table, however long the arbiter is away. It fails only when the membership ends.
func (v *mover) insist(apply change) error {
	return v.persist(func(ctx context.Context) error { return v.member.client.store.update(ctx, apply) })
}

// persist repeats a call on the arbiter until it succeeds, or the membership ends.
func (v *mover) persist(try func(context.Context) error) error {
	m, c := v.member, v.member.client
	err := try(m.ctx)
	if err != nil && m.ctx.Err() == nil {
		c.cfg.Log.Warn("a pool's ranks wait to move, since its record cannot be reached", "pool", c.cfg.Name, "error", err)
	}
	for err != nil && background.Pause(m.ctx, m.lease.checkPeriod()) {
		err = try(m.ctx)
	}
	return m.ctx.Err()
}
