package shard

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/actors/outbox"
)

// A Route is the way to one rank, wherever that is. What is sent on it arrives in order.
type Route struct {
	client *Client
	rank   int
}

// open returns the route's state, and why a call is to fail at once, if it is. The caller holds the lock.
func (to Route) open() (*route, error) {
	c := to.client
	if c.follower.use(); c.routes[to.rank] == nil {
		c.routes[to.rank] = &route{Route: to}
	}
	return c.routes[to.rank], c.obstacle(c.Table())
}

// Send does not block. It calls done with the response, under the client's lock.
func (to Route) Send(req Request, done func(Response)) Call {
	e := &entry{Message: routedRequest{Request: req, done: done}}
	to.client.mu.Lock()
	defer to.client.mu.Unlock()
	r, _ := to.open() // sendWaiting answers if there is an obstacle
	e.Message.reads = to.client.follower.readsBegun
	r.outbox.Push(e)
	r.sendWaiting()
	return Call{r, e}
}

// A Call is a request that was sent on a route.
type Call struct {
	route *route
	entry *entry
}

// Abandon gives the request up, at its deadline or before.
func (c Call) Abandon(expired bool) {
	r, e := c.route, c.entry
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	switch m := &e.Message; {
	case e.Flying():
		m.session.cancel(m.number, expired)
	case !e.Waiting():
		return
	case m.Kind == Ask: // its caller may repeat it
		cause := context.Canceled
		if expired {
			cause = context.DeadlineExceeded
		}
		m.done(refusal(fmt.Errorf("%w: %w", errBetweenHosts, cause)))
	}
	r.outbox.Remove(e)
	r.sendWaiting()
}

// Recall fails the request unless it is with a host.
func (c Call) Recall() {
	c.route.client.mu.Lock()
	defer c.route.client.mu.Unlock()
	if c.entry.Waiting() {
		c.route.settle(c.entry, refusal(errBetweenHosts))
	}
}

// A route is the state of a Route that is in use. The client's lock guards it.
type route struct {
	Route
	outbox outbox.Outbox[routedRequest]
	credit flow.Credit // for the told messages in the outbox

	accounts map[string]*flow.Credit // those that are not idle

	ended   error // the actor has stopped or failed
	endedID uint64
}

// A routedRequest is a request on a route.
type routedRequest struct {
	Request
	done   func(Response) // nil for a tell whose sender has gone on: its failure is a dead letter
	serial uint64         // not 0 for a tell
	reads  uint64         // the follower's readsBegun when it was sent; 0 for a tell, which [Route.Confirm] precedes

	// While it is flying.
	session *session
	number  uint64
}

type entry = outbox.Entry[routedRequest]

// sendWaiting sends what can be sent, or fails what never will be.
func (r *route) sendWaiting() {
	if r.outbox.Empty() {
		return
	}
	c, t := r.client, r.client.Table()
	if err := c.obstacle(t); err != nil {
		doubtful := errors.Is(err, ErrNoPool) && c.absent(t)
		for e := range r.outbox.Waiting {
			switch m := &e.Message; {
			case doubtful && m.reads >= c.follower.readsOver:
				c.follower.stale.Raise()
			case errors.Is(err, errNoHosts) && (m.Kind == Wait || m.Kind == Stop):
				r.settle(e, Response{})
			default:
				r.settle(e, refusal(err))
			}
		}
		return
	}
	span := t.At(r.rank)
	if !c.hosts.ready(span) || t.Size != c.cfg.Size { // the latter only while the snapshot is outdated
		return
	}
	s := c.sessions.with(t, span.Owner)
	if s == nil {
		return
	}
	for e := r.outbox.Next(span.Epoch); e != nil; e = r.outbox.Next(span.Epoch) {
		m := &e.Message
		m.To = RankID(t.ID, r.rank, span.Epoch)
		m.session, m.number = s, s.send(m.Request, func(answer Response) { r.answered(e, answer) })
	}
}

func (r *route) answered(e *entry, answer Response) {
	moved := errors.Is(answer.Err, ErrMoved)
	switch {
	case moved && (answer.Status == NotRun || e.Message.Kind == Wait):
		r.outbox.Refused(e)
	case moved && answer.Status == Unknown: // its host dropped the rank in mid-call
		answer.Status = Lost
		r.settle(e, answer)
	default:
		if answer.Closed && answer.Status == NotRun {
			r.ended, r.endedID = answer.Err, e.Message.To
		}
		r.settle(e, answer)
	}
	r.sendWaiting()
}

func (r *route) settle(e *entry, answer Response) {
	r.outbox.Remove(e)
	m := &e.Message
	if m.done != nil {
		m.done(answer)
	} else if answer.Err != nil {
		r.client.cfg.DeadLetter(r.rank, m.Request, answer)
	}
	if m.serial == 0 {
		return
	}
	r.credit.Settle(1, m.held())
	r.settleAccount(m.Account, 1, len(m.Body))
	r.client.tells.settle(m.serial)
}
