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
	body   []byte
}

// An Outgoing is a frame to send, and its address.
type Outgoing struct {
	To    Peer
	Route // zero unless Kind is Data
	Kind  frame.Kind
	Frame []byte // valid until Release or the next call of Next, whatever else is called
	Body  []byte // on a direct path, the rest of the frame; valid as long

	scratch []byte
	block   *block // the one that Frame lies in, if any
}

// Release says that p has been sent, so that its memory can be reused. It counts as a call on the Endpoint.
func (p *Outgoing) Release() {
	if p.block != nil {
		p.block.sending--
		p.block, p.Body = nil, nil
	}
}

func (p *Outgoing) hold(b *block) {
	p.block = b
	b.sending++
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
func (e *Endpoint) probe(l *Link) { e.answer(l, frame.Ask) }

// answer has a frame sent to the peer, by the link's present path.
func (e *Endpoint) answer(l *Link, flags frame.Flags) {
	l.flags |= flags
	l.due = true
	e.schedule(l)
}

func (e *Endpoint) schedule(l *Link) {
	if l.direct {
		e.listDirect(l)
	} else {
		e.scheduleRelay(l)
	}
}

func (e *Endpoint) scheduleRelay(l *Link) {
	if !l.ready {
		l.ready = true
		e.ready.push(l)
	}
}

func (e *Endpoint) notify(to Peer, h frame.Header) {
	if len(e.notices) < maxNotices {
		e.notices = append(e.notices, notice{to: to, header: h})
	}
}

// Ready reports whether Next may have a frame.
func (e *Endpoint) Ready() bool { return e.ready.len > 0 || len(e.notices) > 0 || e.echoDue }

// Next fills p with the next frame for the relay, and reports whether there was one.
// A Data frame has at most maxFrame bytes, which may change from call to call. Heartbeats go first
// and links take turns, so a long message delays nothing else by more than a frame.
func (e *Endpoint) Next(p *Outgoing, maxFrame int) bool {
	p.Release()
	if e.echoDue {
		e.echoDue = false
		e.fill(p, e.self, 0, &frame.Header{Kind: frame.Echo})
		return true
	}
	if len(e.notices) > 0 {
		n := &e.notices[0]
		e.fill(p, n.to, 0, &n.header)
		p.Frame = append(p.Frame, n.body...)
		e.notices = e.notices[1:]
		return true
	}
	for e.ready.len > 0 {
		l := e.ready.pop()
		l.ready = false
		if l.lost != 0 {
			continue
		}
		if l.direct {
			if e.emitBeside(p, l) {
				return true
			}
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
	if !l.confirmed || l.out.cursor == nil || l.out.cursor.reserved > 0 {
		return 0
	}
	return l.allowed()
}

// allowed returns how much of the cursor's block the peer's window takes.
func (l *Link) allowed() int {
	q := &l.out
	rest := int64(q.cursor.end() - q.sent)
	room := int64(l.limit-q.sent) - int64(q.cursor.overhead-q.head.overhead)
	if room < min(rest, minWindow/2) {
		// Rather than send a sliver, wait. With nothing in flight there is always room for minWindow.
		return 0
	}
	return int(min(rest, room))
}

// header returns the header of l's next frame, and counts the n bytes that it carries as sent.
func (e *Endpoint) header(l *Link, n int) frame.Header {
	h := e.status(l, l.flags)
	h.Seq = l.out.sent
	l.flags, l.due, l.reported, l.ackAge = 0, false, l.received, 0
	if n == 0 {
		return h
	}

	// Asking four times a window keeps it open, and leaves light traffic to be acknowledged in passing.
	l.unasked += uint64(n + l.out.cursor.cost())
	if l.unasked >= (l.limit-l.out.acked)/4 {
		h.Flags |= frame.Ask
		l.unasked = 0
	}
	l.out.advance(n)
	h.Kind, h.Backlog = frame.Data, uint32(min(l.out.end-l.out.sent, math.MaxUint32))
	return h
}

// status returns a header that says how much of the peer's stream has arrived, and nothing of l's own.
func (e *Endpoint) status(l *Link, flags frame.Flags) frame.Header {
	e.grant(l)
	return frame.Header{
		Kind: frame.Status, Flags: flags, Round: l.round, Missed: l.missed,
		From: l.local, To: l.remote, Ack: l.received, Window: uint32(l.granted - l.received),
	}
}

// emit fills p with a frame of l for the relay that carries n bytes.
func (e *Endpoint) emit(p *Outgoing, l *Link, n int) {
	b := l.out.cursor
	h := e.header(l, n)
	e.fill(p, l.Peer, l.version, &h)
	if n == 0 {
		return
	}
	p.Route = b.Route
	if h.Seq == b.start {
		copy(b.buf, p.Frame)
		p.Frame = b.buf[:frame.HeaderSize+n]
		p.hold(b)
	} else {
		p.scratch = append(p.scratch, b.data(h.Seq, n)...)
		p.Frame = p.scratch
	}
}

// fill makes p a frame without a body. The version is 0 if none was agreed.
func (e *Endpoint) fill(p *Outgoing, to Peer, version uint8, h *frame.Header) {
	h.Node = e.self.ID
	p.scratch = frame.Append(p.scratch[:0], h, e.self.Name)
	e.versions.Stamp(p.scratch, version)
	p.To, p.Route, p.Kind, p.Frame, p.Body = to, Route{}, h.Kind, p.scratch, nil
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
