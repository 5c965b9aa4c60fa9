package link

import (
	"math/bits"
	"sync"

	"github.com/troupe/troupe/internal/transport/frame"
)

const (
	// MaxFrame is the size of the largest frame. Frames well under NATS's usual limit let the sender,
	// the server and the receiver work on one large message at the same time. The server copies a frame
	// and its line end, and this size keeps that copy among the allocator's small objects.
	MaxFrame = 32<<10 - 8

	// Small is the size of the largest message for [Endpoint.Post].
	Small = 8 << 10

	maxBlock = MaxFrame - frame.HeaderSize
	minBlock = 128

	// frameOverhead is about what a frame costs the server and the client beside its body and mailbox.
	// Without it, a window of one-byte messages would take a hundred times its size.
	frameOverhead = 256
)

// A Route says where a message goes.
type Route struct {
	Mailbox string // the receiver's
	ReplyTo string // the sender's, or empty
}

// cost returns the overhead of a frame on the route.
func (r Route) cost() int { return frameOverhead + len(r.Mailbox) + len(r.ReplyTo) }

// A block is a stretch of a stream with one route. No frame spans two blocks.
type block struct {
	Route
	buf      []byte // room for a header, so that the block can leave as it lies, and then the data
	start    uint64 // the position of the data in the stream
	overhead uint64 // the sum of the overheads of all earlier blocks
	next     *block
	sending  int // how many Outgoings refer to buf
	reserved int // the size of a block that has no buf yet: see Reservation
}

func (b *block) end() uint64 {
	if b.reserved > 0 {
		return b.start + uint64(b.reserved)
	}
	return b.start + uint64(len(b.buf)-frame.HeaderSize)
}

// spare[i] holds unused blocks with room for minBlock<<i bytes.
var spare [9]sync.Pool

func class(size int) int { return bits.Len(uint(max(size, 1)-1) / minBlock) }

// newBlock returns an empty block with room for size bytes of data.
func newBlock(r Route, size int) *block {
	size += frame.HeaderSize
	b, ok := spare[class(size)].Get().(*block)
	if !ok {
		b = &block{buf: make([]byte, frame.HeaderSize, minBlock<<class(size))}
	}
	b.Route = r
	return b
}

func (b *block) free() {
	if b.sending == 0 && b.reserved == 0 {
		*b = block{buf: b.buf[:frame.HeaderSize]}
		spare[class(cap(b.buf))].Put(b)
	}
}

// grow makes room for n more bytes.
func (b *block) grow(n int) {
	if size := len(b.buf) + n; size > cap(b.buf) {
		larger := newBlock(Route{}, size-frame.HeaderSize)
		b.buf, larger.buf = append(larger.buf[:0], b.buf...), b.buf
		larger.free()
	}
}

// A Packed is a copy of one message, ready to be queued. It is made apart from any Endpoint so that
// a long copy holds no lock.
type Packed struct{ first *block }

// Pack copies parts, which are size bytes together, as one message.
func Pack(r Route, size int, parts [][]byte) Packed { return PackFrom(r, size, parts, 0) }

// PackFrom is Pack without the first skip bytes of the stream, which starts with the message's length.
// Skip is 0, or at least [frame.MaxLength].
func PackFrom(r Route, size int, parts [][]byte, skip int) Packed {
	first := newBlock(r, min(frame.MaxLength+size-skip, maxBlock))
	if skip == 0 {
		first.buf = frame.AppendLength(first.buf, size)
	} else {
		skip -= frame.MaxLength
		size -= skip
	}
	b := first
	for _, part := range parts {
		skipped := min(skip, len(part))
		part, skip = part[skipped:], skip-skipped
		for len(part) > 0 {
			if len(b.buf) == MaxFrame {
				b.next = newBlock(r, min(size, maxBlock))
				b = b.next
			}
			n := min(len(part), MaxFrame-len(b.buf))
			b.buf = append(b.buf, part[:n]...)
			part, size = part[n:], size-n
		}
	}
	return Packed{first}
}

// A queue holds a stream from its first unacknowledged block on.
// Always acked <= sent <= high <= end.
type queue struct {
	head, tail *block
	cursor     *block // holds the byte at sent; nil if sent == end

	acked    uint64
	sent     uint64 // where the next frame starts
	high     uint64 // the furthest that sent has been
	end      uint64
	overhead uint64 // of all blocks so far
}

func (q *queue) push(b *block) {
	b.start, b.overhead = q.end, q.overhead
	q.end = b.end()
	q.overhead += uint64(b.cost())
	if q.tail == nil {
		q.head = b
	} else {
		q.tail.next = b
	}
	q.tail = b
	if q.cursor == nil {
		q.cursor = b
	}
}

// write appends a small message, to the last block if that is still waiting to leave by the same
// route. Messages thus share a frame exactly when they come faster than frames go.
func (q *queue) write(r Route, size int, parts [][]byte) {
	need := frame.MaxLength + size
	b := q.tail
	if b == nil || b.reserved > 0 || b.start < q.high || len(b.buf)+need > MaxFrame || b.Route != r {
		b = newBlock(r, need)
		q.push(b)
	}
	b.grow(need)
	b.buf = frame.AppendLength(b.buf, size)
	for _, part := range parts {
		b.buf = append(b.buf, part...)
	}
	q.end = b.end()
}

// advance counts the next n bytes as sent. The cursor must hold them.
func (q *queue) advance(n int) {
	q.sent += uint64(n)
	q.high = max(q.high, q.sent)
	if q.sent == q.cursor.end() {
		q.cursor = q.cursor.next
	}
}

// data returns n bytes from a position in the stream.
func (b *block) data(at uint64, n int) []byte { return b.buf[frame.HeaderSize+at-b.start:][:n] }

// release drops what lies before ack, which is between acked and high.
func (q *queue) release(ack uint64) {
	q.acked = ack
	for q.head != nil && q.head.end() <= ack {
		b := q.head
		q.head = b.next
		b.free()
	}
	if q.head == nil {
		q.tail = nil
	}
	if q.sent <= ack {
		q.rewind()
	}
}

// rewind makes all that is unacknowledged unsent.
func (q *queue) rewind() { q.sent, q.cursor = q.acked, q.head }

// size returns what the queue holds, overhead included.
func (q *queue) size() uint64 {
	if q.head == nil {
		return 0
	}
	return q.end - q.acked + q.overhead - q.head.overhead
}
