package comm

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/park"
)

// MaxTag is the largest tag.
const MaxTag = math.MaxInt32

// Tags below AnyTag are troupe's own. No user's receive matches them, and they need no credit.
const (
	tagCreate = AnyTag - 1 - iota
	tagCreated
)

// Send copies *v into the mailbox of rank to.
func Send[T any](ctx context.Context, c *Comm, to, tag int, v *T) error {
	err := c.checkSend(ctx, to, tag)
	if err == nil && to != NoRank {
		err = send(ctx, c, c.member(to), tag, v)
	}
	if err != nil {
		return c.Fail("send", err)
	}
	return nil
}

func (c *Comm) checkSend(ctx context.Context, to, tag int) error {
	switch {
	case c == nil:
		return errNil
	case tag < 0 || tag > MaxTag:
		return fmt.Errorf("tag %d is out of range: a tag is from 0 to MaxTag, %d", tag, MaxTag)
	case to != NoRank && uint(to) >= uint(c.Size()):
		return c.CheckRank("rank", to)
	default:
		return c.Ready(ctx)
	}
}

// Ready returns why a call cannot begin, if so.
func (c *Comm) Ready(ctx context.Context) error {
	ended := ctx.Err() // first, so that if the job's failure has ended it, that is found
	if err := c.Err(); err != nil {
		return err
	}
	return ended
}

func send[T any](ctx context.Context, c *Comm, to, tag int, v *T) error {
	kind := codec.Of[T]()
	data, err := codec.Encode(kind, v)
	if err != nil {
		return err
	}
	if err := c.CheckSize(len(data)); err != nil {
		return err
	}
	g := c.group
	if g.check().failed != nil {
		if err := c.Lacks(to); err != nil && !errors.Is(err, ErrFinished) {
			return err
		}
	}
	if c.heard(tap.Send) {
		defer c.recordSend(tap.Now(), to, tag, len(data))
	}
	e := envelope{source: c.rank, tag: tag, kind: kind}
	if g.procOf(to) != c.local.proc {
		return c.sendFar(ctx, to, &e, data)
	}
	return c.sendNear(ctx, g.handle(to), &e, data)
}

// sendNear copies data once if the receiver is waiting with room for it, and twice if not.
func (c *Comm) sendNear(ctx context.Context, to *Comm, e *envelope, data []byte) error {
	if to.sendByLane(e, data) {
		return nil
	}
	box, cost := &to.box, int64(len(data))+letterCost
	box.mu.Lock()
	to.drain()
	f := box.flow(c.rank)
	if err := c.awaitShare(ctx, box, f, to.rank, e.tag); err != nil {
		return err
	}
	r := box.claim(e)
	to.charge(f, cost)
	f.count(len(data))
	var private []byte
	if r == nil && len(data) > smallLetter {
		box.mu.Unlock()
		private = clone(data)
		box.mu.Lock()
		r = box.claim(e)
	}
	if r == nil && !to.freed.Load() {
		box.keep(f, e, data, private)
	} else {
		f.repay(cost, c.group.share)
	}
	to.bypassed(len(data), true)
	box.mu.Unlock()
	if r != nil {
		r.hand(e, data, private)
	}
	return nil
}

// awaitShare waits until a flow has room. The caller holds box.mu, and still does unless it fails.
func (c *Comm) awaitShare(ctx context.Context, box *mailbox, f *flow, to, tag int) error {
	for f.used >= c.group.share && tag >= 0 {
		room := new(park.Signal)
		f.blocked = append(f.blocked, room)
		box.mu.Unlock()

		c.Follow(to)
		err := c.Await(ctx, room, Waiting{
			Doomed: func() error { return c.Doomed(to) },
			Describe: func() Wait {
				return Wait{Call: fmt.Sprintf("send to rank %d, tag %d", c.group.shown(to), tag), Note: "that rank's mailbox is full", For: []int{to}}
			},
		})
		box.mu.Lock()
		if err != nil {
			f.blocked = deleteFirst(f.blocked, room)
			box.mu.Unlock()
			return err
		}
	}
	return nil
}

func (c *Comm) sendFar(ctx context.Context, to int, e *envelope, data []byte) error {
	g, box := c.group, &c.box
	box.mu.Lock()
	f := box.flow(to)
	if err := c.awaitShare(ctx, box, f, to, e.tag); err != nil {
		return err
	}
	f.used += int64(len(data)) + letterCost
	box.mu.Unlock()

	var room headerRoom
	p := g.identity(to).peer
	head := g.header(room[:0], packetMessage, p)
	head = wire.AppendInt(wire.AppendInt(head, to), c.rank)
	head = wire.AppendLength(head, data)
	head = wire.AppendSigned(head, e.tag)
	head = wire.AppendUint(head, uint64(g.share))
	head = wire.AppendString(wire.AppendID(head, e.kind.ID), e.kind.Name)
	c.self.waiter.Queued()
	return p.post(g.mailbox(to), "", append(head, padding(len(head))...), data)
}

func (g *group) receiveMessage(fr *packet) {
	r := &fr.body
	c, source, length := g.readLocal(r), r.Below(len(g.members)), r.Int()
	e := envelope{source: source, tag: r.Signed(), large: fr.large}
	share, id, name := int64(r.Uint()), r.ID(), r.Take(r.Int())
	fr.skipPadding()
	if length > 0 {
		e.data = r.Take(length - 1)
	}
	if r.Err() != nil || g.procOf(source) == c.local.proc {
		r.Reject()
		return
	}

	box := &c.box
	box.mu.Lock()
	defer box.mu.Unlock()
	c.drain()
	c.bypassed(len(e.data), false)
	f := box.flow(source)
	if f.kind == nil || f.kind.ID != id {
		f.kind = &codec.Type{ID: id, Name: string(name)}
	}
	e.kind, f.share = f.kind, share
	f.count(len(e.data))
	c.repayFar(f, f.ledger.Arrive(e.cost(), share))
	if waiting := box.claim(&e); waiting != nil {
		waiting.hand(&e, e.data, e.data)
	} else if !c.freed.Load() {
		box.keep(f, &e, e.data, e.data)
		return
	}
	c.consumed(f, e.cost())
}

// consumed returns a message's cost to its sender. The caller holds c.box.mu.
func (c *Comm) consumed(f *flow, cost int64) {
	if c.group.procOf(f.rank) == c.local.proc {
		f.repay(cost, c.group.share)
	} else {
		c.repayFar(f, f.ledger.Consume(cost, f.share))
	}
}

func (c *Comm) repayFar(f *flow, sum int64) {
	if sum > 0 {
		var room [32]byte
		c.group.notify(c.group.identity(f.rank).peer, packetCredit, appendCredit(room[:0], f.rank, c.rank, sum))
	}
}

func appendCredit(b []byte, sender, receiver int, sum int64) []byte {
	return wire.AppendUint(wire.AppendInt(wire.AppendInt(b, sender), receiver), uint64(sum))
}

func (g *group) receiveCredit(r *wire.Reader) {
	c, receiver, sum := g.readLocal(r), r.Below(len(g.members)), int64(r.Uint())
	if r.Err() == nil {
		c.box.mu.Lock()
		defer c.box.mu.Unlock()
		c.box.flow(receiver).repay(sum, g.share)
	}
}

// refund repays a message to a communicator that is gone, so that its sender does not wait.
func refund(to *peer, address []byte, r *wire.Reader) {
	receiver, sender, length := r.Int(), r.Int(), r.Int()
	if r.Err() == nil {
		head := appendHeader(nil, packetCredit, to.run, to.job.run)
		body := appendCredit(nil, sender, receiver, int64(max(length-1, 0))+letterCost)
		_ = to.post(controlMailbox, "", head, address, body) // fails only with the link
	}
}

func (c *Comm) discardMessages() {
	box := &c.box
	box.mu.Lock()
	defer box.mu.Unlock()
	c.shutLane()
	c.drain()
	for l := box.letters.oldest; l != nil; l = box.letters.oldest {
		c.consumed(l.flow, l.cost())
		box.remove(l)
	}
	box.spare, box.spares = nil, 0
}
