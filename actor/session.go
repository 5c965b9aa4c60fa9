package actor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// A session is the way to one host of a named pool. The view's lock guards it, and is held while
// its callbacks run.
//
// It starts with a request that the host answers only as it leaves, after all that it has taken on.
// So what is unanswered by then did not run, even if it was sent as the host was shutting down.
type session struct {
	view     *view
	host     uint64
	node     natsbus.Node
	peer     *peer
	open     bool // the host has that first request
	calls    map[uint64]func(response)
	unlisted time.Duration // for which the host has been out of the table
}

// session returns the open session with a host, or else nil, and starts one if the host is alive.
func (v *view) session(c *chart, host uint64) *session {
	if s := v.sessions[host]; s != nil {
		if s.open {
			return s
		}
		return nil
	}
	h, listed := c.Host(host)
	if !listed || !v.alive(host) {
		return nil
	}
	s := &session{view: v, host: host, node: natsbus.Node{Name: h.Node, ID: h.NodeID}, calls: map[uint64]func(response){}}
	s.peer = v.node.peerAt(s.node)
	v.sessions[host] = s
	s.send(request{kind: kindAttend, actor: host}, func(r response) {
		if r.err == nil {
			r.outcome = outcome{notRun, errMoved}
		}
		s.end(r.outcome)
		v.react()
	})
	s.send(request{kind: kindPing}, func(r response) {
		if s.open = r.err == nil; s.open {
			v.react()
		}
	})
	return nil
}

// send does not block. Unless the request is cancelled, done is called once, later.
func (s *session) send(req request, done func(response)) (number uint64) {
	number = s.peer.start(req, s.responded)
	s.calls[number] = done
	return number
}

func (s *session) responded(number uint64, r response) {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	if r.status == lost { // the link has ended: send nothing more on it
		s.end(r.outcome)
		s.view.react()
	} else if done := s.calls[number]; done != nil {
		delete(s.calls, number)
		done(r)
	}
}

func (s *session) cancel(number uint64, expired bool) {
	delete(s.calls, number)
	s.peer.abandon(number, expired)
}

// end answers all that is outstanding. The host then counts as silent until it is heard again.
func (s *session) end(o outcome) {
	v := s.view
	if v.sessions[s.host] != s {
		return
	}
	delete(v.sessions, s.host)
	v.sighting(s.host).alive = false
	v.stale.raise()
	for number, done := range s.calls {
		s.cancel(number, false)
		done(response{outcome: o})
	}
}

var errHostGone = errors.New("the host has left the pool")

// request makes a round trip to a host.
func (v *view) request(ctx context.Context, host uint64, req request) response {
	req.actor = host
	responses := make(chan response, 1)
	var s *session
	var number uint64
	err := v.until(ctx, func(c *chart) bool {
		if s = v.session(c, host); s != nil {
			number = s.send(req, func(r response) { responses <- r })
			return true
		}
		_, listed := c.Host(host)
		return !listed
	})
	if err == nil && s == nil {
		err = errHostGone
	}
	if err != nil {
		return response{outcome: outcome{notRun, err}}
	}
	return exchange{ctx, responses, func(expired bool) {
		v.mu.Lock()
		defer v.mu.Unlock()
		s.cancel(number, expired)
	}}.await()
}

// peerAt returns the peer that is a node, which may be this one.
func (n *node) peerAt(to natsbus.Node) *peer {
	if to == n.bus.Self() && !n.viaNATS {
		return n.loopback
	}
	return n.peerOn(n.bus.Link(to))
}

// start sends a request without blocking. done is called on another goroutine, unless it is abandoned.
func (p *peer) start(req request, done func(number uint64, r response)) uint64 {
	p.mu.Lock()
	p.lastNumber++
	number := p.lastNumber
	if p.lost {
		p.mu.Unlock()
		go done(number, response{outcome: outcome{lost, fmt.Errorf("before the call was sent: %w", p.link.Err())}})
		return number
	}
	p.asked[number] = sentRequest{req.actor, func(r response) { done(number, r) }}
	p.unlock()
	req.number = number
	p.post(req.appendHeader(make([]byte, 0, headerRoom)), req.body)
	return number
}

func (p *peer) abandon(number uint64, expired bool) {
	if _, ok := p.forget(number); ok {
		p.post(wire.AppendBool(wire.AppendUint([]byte{byte(kindCancel)}, number), expired))
	}
}
