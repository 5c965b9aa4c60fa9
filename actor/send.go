package actor

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/rt/park"
)

// This file is the caller's side of the protocol between nodes.

// rememberedClosed is how many of a peer's stopped actors a node refuses tells to by itself.
const rememberedClosed = 1024

// headerRoom fits most headers, which then stay on the stack.
const headerRoom = 96

func (l location) peer() *peer {
	if p := l.via.peers.recent.Load(); p != nil && p.link.Peer() == l.node && p.link.Err() == nil {
		return p
	}
	return l.via.peerOn(l.via.bus.Link(l.node))
}

type sentRequest struct {
	actor uint64
	done  func(response)
}

func (l location) begin(ctx context.Context, req request, done func(response)) (abandon func(expired bool), err error) {
	p := l.peer()
	p.mu.Lock()
	if p.lost {
		p.mu.Unlock()
		return nil, p.link.Err()
	}
	p.lastNumber++
	number := p.lastNumber
	p.asked[number] = sentRequest{l.id, done}
	p.unlock()

	req.number, req.actor = number, l.id
	if req.kind == kindAsk {
		req.chain = chainOf(ctx)
		req.trace = carrierOf(ctx)
		if deadline, ok := ctx.Deadline(); ok {
			req.period = max(time.Until(deadline), 1) // a duration, as clocks differ
		}
	}
	header := req.appendHeader(make([]byte, 0, headerRoom))
	if req.kind == kindAsk || req.kind == kindOffer {
		err = p.link.Send(ctx, inbox, header, req.body)
	} else if err = l.via.bus.CheckSize(int64(len(req.body))); err == nil {
		err = p.link.Post(inbox, header, req.body)
	}
	if err != nil {
		if _, ok := p.forget(number); ok {
			return nil, err
		} // otherwise the link was lost meanwhile, and done has heard of it
	}
	l.via.poller.sent(req.kind, p.link)
	return func(expired bool) { p.abandon(number, expired) }, nil
}

func (p *peer) forget(number uint64) (sentRequest, bool) {
	p.mu.Lock()
	defer p.unlock()
	sent, ok := p.asked[number]
	delete(p.asked, number)
	return sent, ok
}

func (p *peer) abandon(number uint64, expired bool) {
	if _, ok := p.forget(number); ok {
		p.post(wire.AppendBool(wire.AppendUint([]byte{byte(kindCancel)}, number), expired))
	}
}

func (p *peer) responded(number uint64, r response) {
	sent, ok := p.forget(number)
	if !ok {
		return
	}
	if r.closed {
		p.mu.Lock()
		p.noteClosed(sent.actor, stoppedBy(r.err))
		p.mu.Unlock()
	}
	sent.done(r)
}

// noteClosed is called with the lock held.
func (p *peer) noteClosed(actor uint64, err error) {
	if len(p.closed) == rememberedClosed {
		clear(p.closed)
	}
	p.closed[actor] = err
	if a := p.accounts[actor]; a != nil {
		a.WakeSenders()
	}
}

// An exchange is a request whose sender will wait for the response.
type exchange struct {
	ctx      context.Context
	via      *node // nil if the address has none
	response chan response
	arrived  *park.Signal // fires once that holds it
	abandon  func(expired bool)
}

func send(ctx context.Context, to address, req request) exchange {
	responses, arrived := make(chan response, 1), new(park.Signal)
	abandon, err := to.begin(ctx, req, func(r response) {
		responses <- r
		arrived.Fire()
	})
	if err != nil {
		responses <- response{outcome: outcome{notRun, err}}
	}
	return exchange{ctx, nodeOf(to), responses, arrived, abandon}
}

func (x exchange) await() response {
	if x.via != nil {
		defer x.via.poller.end(x.via.poller.begin(x.arrived))
	}
	select {
	case r := <-x.response:
		return r
	case <-x.ctx.Done():
	}
	if len(x.response) > 0 {
		return <-x.response
	}
	x.abandon(errors.Is(x.ctx.Err(), context.DeadlineExceeded))
	if len(x.response) > 0 { // a route knows if the request never left
		return <-x.response
	}
	return response{outcome: outcome{unknown, x.ctx.Err()}}
}

func roundTrip(ctx context.Context, to address, req request) response {
	return send(ctx, to, req).await()
}

// flush waits until what a ViaNATS system has sent to its own actors is in their mailboxes, so that
// something that does not go through NATS cannot overtake it.
func (n *node) flush(ctx context.Context) error {
	if !n.viaNATS {
		return nil
	}
	self := location{via: n, node: n.bus.Self()}
	p := self.peer()
	p.mu.Lock()
	idle := len(p.asked)+len(p.accounts) == 0
	p.mu.Unlock()
	if idle {
		return nil
	}
	if r := roundTrip(ctx, self, request{kind: kindPing}); r.status == unknown {
		return r.err
	}
	return nil // with the link lost, there is nothing left to overtake
}

// An account is the credit for one of a peer's actors, with what a dead letter needs if the link ends.
type account struct {
	flow.Credit
	to     location
	method string // the latest
}

// shareOf is how many tells a node may have unsettled. It is as large as the mailbox, so that a single
// sender finds that as roomy as a local one would.
func shareOf(to *location) int {
	const droppingShare = 4096 // of a mailbox that never blocks, and so settles tells as they arrive
	if to.whenFull == Block {
		return to.size
	}
	return droppingShare
}

func (l location) tell(ctx context.Context, method string, body []byte) outcome {
	trace := carrierOf(ctx)
	if l.whenFull == Reject { // only the mailbox can say whether it is full
		return roundTrip(ctx, l, request{kind: kindOffer, actor: l.id, method: method, trace: trace, body: body}).outcome
	}
	p := l.peer()
	err := p.borrow(ctx, &l, method)
	if err == nil {
		if err = p.link.Send(ctx, inbox, appendTell(make([]byte, 0, headerRoom), l.id, method, trace), body); err != nil {
			p.credited(l.id, 1, nil)
		}
	}
	return outcome{notRun, err}
}

// borrow takes the credit for one tell. The link keeps the message, and bounds its bytes.
func (p *peer) borrow(ctx context.Context, to *location, method string) error {
	p.mu.Lock()
	defer p.unlock()
	var a *account
	limit := flow.Limit{Share: shareOf(to), HoldsUp: func() bool { return holdsUp(ctx, to.identity()) }}
	err := flow.Borrow(ctx, &p.mu, limit, 0, func() (*flow.Credit, error) {
		if p.lost {
			return nil, p.link.Err()
		}
		if err := p.closed[to.id]; err != nil {
			return nil, err
		}
		if a = p.accounts[to.id]; a == nil {
			a = &account{to: *to}
			p.accounts[to.id] = a
		}
		return &a.Credit, nil
	})
	if err == nil {
		a.method = method
	} else if a != nil && a.Idle() && p.accounts[to.id] == a {
		delete(p.accounts, to.id)
	}
	return err
}

// credited settles tells. With a refusal they did not run, and nor will any that were sent later.
func (p *peer) credited(actor uint64, count int, refusal error) {
	p.mu.Lock()
	defer p.unlock()
	if refusal != nil {
		p.noteClosed(actor, refusal)
	}
	if a := p.accounts[actor]; a != nil {
		if a.Settle(count, 0); a.Idle() {
			delete(p.accounts, actor)
		}
	}
}
