package actor

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/actors/shard"
)

// This file carries package shard's requests and responses in actors' packets.

// A poolRequest is a request that package shard may hold, and send more than once.
type poolRequest struct {
	request
	deadline time.Time
}

func (r *poolRequest) forShard() shard.Request {
	req := shard.Request{Kind: shardKind(r.kind), Header: r, Body: r.body}
	if r.key != nil {
		req.Account = r.key.key
	}
	return req
}

func shardKind(kind packetKind) shard.Kind {
	switch kind {
	case kindAsk, kindTogether:
		return shard.Ask
	case kindWait:
		return shard.Wait
	case kindStop:
		return shard.Stop
	case kindAttend:
		return shard.Attend
	case kindShed:
		return shard.Shed
	case kindStates:
		return shard.States
	}
	return shard.Other
}

// packetKinds are for the requests that package shard makes itself.
var packetKinds = [...]packetKind{shard.Attend: kindAttend, shard.Ping: kindPing, shard.Shed: kindShed, shard.States: kindStates}

func (r response) forShard() shard.Response {
	return shard.Response{Status: shard.Status(r.status), Err: r.err, Closed: r.closed, Body: r.body}
}

func responseOf(r shard.Response) response {
	return response{outcome{runStatus(r.Status), r.Err}, r.Closed, r.Body}
}

// A poolLink is a peer as a shard.Link.
type poolLink struct{ peer *peer }

func (l poolLink) Start(r shard.Request, done func(uint64, shard.Response)) uint64 {
	req := request{kind: packetKinds[r.Kind]}
	if held, ok := r.Header.(*poolRequest); ok {
		if req = held.request; !held.deadline.IsZero() {
			req.period = max(time.Until(held.deadline), 1)
		}
	}
	p := l.peer
	p.node.poller.sent(req.kind, p.link)
	p.mu.Lock()
	p.lastNumber++
	number := p.lastNumber
	if p.lost {
		p.mu.Unlock()
		go done(number, shard.Response{Status: shard.Lost, Err: fmt.Errorf("before the call was sent: %w", p.link.Err())})
		return number
	}
	p.asked[number] = sentRequest{r.To, func(r response) { done(number, r.forShard()) }}
	p.unlock()
	req.number, req.actor = number, r.To
	p.post(req.appendHeader(make([]byte, 0, headerRoom)), r.Body)
	return number
}

func (l poolLink) Abandon(number uint64, expired bool) { l.peer.abandon(number, expired) }

// A ticket names a request that is to be answered. It is a shard.Caller.
type ticket struct {
	peer   *peer
	number uint64
}

func (t ticket) answer(o outcome) { t.peer.respond(t.number, response{outcome: o}) }

func (t ticket) Respond(r shard.Response)  { t.peer.respond(t.number, responseOf(r)) }
func (t ticket) Track(cancel func(bool))   { t.peer.track(t.number, cancel) }
func (t ticket) Conclude(r shard.Response) { t.peer.conclude(t.number, responseOf(r)) }
func (t ticket) Local() bool               { return t.peer == t.peer.node.loopback }
