package link

import (
	"sync"

	"github.com/troupe/troupe/internal/transport/frame"
)

// A Reservation is a large message's place in a link's stream, while its bytes are still the sender's.
// The sender writes them to the direct path from its own memory, and only then makes the copy that
// is kept for resending. So the copy is made while the peer reads, and leaves out what that has acknowledged.
//
// Until [Endpoint.Fill], nothing behind the unsent part of a Reservation can leave.
type Reservation struct {
	b   *block
	ask bool
}

// places holds blocks that have no buf.
var places = sync.Pool{New: func() any { return new(block) }}

// vacate gives up a block whose buf, if it had one, is another's now.
func (b *block) vacate() {
	*b = block{}
	places.Put(b)
}

// Reserve queues the place of a message of more than [Small] bytes, if l is direct and has sent all else.
// The place holds [frame.MaxLength] bytes of length, and then the message. With ask, the peer acknowledges its end at once.
func (e *Endpoint) Reserve(l *Link, r Route, size int, ask bool) (Reservation, bool) {
	if !l.direct || l.out.cursor != nil {
		return Reservation{}, false
	}
	e.expect(l)
	b := places.Get().(*block)
	b.Route, b.reserved = r, frame.MaxLength+size
	l.out.push(b)
	return Reservation{b, ask}, true
}

// NextReserved fills p with the header of a frame for the direct path. Its body is the n bytes at
// offset in the reserved place, and at most limit. If n is 0, there is no frame.
func (e *Endpoint) NextReserved(p *Outgoing, l *Link, r Reservation, limit int) (offset, n int) {
	p.Release()
	if !l.direct || l.out.cursor != r.b {
		return 0, 0
	}
	if n = min(l.allowed(), limit); n == 0 {
		return 0, 0
	}
	if r.ask && l.out.sent+uint64(n) == r.b.end() {
		l.flags |= frame.Ask
	}
	return int(e.emitDirect(p, l, n) - r.b.start), n
}

// InFlight reports whether all of the reserved place has been sent, and some of it is not acknowledged.
func (l *Link) InFlight(r Reservation) bool {
	return l.lost == 0 && l.out.acked < r.b.end() && r.b.end() <= l.out.sent
}

// Skippable returns how much of the reserved place needs no copy, as [PackFrom] wants it.
func (l *Link) Skippable(r Reservation) int {
	if l.out.acked < r.b.start+frame.MaxLength {
		return 0
	}
	return int(min(l.out.acked, r.b.end()) - r.b.start)
}

// Fill ends a Reservation with the copy of its message, less the first skipped bytes.
func (e *Endpoint) Fill(l *Link, r Reservation, p Packed, skipped int) {
	q, place := &l.out, r.b
	if l.lost != 0 || place.end() <= q.acked {
		for b := p.first; b != nil; {
			next := b.next
			b.free()
			b = next
		}
		if l.lost == 0 && place.sending == 0 { // it has left the queue
			place.vacate()
		}
		return
	}
	// The place becomes the first block of the copy, since the block before it points there.
	behind, last := place.next, place
	place.buf, place.next, place.reserved = p.first.buf, p.first.next, 0
	p.first.vacate()
	place.start += uint64(skipped)
	for ; last.next != nil; last = last.next {
		last.next.start, last.next.overhead = last.end(), place.overhead
	}
	last.next = behind
	if q.tail == place {
		q.tail = last
	}
	for q.cursor != nil && q.cursor.end() <= q.sent {
		q.cursor = q.cursor.next
	}
	q.release(q.acked)
	if q.cursor != nil {
		e.schedule(l)
	}
}
