package link

import (
	"time"

	"github.com/troupe/troupe/internal/transport/frame"
)

// maxDirectSilence bounds the wait for an answer on a direct path, however long DeadAfter is.
const maxDirectSilence = 2 * time.Second

// directState is what a link knows of its direct path.
type directState struct {
	direct bool // this side's stream goes by it
	listed bool // in Endpoint.direct

	awaiting   bool // it has carried something that wants an answer, and brought nothing since
	answered   bool // it has brought a frame since the last beat
	unanswered time.Duration

	// A frame that must go by the relay all the same.
	besideDue   bool
	besideFlags frame.Flags
}

// Direct reports whether the link sends by a direct path.
func (l *Link) Direct() bool { return l.direct }

// Confirmed reports whether the link's handshake is over.
func (l *Link) Confirmed() bool { return l.confirmed }

// Switch moves a confirmed link to a direct path, or back to the relay. What is unacknowledged is sent
// again, since the old path may never deliver it. The two sides need not switch together.
func (e *Endpoint) Switch(l *Link, direct bool) {
	if l.lost != 0 {
		return
	}
	flags := l.besideFlags
	l.directState = directState{direct: direct, listed: l.listed, answered: true}
	l.out.rewind()
	l.round++
	l.unasked = 0
	e.answer(l, flags|frame.Ask)
}

// Offer has the relay carry body, at most once, to the peer's side of a confirmed link. It overtakes the stream.
func (e *Endpoint) Offer(l *Link, body []byte) {
	if l.lost == 0 && l.confirmed && len(e.notices) < maxNotices {
		e.notices = append(e.notices, notice{l.Peer, frame.Header{Kind: frame.Offer, From: l.local, To: l.remote}, body})
	}
}

func (e *Endpoint) listDirect(l *Link) {
	if !l.listed {
		l.listed = true
		e.direct = append(e.direct, l)
	}
}

// TakeDirect returns a link that may have a frame for its direct path, or that has left that path for
// its silence. It returns nil if there is none.
func (e *Endpoint) TakeDirect() *Link {
	last := len(e.direct) - 1
	if last < 0 {
		return nil
	}
	l := e.direct[last]
	e.direct[last], e.direct = nil, e.direct[:last]
	l.listed = false
	return l
}

// HasDirect reports whether [Endpoint.NextDirect] has a frame.
func (l *Link) HasDirect() bool { return l.direct && l.lost == 0 && (l.due || l.sendable() > 0) }

// NextDirect fills p with l's next frame for its direct path, and reports whether there was one.
func (e *Endpoint) NextDirect(p *Outgoing, l *Link) bool {
	p.Release()
	if !l.HasDirect() {
		return false
	}
	b, n := l.out.cursor, l.sendable()
	if at := e.emitDirect(p, l, n); n > 0 {
		p.Body = b.data(at, n)
		p.hold(b)
	}
	return true
}

// emitDirect fills p with the header of a frame that carries n bytes, and returns their position.
func (e *Endpoint) emitDirect(p *Outgoing, l *Link, n int) uint64 {
	b := l.out.cursor
	h := e.header(l, n)
	e.fill(p, l.Peer, l.version, &h)
	if n > 0 {
		p.Route = b.Route
	}
	l.awaiting = l.awaiting || n > 0 || h.Flags&frame.Ask != 0
	return h.Seq
}

// ReceiveDirect takes a frame from l's direct path, and returns the bytes by which it extends l's stream.
func (e *Endpoint) ReceiveDirect(l *Link, f *frame.Frame) []byte {
	if l.lost != 0 || !l.owns(f) || f.Kind != frame.Data && f.Kind != frame.Status {
		return nil
	}
	l.awaiting, l.answered = false, true
	// The peer is now in use until the relay has heard it: one that is cut off must not seem alive.
	l.checking = true
	e.activate(l)
	e.acknowledged(l, f)
	return e.accept(l, f, e.answer)
}

// answerByRelay has a frame sent by the relay, whichever path the link is on.
func (e *Endpoint) answerByRelay(l *Link, flags frame.Flags) {
	if !l.direct {
		e.answer(l, flags)
		return
	}
	l.besideFlags |= flags
	l.besideDue = true
	e.scheduleRelay(l)
}

// emitBeside fills p with the frame that a direct link owes the relay, if any. The frame does not say
// how far the stream has got: it may overtake the stream, and the peer would report a gap.
func (e *Endpoint) emitBeside(p *Outgoing, l *Link) bool {
	if !l.besideDue {
		return false
	}
	h := e.status(l, l.besideFlags)
	l.besideDue, l.besideFlags = false, 0
	e.fill(p, l.Peer, l.version, &h)
	return true
}

// beatDirect is the part of a heartbeat that is for a direct link.
func (e *Endpoint) beatDirect(l *Link, charge time.Duration, quiet, stuck bool) {
	silent := l.awaiting && !l.answered
	l.answered = false
	l.unanswered = extend(l.unanswered, charge, silent || stuck)
	if l.unanswered >= min(e.deadAfter/4, maxDirectSilence) {
		e.Switch(l, false)
		e.listDirect(l)
		return
	}
	if quiet {
		e.answerByRelay(l, frame.Ask)
	}
	if silent || stuck {
		e.probe(l)
	}
}
