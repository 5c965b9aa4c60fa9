package actor

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// This file is a named pool's side of the protocol between nodes.

// A ticket names a request that is to be answered.
type ticket struct {
	peer   *peer
	number uint64
}

func (t ticket) answer(o outcome) { t.peer.respond(t.number, response{outcome: o}) }

// posted answers a tell with the mailbox's verdict.
func (t ticket) posted(err error) {
	t.peer.respond(t.number, response{outcome: refusalOf(err), closed: errors.Is(err, ErrStopped)})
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
	if found, ok := p.node.named.hosts.Load(req.actor); ok {
		found.(*host).serve(from, req)
		return nil
	}
	found, ok := p.node.named.cells.Load(req.actor)
	if !ok {
		from.answer(outcome{notRun, errMoved})
		return nil
	}
	c := found.(*actorCell)
	h := c.tenure.host
	switch req.kind {
	case kindAsk, kindJSON, kindMsgpack:
		h.serveAsk(from, c, req)
	case kindTogether:
		h.serveTogether(from, c, req)
	case kindOffer, kindNotice:
		h.serveTold(from, c, req)
	default:
		if err := c.refusal(); errors.Is(err, errMoved) {
			from.answer(outcome{notRun, err})
			return nil
		}
		return c
	}
	return nil
}

func (h *host) serve(from ticket, req request) {
	switch req.kind {
	case kindAttend:
		h.attend(from)
	case kindShed:
		go func() { from.answer(refusalOf(h.shed(req.body))) }()
	case kindParcels:
		from.answer(refusalOf(h.receiveParcels(req.body)))
	case kindPart:
		h.servePart(from, req)
	case kindRevoke:
		from.answer(refusalOf(h.revokePart(req.body)))
	default:
		from.answer(outcome{notRun, errors.New("that is not a request for a pool's host")})
	}
}

// attend keeps the request that starts a session, for dismiss to answer.
func (h *host) attend(from ticket) {
	h.state.Lock()
	defer h.state.Unlock()
	if h.attendees == nil {
		from.answer(outcome{notRun, errMoved})
		return
	}
	h.attendees[from] = struct{}{}
	from.peer.track(from.number, func(bool) {
		h.state.Lock()
		defer h.state.Unlock()
		delete(h.attendees, from)
	})
}

// dismiss ends all sessions. Without a cause, that says that every call which ran has been answered.
func (h *host) dismiss(cause error) {
	var o outcome
	if cause != nil { // only as text: it is not the caller that was evicted or has stopped
		o = outcome{lost, fmt.Errorf("%w: %v dropped its ranks: %s", natsbus.ErrNodeLost, h.node.bus.Self(), cause.Error())}
	}
	h.state.Lock()
	attendees := h.attendees
	h.attendees, h.withheld = nil, nil
	h.state.Unlock()
	for t := range attendees {
		if t.peer == h.node.loopback && cause != nil {
			t.peer.conclude(t.number, response{outcome: outcome{lost, fault.Also(o.err, cause)}})
		} else {
			t.peer.conclude(t.number, response{outcome: o})
		}
	}
}

// owe counts calls that the host must answer before it leaves.
func (h *host) owe(calls int) {
	h.state.Lock()
	defer h.state.Unlock()
	if h.owed += calls; h.owed == 0 {
		h.paid.raise()
	}
}

// reply answers a call: if it may have run, only under the lease.
func (h *host) reply(to ticket, r response) {
	if r.status != notRun {
		h.state.Lock()
		if !h.mayAct() {
			h.withheld = append(h.withheld, func() { h.reply(to, r) })
			h.state.Unlock()
			return
		}
		h.state.Unlock()
	}
	to.peer.conclude(to.number, r)
	h.owe(-1)
}

func (h *host) awaitReplies() error {
	for {
		h.state.Lock()
		owed := h.owed
		h.state.Unlock()
		if owed == 0 {
			return nil
		}
		if err := await(h.ctx, h.paid); err != nil {
			return err
		}
	}
}

func (h *host) serveAsk(from ticket, c *actorCell, req request) {
	h.owe(1)
	a := newServedAsk(c, req)
	a.format = formats[req.kind]
	a.sink = func(r response) { h.reply(from, r) }
	from.peer.track(from.number, a.abandon)
	c.reportLater(a.submit())
}

// A toldLetter is a told message that its sender keeps until it is answered. For a mailbox that
// blocks, that is when it starts, which holds the sender back.
type toldLetter struct {
	mailboxEntry
	message encoded
	from    ticket // zero once it is answered
}

func (h *host) serveTold(from ticket, c *actorCell, req request) {
	t := &toldLetter{message: encoded{req.method, req.body}}
	t.payload, t.unbounded = t, req.kind == kindNotice
	if c.whenFull == Block {
		t.from = from
		if _, err := c.post(&t.mailboxEntry); err != nil {
			from.posted(err)
		}
		return
	}
	h.owe(1) // were the host to leave before it answers, the sender would repeat a message that ran
	dropped, err := c.post(&t.mailboxEntry)
	if dropped == nil {
		from.posted(err)
		h.owe(-1)
		return
	}
	c.reportLater(func() { // the sender waits for the dead letter, which bounds the chores
		dropped()
		from.posted(err)
		h.owe(-1)
	})
}

func (t *toldLetter) deliver(inc *incarnation, _ int) {
	if from := t.from; from.peer != nil {
		t.from = ticket{}
		from.answer(outcome{})
	}
	t.message.deliver(inc)
}

func (t *toldLetter) abort(c *actorCell, _ int, err error) func() {
	if from := t.from; from.peer != nil {
		t.from = ticket{}
		if errors.Is(err, errMoved) && !from.peer.isLost() {
			return func() { from.answer(outcome{notRun, err}) }
		}
		from.answer(outcome{})
	}
	return func() { t.message.deadLetter(c, err) }
}

func (t *toldLetter) release() {}

func (p *peer) isLost() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lost
}
