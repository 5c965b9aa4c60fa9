package actor

import (
	"errors"

	"github.com/troupe/troupe/internal/actors/shard"
)

// This file is a named pool's side of the protocol between nodes.

// verdictOf is the response to a tell that a mailbox took, or refused with err.
func verdictOf(err error) shard.Response {
	return response{outcome: refusalOf(err), closed: errors.Is(err, ErrStopped)}.forShard()
}

func refusalOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	return outcome{notRun, err}
}

// serveNamed takes a request for a host or a rank, unless it is served as for any actor: then it
// returns the actor.
func (p *peer) serveNamed(req request) *actorCell {
	from := ticket{p, req.number}
	if found, ok := p.node.named.members.Load(req.actor); ok {
		found.(*poolMember).serve(from, req)
		return nil
	}
	found, ok := p.node.named.cells.Load(req.actor)
	if !ok {
		from.answer(outcome{notRun, errMoved})
		return nil
	}
	c := found.(*actorCell)
	m := c.assignment.member
	switch req.kind {
	case kindAsk:
		m.serveAsk(from, c, req)
	case kindJSON, kindMsgpack:
		m.servePublic(from, c, req)
	case kindTogether:
		m.serveTogether(from, c, req)
	case kindOffer, kindNotice:
		m.serveTold(from, c, req)
	default:
		if err := c.refusal(); errors.Is(err, errMoved) {
			from.answer(outcome{notRun, err})
			return nil
		}
		return c
	}
	return nil
}

func (m *poolMember) serve(from ticket, req request) {
	switch req.kind {
	case kindPart:
		m.servePart(from, req)
	case kindRevoke:
		from.answer(refusalOf(m.revokePart(req.body)))
	default:
		m.Serve(from, shardKind(req.kind), req.body)
	}
}

func (m *poolMember) serveAsk(from ticket, c *actorCell, req request) {
	m.Accept()
	a := newServedAsk(c, req)
	a.sink = func(r response) { m.Reply(from, r.forShard()) }
	from.Track(a.abandon)
	c.reportLater(a.submit())
}

// A toldMessage is a told message that its sender keeps until it is answered. For a mailbox that
// blocks, that is when it starts, which holds the sender back.
type toldMessage struct {
	mailboxEntry
	message encoded
	trace   *string // nil unless it is traced
	from    ticket  // zero once it is answered
}

func newToldMessage(req request) *toldMessage {
	t := &toldMessage{message: encoded{req.method, req.body}}
	if req.trace != "" {
		t.trace = new(req.trace)
	}
	t.payload, t.unbounded = t, req.kind == kindNotice
	return t
}

func (m *poolMember) serveTold(from ticket, c *actorCell, req request) {
	t := newToldMessage(req)
	if c.whenFull == Block || c.assignment.phase.Load() != staying { // the rank may go back unstarted
		t.from = from
		if _, err := c.post(&t.mailboxEntry); err != nil {
			from.Respond(verdictOf(err))
		}
		return
	}
	m.Offer(from, func(verdict func(shard.Response)) {
		dropped, err := c.post(&t.mailboxEntry)
		if dropped == nil {
			verdict(verdictOf(err))
			return
		}
		c.reportLater(func() { // the sender waits for the dead letter, which bounds the tasks
			dropped()
			verdict(verdictOf(err))
		})
	})
}

func (t *toldMessage) deliver(inc *incarnation, _ int) {
	if from := t.from; from.peer != nil {
		t.from = ticket{}
		from.answer(outcome{})
	}
	if t.trace != nil {
		tracedMessage{t.message, *t.trace}.deliver(inc)
	} else {
		t.message.deliver(inc)
	}
}

func (t *toldMessage) abort(c *actorCell, _ int, err error) func() {
	if from := t.from; from.peer != nil {
		t.from = ticket{}
		if errors.Is(err, errMoved) && !from.peer.isLost() {
			return func() { from.answer(outcome{notRun, err}) }
		}
		from.answer(outcome{})
	}
	return func() { t.message.deadLetter(c, err) }
}

func (t *toldMessage) release() {}

func (p *peer) isLost() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lost
}
