package link

import "github.com/troupe/troupe/internal/transport/frame"

// Receive takes a frame from the relay. If the frame bears on a live link it returns that link, and
// the bytes by which it extends the link's stream. Links that the frame ends come first: the caller
// reports those of [Endpoint.TakeLost] before it delivers the bytes.
func (e *Endpoint) Receive(f *frame.Frame) (*Link, []byte) {
	version, ok := e.versions.Agree(f)
	if !ok || f.Kind == frame.Refuse {
		e.refuse(f)
		return nil, nil
	}
	l := e.links[f.Node]
	switch f.Kind {
	case frame.Data, frame.Status:
		if l = e.match(l, f); l != nil {
			l.heard, l.recent, l.checking, l.version = true, true, false, version
			e.acknowledged(l, f)
			return l, e.accept(l, f, e.answerByRelay)
		}
	case frame.Offer:
		if l != nil && l.owns(f) {
			return l, nil
		}
	case frame.Echo:
		e.echoed = e.echoed || f.Node == e.self.ID
	case frame.Bye:
		if l != nil {
			e.Lose(l, Left)
		}
	case frame.Reset:
		if l != nil && (f.To == l.local && f.From >= l.remote || f.To == 0 && f.From == l.remote) {
			e.Lose(l, Dropped)
		}
	default:
	}
	return nil, nil
}

// owns reports whether f belongs to l, whose handshake is over.
func (l *Link) owns(f *frame.Frame) bool {
	return l.confirmed && f.Node == l.Peer.ID && f.From == l.remote && f.To == l.local
}

// refuse handles a frame from a node with no version in common. Both nodes lose a link, so both can say why.
func (e *Endpoint) refuse(f *frame.Frame) {
	if f.Kind == frame.Data || f.Node == e.self.ID {
		return
	}
	peer := Peer{f.Name, f.Node}
	if f.Kind != frame.Refuse {
		e.notify(peer, frame.Header{Kind: frame.Refuse})
	}
	e.Lose(e.Link(peer), Incompatible)
}

// match is the handshake. Given l, the live link to the sender of f if there is one, it returns the
// link that f belongs to, if any.
func (e *Endpoint) match(l *Link, f *frame.Frame) *Link {
	if f.From == 0 || f.To == 0 && (f.Kind == frame.Data || f.Node == e.self.ID) {
		return nil
	}
	if l != nil && f.From < l.remote {
		return nil
	}
	if l != nil && l.confirmed && f.From > l.remote {
		e.Lose(l, Dropped)
		l = nil
	}
	if f.To != 0 && (l == nil || f.To != l.local) {
		// Data has no name to answer to, but its sender will probe.
		if f.Kind == frame.Status {
			e.notify(Peer{f.Name, f.Node}, frame.Header{Kind: frame.Reset, From: f.To, To: f.From})
		}
		return nil
	}
	if l == nil {
		l = e.Link(Peer{f.Name, f.Node})
	}
	l.remote = f.From
	switch {
	case l.confirmed:
	case f.To == 0:
		e.probe(l)
	default:
		l.confirmed = true
		l.progress()
	}
	return l
}

// acknowledged applies what f says of l's own stream.
func (e *Endpoint) acknowledged(l *Link, f *frame.Frame) {
	q := &l.out
	if f.To == 0 || f.Ack > q.high {
		return
	}
	if f.Ack > q.acked {
		q.release(f.Ack)
		l.progress()
		if q.head == nil {
			e.waiting--
		}
	}
	l.limit = max(l.limit, f.Ack+uint64(max(f.Window, minWindow)))
	if f.Flags&frame.Gap != 0 && f.Missed == l.round && q.sent > q.acked {
		q.rewind()
		l.round++
		e.resends++
	}
	if q.sent == q.acked {
		l.unasked = 0
	}
	if q.cursor != nil {
		e.schedule(l)
	}
}

// accept applies what f says of the peer's stream, and returns the part of its body that is new.
// The answer goes by the path that f came by.
func (e *Endpoint) accept(l *Link, f *frame.Frame, answer func(*Link, frame.Flags)) []byte {
	asked := f.Flags&frame.Ask != 0
	if asked {
		answer(l, 0)
	}
	if f.Seq > l.received {
		// The rest of a round that broke off is reported once, unless the sender asks.
		if asked || !l.inGap || l.missed != f.Round {
			l.missed, l.inGap = f.Round, true
			answer(l, frame.Gap)
		}
		return nil
	}
	end := f.Seq + uint64(len(f.Body))
	if f.Kind != frame.Data || end <= l.received || end > l.granted {
		return nil
	}
	fresh := f.Body[l.received-f.Seq:]
	l.inGap = false
	e.account(l, end, l.granted, uint64(f.Backlog))
	e.activate(l)
	return fresh
}
