package checkpoint

import (
	"context"
	"io"

	"github.com/troupe/troupe/topology"
)

// A stream carries bytes from one node to another, in messages of one chunk. An empty one ends it.
//
// The receiver acknowledges the first chunk of each batch, and the sender begins no batch before it has the
// last one's acknowledgement. So a slow disk leaves at most two batches waiting, however large the
// mailbox. And no acknowledgement waits for room, since it is the only one under way.
type stream struct {
	ctx    context.Context
	node   *node
	peer   int
	chunks int
}

const (
	chunkBytes  = 256 << 10
	batchChunks = 4
)

// A sender is the end of a stream that writes. Its errors break the nodes.
type sender struct{ stream }

func (n *node) sendTo(ctx context.Context, peer int) *sender {
	return &sender{stream{ctx: ctx, node: n, peer: peer}}
}

func (s *sender) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		size := min(len(rest), s.node.chunk)
		if err := s.send(rest[:size]); err != nil {
			return 0, err
		}
		rest = rest[size:]
	}
	return len(data), nil
}

func (s *sender) Close() error {
	if err := s.send(nil); err != nil {
		return err
	}
	return s.awaitAck()
}

func (s *sender) send(chunk []byte) error {
	if s.chunks > 0 && s.chunks%batchChunks == 0 {
		if err := s.awaitAck(); err != nil {
			return err
		}
	}
	s.chunks++
	return s.node.fail(topology.Send(s.ctx, s.node.comm, s.peer, 0, chunk))
}

func (s *sender) awaitAck() error {
	_, _, err := topology.Recv[bool](s.ctx, s.node.acks, s.peer, 0)
	return s.node.fail(err)
}

// A receiver is the end of a stream that reads. Its errors, other than io.EOF, break the nodes.
type receiver struct {
	stream
	chunk, unread []byte
	err           error
}

func (n *node) receiveFrom(ctx context.Context, peer int) *receiver {
	return &receiver{stream: stream{ctx: ctx, node: n, peer: peer}}
}

func (r *receiver) Read(buf []byte) (int, error) {
	if len(r.unread) == 0 && !r.next() {
		return 0, r.err
	}
	size := copy(buf, r.unread)
	r.unread = r.unread[size:]
	return size, nil
}

// WriteTo writes the chunks as they come.
func (r *receiver) WriteTo(w io.Writer) (written int64, err error) {
	for len(r.unread) > 0 || r.next() {
		size, err := w.Write(r.unread)
		if written, r.unread = written+int64(size), nil; err != nil {
			return written, err
		}
	}
	if r.err == io.EOF { //nolint:errorlint // next sets it unwrapped
		return written, nil
	}
	return written, r.err
}

// Close drops the rest of the stream, so that the sender can finish.
func (r *receiver) Close() error {
	_, err := r.WriteTo(io.Discard)
	return err
}

func (r *receiver) next() bool {
	if r.err != nil {
		return false
	}
	_, err := topology.RecvInto(r.ctx, r.node.comm, r.peer, 0, &r.chunk)
	if err == nil && r.chunks%batchChunks == 0 {
		err = topology.Send(r.ctx, r.node.acks, r.peer, 0, true)
	}
	r.chunks++
	switch {
	case err != nil:
		r.err = r.node.fail(err)
	case len(r.chunk) == 0:
		r.err = io.EOF
	default:
		r.unread = r.chunk
	}
	return r.err == nil
}
