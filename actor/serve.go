package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/codec"
)

// This file is the host's side of the protocol between nodes. The bus's goroutine only
// queues requests; they are decoded by the actors that they are for.

func (p *peer) serve(req request) {
	var c *actorCell
	if req.actor&shard.IDBit == 0 {
		c = p.node.exports.find(req.actor)
	} else if c = p.serveNamed(req); c == nil {
		return
	}
	switch {
	case req.kind > kindPing:
		p.respond(req.number, response{outcome: outcome{notRun, ErrNoPool}})
	case req.kind == kindPing:
		p.respond(req.number, response{})
	case c == nil && (req.kind == kindAsk || req.kind == kindOffer):
		p.respond(req.number, response{outcome: outcome{notRun, ErrStopped}, closed: true})
	case c == nil: // it has ended, and all the rest ask for no more
		p.respond(req.number, response{closed: true})
	case req.kind == kindStop:
		c.stop()
		p.respond(req.number, response{closed: true})
	case req.kind == kindAsk:
		p.serveAsk(c, req)
	case req.kind == kindWait:
		h := &hook{cell: c, when: actorEnded, call: func(reason error) {
			p.conclude(req.number, response{outcome: outcome{ran, reason}, closed: true})
		}}
		p.track(req.number, func(bool) { h.detach() })
		h.attach()
	case req.kind == kindAfter || req.kind == kindEvery:
		p.serveTimer(c, req)
	default:
		p.serveOffer(c, req)
	}
}

func (p *peer) serveTimer(c *actorCell, req request) {
	t := &timer{cell: c, message: encoded{req.method, req.body}, ended: func() { p.conclude(req.number, response{}) }}
	p.track(req.number, func(bool) { t.stop() })
	t.start(req.period, req.kind == kindEvery)
}

func (p *peer) serveOffer(c *actorCell, req request) {
	n := &notice{message: encoded{req.method, req.body}}
	if req.trace != "" {
		n.message = tracedMessage{encoded{req.method, req.body}, req.trace}
	}
	n.payload, n.unbounded = n, req.kind == kindNotice
	dropped, err := c.post(&n.mailboxEntry)
	c.reportLater(dropped)
	r := response{closed: errors.Is(err, ErrStopped)}
	if err != nil {
		r.outcome = outcome{notRun, err}
	}
	p.respond(req.number, r)
}

// track records how to cancel a request that takes a while. Like Lost it runs on the bus's
// goroutine, so a request is either cancelled by that or came over a link that had already ended.
func (p *peer) track(number uint64, cancel func(expired bool)) {
	p.mu.Lock()
	defer p.unlock()
	if !p.lost {
		p.serving[number] = cancel
	}
}

func (p *peer) untrack(number uint64) (cancel func(bool)) {
	p.mu.Lock()
	defer p.unlock()
	cancel = p.serving[number]
	delete(p.serving, number)
	return cancel
}

func (p *peer) cancelled(number uint64, expired bool) {
	if cancel := p.untrack(number); cancel != nil {
		cancel(expired)
	}
}

// conclude responds to a tracked request, unless it was cancelled.
func (p *peer) conclude(number uint64, r response) {
	if p.untrack(number) != nil {
		p.respond(number, r)
	}
}

func (p *peer) respond(number uint64, r response) {
	p.post(r.appendHeader(make([]byte, 0, headerRoom), number), r.body)
}

// A servedAsk is the actor's end of an ask over a link.
type servedAsk struct {
	call
	from    *peer
	number  uint64
	message encoded
	method  *method.Named      // once it has started
	expiry  context.CancelFunc // frees the deadline's timer, if there is one

	// Only in a named pool.
	sink   func(response) // takes the place of from
	format *format        // if the ask is from a plain NATS client
}

func newServedAsk(c *actorCell, req request) *servedAsk {
	a := &servedAsk{number: req.number, message: encoded{req.method, req.body}}
	a.payload, a.cell, a.asker = a, c, context.Background()
	if len(req.chain) > 0 {
		a.asker = context.WithValue(a.asker, chainKey{}, req.chain)
	}
	if req.trace != "" {
		a.asker = context.WithValue(a.asker, carrierKey{}, req.trace)
	}
	if req.period > 0 {
		a.asker, a.expiry = context.WithTimeout(a.asker, req.period)
	}
	return a
}

func (p *peer) serveAsk(c *actorCell, req request) {
	a := newServedAsk(c, req)
	a.from = p
	p.track(req.number, a.abandon)
	c.reportLater(a.submit())
}

// abandon ends the call for an asker that has left. If that was at its deadline, a running method
// is left to meet its own, a moment later, so that it sees the same error.
func (a *servedAsk) abandon(expired bool) {
	if expired && a.expiry != nil && a.started.Load() {
		context.AfterFunc(a.asker, func() { a.cancel(context.DeadlineExceeded) })
		return
	}
	a.cancel(context.Canceled)
}

// reserveStack grows a worker's stack in one step, while there is little on it to move. A worker is
// often a new goroutine, and decoding, reflection and the reply would each grow it in turn.
//
//go:noinline
func reserveStack() {
	var room [5 << 10]byte
	runtime.KeepAlive(&room)
}

func (a *servedAsk) invoke(ctx context.Context, inc *incarnation) {
	reserveStack()
	m, msg, err := a.decode(reflect.TypeOf(inc.value))
	if err != nil {
		if a.returned(err) {
			a.answer(reflect.Value{}, outcome{notRun, err})
		}
		return
	}
	a.method = m
	if reply, err := m.Call(&ctx, inc.value, msg); a.returned(err) {
		a.answer(reply, outcome{ran, err})
	}
}

func (a *servedAsk) decode(actor reflect.Type) (*method.Named, reflect.Value, error) {
	if a.format != nil {
		return a.format.read(actor, a.message)
	}
	return a.message.decode(actor)
}

func (a *servedAsk) encode(b []byte, reply reflect.Value) ([]byte, error) {
	limit := a.cell.node.bus.Config().MaxMessage
	if a.format == nil {
		return codec.AppendValue(b, reply, limit)
	}
	return a.format.append(b, reply, limit)
}

func (a *servedAsk) respond(reply any, o outcome) {
	var value reflect.Value
	if reply != nil && a.method.Reply != nil {
		if value = reflect.New(a.method.Reply).Elem(); reflect.TypeOf(reply).AssignableTo(value.Type()) {
			value.Set(reflect.ValueOf(reply))
		} else {
			value, o = reflect.Value{}, wrongReply(reply, value.Type().String())
		}
	}
	a.answer(value, o)
}

func (a *servedAsk) answer(reply reflect.Value, o outcome) {
	r := response{outcome: markIfLate(a.asker, o), closed: o.status == notRun && errors.Is(o.err, ErrStopped)}
	if a.expiry != nil {
		defer a.expiry()
	}
	if reply.IsValid() {
		buffer := buffers.Get().(*[]byte)
		defer recycle(buffer)
		var err error
		if *buffer, err = a.encode(*buffer, reply); err == nil {
			err = a.cell.node.bus.CheckSize(int64(len(*buffer)))
		}
		if r.body = *buffer; err != nil {
			r = response{outcome: outcome{unknown, fmt.Errorf("its reply cannot be sent: %w", err)}}
		}
	}
	if a.sink != nil {
		r.body = slices.Clone(r.body)
		a.sink(r)
		return
	}
	a.from.conclude(a.number, r)
}
