package comm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/report/timing"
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
		err = send(ctx, c, c.member(to), tag, v, false)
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
		return WithLine(fmt.Errorf("tag %d is out of range: a tag is from 0 to MaxTag, %d", tag, MaxTag))
	case to != NoRank && uint(to) >= uint(c.Size()):
		return WithLine(c.CheckRank("rank", to))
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

func send[T any](ctx context.Context, c *Comm, to, tag int, v *T, overdraw bool) error {
	began, kind := c.Begin(), codec.Of[T]()
	data, err := codec.EncodeWithin(kind, v, c.MaxMessage())
	if err != nil {
		return err
	}
	if err := c.CheckSize(len(data)); err != nil {
		return WithLine(err)
	}
	c.self.sendLines.note(tag, kind)
	g := c.group
	if g.check().failed != nil {
		if err := c.Lacks(to); err != nil && !errors.Is(err, ErrFinished) {
			return err
		}
	}
	if c.heard(tap.Send) {
		defer c.recordSend(tap.Now(), to, tag, len(data))
	}
	e := match.Envelope{Source: c.rank, Tag: tag, Type: kind, Sent: began}
	wait := func(room *park.Signal) error { return c.awaitRoom(ctx, room, to, tag) }
	if g.procOf(to) == c.local.proc {
		err = g.handle(to).box.Put(e, data, overdraw, wait)
		c.box.Sent()
	} else if err = c.box.Reserve(to, tag, len(data), overdraw, wait); err == nil {
		err = c.sendRemote(to, e, data)
	}
	if began != 0 {
		c.timeSend(began, to, len(data))
	}
	return err
}

// awaitRoom waits for room in a rank's mailbox.
func (c *Comm) awaitRoom(ctx context.Context, room *park.Signal, to, tag int) error {
	if began := c.Begin(); began != 0 {
		defer c.timeWait(began, timing.Blocked, to)
	}
	c.Follow(to)
	err := c.Await(ctx, room, Waiting{
		From:   c.OriginOf(to),
		Doomed: func() error { return c.Doomed(to) },
		Describe: func() Wait {
			return Wait{Call: fmt.Sprintf("send to rank %d, tag %d", c.group.shown(to), tag), Note: "that rank's " + c.group.full(), For: []int{to}}
		},
	})
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrFinished) {
		return fmt.Errorf("%w; rank %d's %s", err, c.group.shown(to), c.group.full())
	}
	return err
}

// full says why a send waits.
func (g *group) full() string {
	return fmt.Sprintf("mailbox is full, and so is the sender's share of it, %s of %s: receive sooner, or raise natsbus.Config.MailboxBytes or TROUPE_MAILBOX_BYTES",
		fault.Bytes(g.limits.Share), fault.Bytes(g.limits.Capacity))
}

func (c *Comm) sendRemote(to int, e match.Envelope, data []byte) error {
	g := c.group
	var room headerRoom
	p := g.identity(to).peer
	head := g.header(room[:0], packetMessage, p)
	head = wire.AppendInt(wire.AppendInt(head, to), c.rank)
	head = wire.AppendLength(head, data)
	head = wire.AppendSigned(head, e.Tag)
	head = wire.AppendUint(head, uint64(g.limits.Share))
	head = wire.AppendUint(head, p.stamp(e.Sent))
	head = wire.AppendString(wire.AppendID(head, e.Type.ID), e.Type.Name)
	c.self.waiter.Queued()
	return p.post(g.mailbox(to), "", append(head, padding(len(head))...), data)
}

// readMessage reads a message up to its data. The length is that of the data, or -1 if it is nil.
func (g *group) readMessage(pkt *packet) (to *Comm, m match.Remote, length int) {
	r := &pkt.body
	to, source, length := g.readLocal(r), r.Below(len(g.members)), r.Int()-1
	m = match.Remote{Source: source, Tag: r.Signed(), Share: int64(r.Uint()), Sent: time.Duration(r.Uint()), TypeID: r.ID(), TypeName: r.Take(r.Int())}
	if pkt.skipPadding(); r.Err() == nil && g.procOf(source) == to.local.proc {
		r.Reject()
	}
	return to, m, length
}

func (g *group) receiveMessage(pkt *packet) {
	r := &pkt.body
	c, m, length := g.readMessage(pkt)
	placed := r.Err() == nil && r.Len() < length && c.box.Placed(&m, length)
	if length >= 0 && !placed {
		m.Data = r.Take(length)
	}
	if r.Err() != nil {
		return
	}
	if g.job.profile != nil {
		m.Sent, _ = g.identity(m.Source).peer.sentAt(uint64(m.Sent), len(m.Data))
	}
	if pkt.memory != nil {
		m.Recycle = pkt.memory.Recycle
	}
	c.box.Arrive(&m)
}

// A repayer is a Comm as its mailbox sees it.
type repayer Comm

func (c *repayer) Repay(sender int, sum int64) {
	var room [32]byte
	c.group.notify(c.group.identity(sender).peer, packetCredit, appendCredit(room[:0], sender, c.rank, sum))
}

func appendCredit(b []byte, sender, receiver int, sum int64) []byte {
	return wire.AppendUint(wire.AppendInt(wire.AppendInt(b, sender), receiver), uint64(sum))
}

func (g *group) receiveCredit(r *wire.Reader) {
	c, receiver, sum := g.readLocal(r), r.Below(len(g.members)), int64(r.Uint())
	if r.Err() == nil {
		c.box.Repaid(receiver, sum)
	}
}

// refund repays a message to a communicator that is gone, so that its sender does not wait.
func refund(to *peer, address []byte, r *wire.Reader) {
	receiver, sender, length := r.Int(), r.Int(), r.Int()
	if r.Err() == nil {
		head := appendHeader(nil, packetCredit, to.run, to.job.run)
		body := appendCredit(nil, sender, receiver, match.Cost(max(length-1, 0)))
		_ = to.post(controlMailbox, "", head, address, body) // fails only with the link
	}
}
