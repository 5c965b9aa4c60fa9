package comm

import (
	"cmp"
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/park"
)

// RecvSlice takes the oldest matching message, and copies it to buf if it has buf's length.
func RecvSlice[T any](ctx context.Context, c *Comm, from, tag int, buf []T) (Status, error) {
	status, err := fromNobody, c.checkRecv(ctx, from, tag)
	if err == nil && from != NoRank {
		status, err = recvSlice(ctx, c, c.member(from), tag, buf)
		c.self.waiter.LetSend()
	}
	if err != nil {
		return status, c.Fail("recv", c.unmatched(err, from, tag))
	}
	return status, nil
}

// offerBytes is the most that SendRecv receives after its send. For more it offers its buffer first,
// which saves the other rank a copy.
const offerBytes = 1024

// SendRecv is Send and RecvSlice. Its message may overdraw the sender's share. So it waits for room
// only behind messages of earlier calls of SendRecv, and those waits cannot form a cycle.
func SendRecv[T any](ctx context.Context, c *Comm, to int, out []T, from int, in []T, tag int) error {
	const call = "sendrecv"
	if err := cmp.Or(c.checkSend(ctx, to, tag), c.checkRecv(ctx, from, tag)); err != nil {
		return c.Fail(call, err)
	}
	var sendErr, recvErr error
	sent := to == NoRank
	sendOnce := func() error {
		if !sent {
			sent, sendErr = true, send(ctx, c, c.member(to), tag, &out, true)
		}
		return sendErr
	}
	switch kind := codec.Of[[]T](); {
	case from == NoRank:
	case kind.Form == codec.PlainSlice && len(in)*kind.Size > offerBytes && !codec.Overlap(in, out):
		_, recvErr = c.recvExactly(ctx, c.member(from), tag, kind, codec.Bytes(in), sendOnce)
	case sendOnce() == nil:
		_, recvErr = recvSlice(ctx, c, c.member(from), tag, in)
	}
	if sendOnce() != nil {
		return c.Fail(call, sendErr)
	}
	if c.self.waiter.LetSend(); recvErr != nil {
		return c.Fail(call, c.unmatched(recvErr, from, tag))
	}
	return nil
}

func recvSlice[T any](ctx context.Context, c *Comm, from, tag int, buf []T) (Status, error) {
	if kind := codec.Of[[]T](); kind.Form == codec.PlainSlice {
		return c.recvExactly(ctx, from, tag, kind, codec.Bytes(buf), func() error { return nil })
	}
	var got []T
	status, err := recv(ctx, c, from, tag, &got)
	if err == nil {
		err = checkLength(status, len(got), len(buf))
	}
	if err == nil {
		copy(buf, got)
	}
	return status, err
}

// recvExactly receives a slice of plain values into room. It calls offered, perhaps twice, as soon as
// no sender need keep a copy for it. An error from that ends the wait.
func (c *Comm) recvExactly(ctx context.Context, from, tag int, kind *codec.Type, room []byte, offered func() error) (Status, error) {
	began, length := c.Begin(), 0
	take := func(data []byte) {
		if length = len(data); length == len(room) {
			copy(room, data)
		}
	}
	if c.heard(tap.Recv) {
		defer c.recordRecv(tap.Now(), from, tag, false)
	} else if c.box.CanTakeFast(len(room)) {
		if got, ok := c.box.TakeFast(from, tag, kind, c.isNear(from), take); ok {
			c.received(began, got, length)
			return c.show(got), checkBytes(c.show(got), kind, length, len(room))
		}
	}
	r, err := c.box.MatchExactly(from, tag, kind, room, func(s *park.Signal) error {
		if err := offered(); err != nil {
			return err
		}
		return c.awaitMessage(ctx, s, from, tag, false)
	})
	if err != nil {
		c.receivedNothing(began, from)
		return fromNobody, err
	}
	defer c.box.Release(r)
	got := r.Envelope()
	if got.Type.ID != kind.ID {
		return c.show(got), c.wrongType(got, kind)
	}
	_ = offered() // its owner has the error, and the message is taken by now
	r.Read(take)
	c.received(began, got, length)
	return c.show(got), checkBytes(c.show(got), kind, length, len(room))
}

func (c *Comm) wrongType(got match.Envelope, want *codec.Type) error {
	return fmt.Errorf("%w: rank %d sent %s with tag %d, and this call wants %s", ErrType, c.group.shown(got.Source), got.Type.Name, got.Tag, want.Name)
}

func checkBytes(from Status, kind *codec.Type, got, want int) error {
	switch {
	case got == want:
		return nil
	case got%kind.Size != 0:
		return ErrGarbled
	default:
		return checkLength(from, got/kind.Size, want/kind.Size)
	}
}

func checkLength(from Status, got, want int) error {
	if got == want {
		return nil
	}
	return WithLine(fmt.Errorf("%w: rank %d sent %s with tag %d, and this call's slice has length %d",
		ErrMismatch, from.Source, fault.Count(got, "value"), from.Tag, want))
}
