package actor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A planned move goes like this. Rank 0's host takes a turn, and asks the rank's host to shed it. That
// closes the mailbox, lets the actor empty it, sends the state to the new host, and once it has arrived
// writes the new owner and epoch to the table. The new host then spawns the rank and says so, and
// senders resend what was refused.

// orderMoves has ranks moved whenever they should be and this host has rank 0.
func (h *host) orderMoves() {
	var orders map[uint64][]byte // by the host that is to shed
	due := func(c *chart) bool {
		orders = map[uint64][]byte{}
		for _, m := range c.moves {
			if c.At(0).Owner == h.id && h.alive(m.From) && h.alive(m.To) {
				orders[m.From] = wire.AppendID(wire.AppendInt(wire.AppendInt(orders[m.From], m.Start), m.End), m.To)
			}
		}
		return len(orders) > 0
	}
	for h.until(h.ctx, due) == nil {
		select {
		case h.turn <- struct{}{}:
		case <-h.ctx.Done():
			return
		}
		h.mu.Lock()
		c := h.chart.Load()
		due(c)
		h.mu.Unlock()
		var wg sync.WaitGroup
		for from, moves := range orders {
			wg.Go(func() {
				h.request(h.ctx, from, request{kind: kindShed, body: append(wire.AppendUint(nil, c.revision), moves...)})
			})
		}
		wg.Wait()
		_ = h.refresh(h.ctx) // the table says what came of it
		<-h.turn
		if len(h.chart.Load().moves) > 0 {
			pause(h.ctx, h.checkPeriod())
		}
	}
}

// A departure is a rank that has ended here in order to go to another host.
type departure struct {
	cell *actorCell
	to   uint64
}

// shed carries out an order. It does nothing about one that the table has overtaken.
func (h *host) shed(order []byte) error {
	in := wire.Read(order)
	revision := in.Uint()
	var moves []placement.Move
	for in.Len() > 0 {
		moves = append(moves, placement.Move{Start: in.Below(h.size), End: in.Below(h.size + 1), To: in.ID()})
	}
	if err := in.Err(); err != nil {
		return err
	}
	h.moving.Lock()
	defer h.moving.Unlock()
	if err := h.catchUp(); err != nil {
		return err
	}

	c, going := h.chart.Load(), map[*actorCell]uint64{}
	for _, m := range moves {
		for rank := m.Start; rank < m.End; rank++ {
			cell := h.cell(rank)
			if cell != nil && cell.tenure.epoch == c.At(rank).Epoch && cell.tenure.epoch < revision && c.Stays(m.To) {
				going[cell] = m.To
			}
		}
	}
	drained := make(chan departure, len(going))
	for cell, to := range going {
		(&hook{cell: cell, when: actorEnded, call: func(error) { drained <- departure{cell, to} }}).attach()
		cell.vacate()
	}
	for left := len(going); left > 0; {
		batch := gather(h.ctx, drained, left)
		if err := h.handOver(batch); err != nil {
			return err
		}
		left -= len(batch)
	}
	return nil
}

// catchUp reads the table, and waits until the host's cells follow it.
func (h *host) catchUp() error {
	if err := h.refresh(h.ctx); err != nil {
		return err
	}
	return h.until(h.ctx, func(c *chart) bool { return h.applied.Load() >= c.revision })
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

// A parcelKey names the state that a rank had at the end of an epoch.
type parcelKey struct {
	rank  int
	epoch uint64
}

// handOver sends the ranks' states to their new hosts, and then makes these the owners. It keeps the
// states too, for a rank whose new host fails meanwhile stays here.
func (h *host) handOver(batch []departure) error {
	const fullLoad = 4 << 20
	loads, failed := map[uint64][]byte{}, map[uint64]bool{}
	send := func(to uint64) {
		failed[to] = failed[to] || h.request(h.ctx, to, request{kind: kindParcels, body: loads[to]}).err != nil
		delete(loads, to)
	}
	for _, d := range batch {
		t := d.cell.tenure
		key := parcelKey{int(d.cell.rank), t.epoch}
		h.keep(key, t.state)
		loads[d.to] = wire.AppendBytes(wire.AppendUint(wire.AppendInt(loads[d.to], key.rank), key.epoch), t.state)
		if t.state = nil; len(loads[d.to]) >= fullLoad {
			send(d.to)
		}
	}
	for to := range loads {
		send(to)
	}
	handovers := make([]placement.Handover, len(batch))
	for i, d := range batch {
		if handovers[i] = (placement.Handover{Rank: int(d.cell.rank), Epoch: d.cell.tenure.epoch}); !failed[d.to] {
			handovers[i].To = d.to
		}
	}
	return h.insist(func(t *placement.Table, epoch uint64) *placement.Table { return t.Hand(handovers, epoch) })
}

// insist updates the table, however long the arbiter is away. It fails only when the host ends.
func (h *host) insist(apply change) error {
	err := h.update(h.ctx, apply)
	if err != nil && h.ctx.Err() == nil {
		h.node.log.Warn("a pool's ranks wait to move, since its record cannot be changed", "pool", h.name, "error", err)
	}
	for err != nil && pause(h.ctx, h.checkPeriod()) {
		err = h.update(h.ctx, apply)
	}
	return h.ctx.Err()
}

func (h *host) keep(key parcelKey, state []byte) {
	h.state.Lock()
	defer h.state.Unlock()
	if h.parcels != nil && state != nil {
		h.parcels[key] = state
	}
}

func (h *host) receiveParcels(load []byte) error {
	in := wire.Read(load)
	for in.Len() > 0 {
		if key, state := (parcelKey{in.Below(h.size), in.Uint()}), in.Bytes(); in.Err() == nil {
			h.keep(key, state)
		}
	}
	return errors.Join(in.Err(), h.ctx.Err())
}

// stop ends this process's part in a named pool.
func (v *view) stop(ctx context.Context) error {
	h, p := v.host.Load(), v.pool()
	inside := p.contains(cellOf(ctx)) || p.contains(cellOf(rankctx.Home()))
	if h == nil {
		return v.flush(ctx)
	}
	h.leave()
	for _, c := range h.allCells() {
		inside = inside || isWaiting(ctx, c.identity())
	}
	if inside {
		return nil
	}
	if err := await(ctx, h.ended); err != nil {
		return fmt.Errorf("the handover goes on: %w", err)
	}
	return h.cause
}

// leave starts to hand the host's ranks to the others. It goes on whether or not anyone waits.
func (h *host) leave() {
	if h.applied.Load() == 0 { // it has not joined yet
		h.end(ErrStopped)
	} else if !h.leaving.Swap(true) {
		background(func() {
			if err := h.depart(); err != nil {
				h.end(fmt.Errorf("leave the pool: %w", err))
			}
			h.end(nil)
		})
	}
}

func (h *host) depart() error {
	if err := errors.Join(h.door.drain(h.ctx), h.flush(h.ctx)); err != nil {
		return err
	}
	err := h.insist(func(t *placement.Table, _ uint64) *placement.Table { return t.Leave(h.id) })
	for out := false; err == nil && !out; {
		err = h.until(h.ctx, func(c *chart) bool { return c.staying == 0 || len(c.Owned(h.id)) == 0 })
		if err == nil {
			out, err = h.stepOut()
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(h.awaitReplies(), h.door.wait(h.ctx))
}

// stepOut stops the ranks that no host is left to take, and leaves the table unless one has come.
func (h *host) stepOut() (out bool, err error) {
	h.moving.Lock()
	defer h.moving.Unlock()
	if err := h.refresh(h.ctx); err != nil {
		return false, err
	}
	c := h.chart.Load()
	if _, listed := c.Host(h.id); !listed {
		return false, errEvicted
	}
	if c.staying > 0 && len(c.Owned(h.id)) > 0 {
		return false, nil
	}
	if err := h.until(h.ctx, func(*chart) bool { return h.applied.Load() >= c.revision }); err != nil {
		return false, err
	}
	cells := h.allCells()
	for _, cell := range cells {
		cell.vacate()
	}
	if err := awaitAll(h.ctx, cells); err != nil {
		return false, err
	}
	err = h.insist(func(t *placement.Table, _ uint64) *placement.Table {
		if out = t.Staying() == 0 || len(t.Owned(h.id)) == 0; !out {
			return t
		}
		return t.Remove(h.id)
	})
	return out, err
}
