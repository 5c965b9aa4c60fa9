package grid

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// A plan is one rank's part in moving cells between the ranks' slices.
//
// It runs in steps. In each, a rank sends at most one message to each other rank, and then receives at
// most one from each. A mailbox always takes a sender's only message, so a send waits at most for a
// receive of an earlier step, and no plan deadlocks.
type plan struct {
	dst, src view
	limit    int // the most cells in a message
	tag      int

	local []move
	steps []step
}

type step struct{ out, in []message }

// A message is some boxes of cells, one after the other.
type message struct {
	peer  int
	cells int
	moves []move // into the message, or out of it
}

// Tags keep ranks that make different calls from taking each other's cells.
const (
	tagHalo = iota
	tagCopy
)

// keep plans to copy cells within the rank.
func (p *plan) keep(to, from box) {
	if to.cells() > 0 {
		p.local = append(p.local, newMove(p.dst, to, p.src, from))
	}
}

// send plans all that goes to a peer, which must plan to receive boxes of the same sides.
func (p *plan) send(peer int, boxes ...box) {
	for i, m := range p.messages(peer, boxes, func(b box, at int) move {
		m := newMove(rowMajor(b), b, p.src, b)
		m.dst = at
		return m
	}) {
		p.steps[i].out = append(p.steps[i].out, m)
	}
}

// receive plans all that comes from a peer.
func (p *plan) receive(peer int, boxes ...box) {
	for i, m := range p.messages(peer, boxes, func(b box, at int) move {
		m := newMove(p.dst, b, rowMajor(b), b)
		m.src = at
		return m
	}) {
		p.steps[i].in = append(p.steps[i].in, m)
	}
}

// messages packs boxes into messages, and sees that there is a step for each.
func (p *plan) messages(peer int, boxes []box, moveAt func(b box, at int) move) (all []message) {
	for _, b := range boxes {
		for part := range b.split(p.limit) {
			if len(all) == 0 || all[len(all)-1].cells+part.cells() > p.limit {
				all = append(all, message{peer: peer})
			}
			m := &all[len(all)-1]
			m.moves, m.cells = append(m.moves, moveAt(part, m.cells)), m.cells+part.cells()
		}
	}
	for len(p.steps) < len(all) {
		p.steps = append(p.steps, step{})
	}
	return all
}

// isRun reports whether the message is one stretch of the rank's slice, and so needs no buffer.
func (m *message) isRun() bool { return len(m.moves) == 1 && m.moves[0].isRun() }

// messageBytes bounds a message, so that it is still in the cache when it is unpacked.
const messageBytes = 256 << 10

// A carrier runs plans on an array's communicator. Arrays that are Like each other share one.
type carrier[T any] struct {
	comm  *comm.Comm
	limit int // the most cells in a message, the same on all ranks

	busy    atomic.Bool // guards the buffers
	out, in []T
}

var errBusy = errors.New("another call is under way on this array, or on one that it shares a communicator with through Like: give each goroutine an array from New")

// begin starts a call. Unless it fails, the caller must finish it.
func (c *carrier[T]) begin(kind string) error {
	if c.busy.Swap(true) {
		err := fmt.Errorf("rank %d: %w", c.comm.Rank(), errBusy)
		c.comm.Break(err)
		return c.comm.Fail(kind, err)
	}
	return nil
}

func (c *carrier[T]) finish() { c.busy.Store(false) }

// reserve makes the buffers large enough for p.
func (c *carrier[T]) reserve(p *plan) {
	grow := func(buf *[]T, messages []message) {
		for i := range messages {
			if m := &messages[i]; m.cells > len(*buf) && !m.isRun() {
				*buf = make([]T, m.cells)
			}
		}
	}
	for _, s := range p.steps {
		grow(&c.out, s.out)
		grow(&c.in, s.in)
	}
}

// run carries out p, for which it has reserved. If that fails it revokes the communicator.
func (c *carrier[T]) run(ctx context.Context, kind string, p *plan, dst, src []T) error {
	if err := c.comm.Ready(ctx); err != nil {
		c.comm.Break(err)
		return c.comm.Fail(kind, err)
	}
	for i := range p.steps {
		if err := c.step(ctx, &p.steps[i], p.tag, dst, src); err != nil {
			c.comm.Break(err)
			return fmt.Errorf("%s: %w", kind, err)
		}
	}
	moveAll(p.local, dst, src)
	return nil
}

// step makes its last send and its first receive in one call, which spares the sender of that a copy.
func (c *carrier[T]) step(ctx context.Context, s *step, tag int, dst, src []T) error {
	to, out := comm.NoRank, []T(nil)
	flush := func() error { return comm.SendRecv(ctx, c.comm, to, out, comm.NoRank, nil, tag) }
	for i := range s.out {
		if i > 0 {
			if err := flush(); err != nil {
				return err
			}
		}
		m := &s.out[i]
		if to = m.peer; m.isRun() {
			out = src[m.moves[0].src:][:m.cells]
		} else {
			out = c.out[:m.cells]
			moveAll(m.moves, out, src)
		}
	}
	if len(s.in) == 0 {
		return flush()
	}
	for i := range s.in {
		m := &s.in[i]
		var in []T
		if m.isRun() {
			in = dst[m.moves[0].dst:][:m.cells]
		} else {
			in = c.in[:m.cells]
		}
		if err := comm.SendRecv(ctx, c.comm, to, out, m.peer, in, tag); err != nil {
			return err
		}
		if to, out = comm.NoRank, nil; !m.isRun() {
			moveAll(m.moves, dst, in)
		}
	}
	return nil
}
