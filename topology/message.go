package topology

import (
	"context"
	"errors"
	"math"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// Special tags and ranks.
const (
	// MaxTag is the largest tag, in every process, run and release.
	MaxTag = math.MaxInt32
	// AnyTag matches every tag in a receive.
	AnyTag = -1
	// AnySource matches every sender in a receive, which then fails once any rank has failed, or all
	// others have finished.
	AnySource = -1
	// NoRank stands for a missing neighbour: sending to it and receiving from it do nothing.
	NoRank = -2
)

// A Status says which message a call matched. From [NoRank] it is NoRank and [AnyTag].
type Status struct{ Source, Tag int }

// Send copies v into the mailbox of rank to. Messages from one rank to another arrive in order.
//
// Send waits only while that mailbox is full and this rank has its share there, so two ranks can always
// send one message first and receive second. It does not wait to learn whether the message is read.
func Send[T any](ctx context.Context, c *Comm, to, tag int, v T) error {
	return comm.Send(ctx, c.insides(), to, tag, &v)
}

// Recv returns the oldest matching message. A cancelled Recv takes none, nor does one of the wrong
// type, which fails with [ErrType]. Types match by structure, not by name, since joined jobs may be
// different programs.
func Recv[T any](ctx context.Context, c *Comm, from, tag int) (T, Status, error) {
	var v T
	status, err := comm.Recv(ctx, c.insides(), from, tag, &v)
	return v, Status(status), err
}

// RecvInto is [Recv] into dst. A slice of plain data keeps its memory if the message fits, and a
// sender in the same process then copies straight into it. *dst takes the length of the message,
// and may grow into its capacity or move: for part of a larger slice, use [RecvSlice].
// A large message on a direct link is read straight into that memory too, so a call that fails while one
// arrives may have changed the elements. It has still taken no message.
func RecvInto[T any](ctx context.Context, c *Comm, from, tag int, dst *T) (Status, error) {
	if dst == nil {
		return Status{NoRank, AnyTag}, c.insides().Fail("recv", comm.WithLine(errors.New("the destination is nil")))
	}
	status, err := comm.Recv(ctx, c.insides(), from, tag, dst)
	return Status(status), err
}

// RecvSlice receives a []T into buf, such as a halo. A message of another length is an [ErrMismatch]
// that names both lengths: it is dropped, and buf stays as it was. Otherwise RecvSlice is like [RecvInto].
// For plain data in one process it allocates nothing.
func RecvSlice[T any](ctx context.Context, c *Comm, from, tag int, buf []T) (Status, error) {
	status, err := comm.RecvSlice(ctx, c.insides(), from, tag, buf)
	return Status(status), err
}

// SendRecv sends out to one rank while it receives into in from another, as [RecvSlice] does. Either
// rank may be [NoRank], and the slices may share memory. It cannot deadlock on mailboxes that [Send]
// has filled, since it may use a share as large again. For plain data in one process it allocates nothing.
func SendRecv[T any](ctx context.Context, c *Comm, to int, out []T, from int, in []T, tag int) error {
	return comm.SendRecv(ctx, c.insides(), to, out, from, in, tag)
}

// Probe waits for a matching message and leaves it in the mailbox.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	status, err := c.insides().Probe(ctx, from, tag)
	return Status(status), err
}

// Peek is [Comm.Probe] without the wait. It reports false where Probe would wait or fail.
func (c *Comm) Peek(from, tag int) (Status, bool) {
	status, ok := c.insides().Peek(from, tag)
	return Status(status), ok
}
