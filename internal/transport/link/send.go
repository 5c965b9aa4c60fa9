package link

import (
	"math"

	"github.com/troupe/troupe/internal/transport/frame"
)

// maxNotices bounds the answers to strangers that pile up while the socket is stuck.
const maxNotices = 4096

type notice struct {
	to     Peer
	header frame.Header
}

// An Outgoing is a frame to send, and its address.
type Outgoing struct {
	To    Peer
	Route // zero unless Kind is Data
	Kind  frame.Kind
	Frame []byte // valid until Release or the next call of Next, whatever else is called

	scratch []byte
	block   *block // the one that Frame lies in, if any
}

// Release says that p has been sent, so that its memory can be reused. It counts as a call on the Endpoint.
func (p *Outgoing) Release() {
	if p.block != nil {
		p.block.sending, p.block = false, nil
	}
}

// Post queues parts, which are size bytes together and at most [Small], as one message on a live link.
func (e *Endpoint) Post(l *Link, r Route, size int, parts [][]byte) {
	e.expect(l)
	l.out.write(r, size, parts)
}

// PostPacked queues a message of any size on a live link.
func (e *Endpoint) PostPacked(l *Link, p Packed) {
	e.expect(l)
	for b := p.first; b != nil; b = b.next {
		l.out.push(b)
	}
}

// expect prepares for more data in l's queue.
func (e *Endpoint) expect(l *Link) {
	if l.out.head == nil {
		e.waiting++
		e.activate(l)
		l.progress()
		if !l.confirmed {
			e.probe(l)
		}
	}
	e.schedule(l)
}

// Flush asks for the acknowledgements that peers would otherwise hold back for a moment.
func (e *Endpoint) Flush() {
	for _, l := range e.active {
		if l.out.head != nil {
			e.probe(l)
		}
	}
}

// probe has the peer asked for an answer.
func (e *Endpoint) probe(l *Link) {
	l.flags |= frame.Ask
	e.answer(l)
}

// answer has a frame sent to the peer.
func (e *Endpoint) answer(l *Link) {
	l.due = true
	e.schedule(l)
}

func (e *Endpoint) schedule(l *Link) {
	if !l.ready {
		l.ready = true
		e.ready.push(l)
	}
}

func (e *Endpoint) notify(to Peer, h frame.Header) {
	if len(e.notices) < maxNotices {
		e.notices = append(e.notices, notice{to, h})
	}
}

// Ready reports whether Next may have a frame.
func (e *Endpoint) Ready() bool { return e.ready.len > 0 || len(e.notices) > 0 || e.echoDue }

// Next fills p with the next frame to send, and reports whether there was one.
// A Data frame has at most maxFrame bytes, which may change from call to call. Heartbeats go first
// and links take turns, so a long message delays nothing else by more than a frame.
func (e *Endpoint) Next(p *Outgoing, maxFrame int) bool {
	p.Release()
	if e.echoDue {
		e.echoDue = false
		e.fill(p, e.self, &frame.Header{Kind: frame.Echo})
		return true
	}
	if len(e.notices) > 0 {
		e.fill(p, e.notices[0].to, &e.notices[0].header)
		e.notices = e.notices[1:]
		return true
	}
	for e.ready.len > 0 {
		l := e.ready.pop()
		l.ready = false
		if l.lost != 0 {
			continue
		}
		if n := min(l.sendable(), maxFrame-frame.HeaderSize); n > 0 || l.due {
			e.emit(p, l, n)
			if l.out.cursor != nil {
				e.schedule(l)
			}
			return true
		}
	}
	return false
}

// sendable returns how many bytes the next frame may carry.
func (l *Link) sendable() int {
	q := &l.out
	if !l.confirmed || q.cursor == nil {
		return 0
	}
	rest := int64(q.cursor.end() - q.sent)
	room := int64(l.limit-q.sent) - int64(q.cursor.overhead-q.head.overhead)
	if room < min(rest, minWindow/2) {
		// Rather than send a sliver, wait. With nothing in flight there is always room for minWindow.
		return 0
	}
	return int(min(rest, room))
}

// emit fills p with a frame of l that carries n bytes.
func (e *Endpoint) emit(p *Outgoing, l *Link, n int) {
	e.grant(l)
	h := frame.Header{
		Kind: frame.Status, Flags: l.flags, Round: l.round, Missed: l.missed,
		From: l.local, To: l.remote,
		Seq: l.out.sent, Ack: l.received, Window: uint32(l.granted - l.received),
	}
	l.flags, l.due, l.reported, l.ackAge = 0, false, l.received, 0
	if n == 0 {
		e.fill(p, l.Peer, &h)
		return
	}

	// Asking four times a window keeps it open, and leaves light traffic to be acknowledged in passing.
	b := l.out.cursor
	l.unasked += uint64(n + b.cost())
	if l.unasked >= (l.limit-l.out.acked)/4 {
		h.Flags |= frame.Ask
		l.unasked = 0
	}
	body := l.out.take(n)
	h.Kind, h.Backlog = frame.Data, uint32(min(l.out.end-l.out.sent, math.MaxUint32))
	e.fill(p, l.Peer, &h)
	p.Route = b.Route
	if h.Seq == b.start {
		copy(b.buf, p.Frame)
		p.Frame, p.block, b.sending = b.buf[:frame.HeaderSize+n], b, true
	} else {
		p.scratch = append(p.scratch, body...)
		p.Frame = p.scratch
	}
}

func (e *Endpoint) fill(p *Outgoing, to Peer, h *frame.Header) {
	h.Node = e.self.ID
	p.scratch = frame.Append(p.scratch[:0], h, e.self.Name)
	p.To, p.Route, p.Kind, p.Frame = to, Route{}, h.Kind, p.scratch
}

// A linkQueue is a queue of links, threaded through them.
type linkQueue struct {
	head, tail *Link
	len        int
}

func (r *linkQueue) push(l *Link) {
	if r.len++; r.len == 1 {
		r.head = l
	} else {
		r.tail.next = l
	}
	r.tail = l
}

func (r *linkQueue) pop() *Link {
	l := r.head
	r.head, l.next = l.next, nil
	if r.len--; r.len == 0 {
		r.tail = nil
	}
	return l
}
