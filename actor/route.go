package actor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/actors/outbox"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// errMoved is how a host refuses a message for an epoch that is ending. Its sender tries the next.
var errMoved = fault.Moved.Wrap(ErrStopped, "its rank is moving to another host")

// namedBit marks the IDs of named pools' hosts and ranks. Other actors' are counted from 1.
const namedBit = 1 << 63

// cellID lets a sender address a rank's actor of one epoch without asking for its ID.
func cellID(pool uint64, rank int, epoch uint64) uint64 {
	return scramble(scramble(pool+epoch)+uint64(rank)) | namedBit
}

// scramble is the finalizer of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// A namedRank is the address of a named pool's rank, wherever that is.
type namedRank struct {
	view *view
	rank int
}

func (a namedRank) locate() location {
	v, c := a.view, a.view.chart.Load()
	l := location{via: v.node, group: v.name, rank: a.rank, size: defaults.size}
	span := c.At(a.rank)
	if h, ok := c.Host(span.Owner); ok {
		l.node, l.id = natsbus.Node{Name: h.Node, ID: h.NodeID}, cellID(c.ID, a.rank, span.Epoch)
		l.size, l.whenFull = h.Mailbox, Overflow(h.Overflow)
	}
	return l
}

// A route is the way to one rank. The view's lock guards it.
type route struct {
	namedRank
	outbox outbox.Outbox[routedRequest]
	credit credit // for the told messages in the outbox

	ended   error // the actor has stopped or failed
	endedID uint64
}

// A routedRequest is a request on a route.
type routedRequest struct {
	request
	deadline time.Time
	done     func(response) // nil for a tell whose sender has gone on: its failure is a dead letter
	serial   uint64         // not 0 for a tell
	session  *session       // while it is flying
}

type entry = outbox.Entry[routedRequest]

// open returns the rank's route, or why a call is to fail at once. The caller holds the lock.
func (a namedRank) open() (*route, error) {
	v := a.view
	if v.use(); v.routes[a.rank] == nil {
		v.routes[a.rank] = &route{namedRank: a}
	}
	return v.routes[a.rank], v.obstacle(v.chart.Load())
}

func (a namedRank) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	r, e, err := a.enqueue(ctx, req, done)
	if err != nil {
		return nil, err
	}
	return func(expired bool) { r.abandon(e, expired) }, nil
}

func (a namedRank) enqueue(ctx context.Context, req request, done func(response)) (*route, *entry, error) {
	if err := a.view.node.bus.CheckSize(int64(len(req.body))); err != nil {
		return nil, nil, err
	}
	e := &entry{Message: routedRequest{request: req, done: done}}
	if req.kind == kindAsk || req.kind == kindTogether {
		e.Message.chain, e.Message.trace = chainOf(ctx), carrierOf(ctx)
		e.Message.deadline, _ = ctx.Deadline()
	}
	a.view.mu.Lock()
	defer a.view.mu.Unlock()
	r, _ := a.open() // sendWaiting answers if there is an obstacle
	r.outbox.Push(e)
	r.sendWaiting()
	return r, e, nil
}

func (r *route) abandon(e *entry, expired bool) {
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	switch s := &e.Message; {
	case e.Flying():
		s.session.cancel(s.number, expired)
	case !e.Waiting():
		return
	case s.kind == kindAsk || s.kind == kindTogether: // their callers may repeat them
		cause := context.Canceled
		if expired {
			cause = context.DeadlineExceeded
		}
		s.done(response{outcome: outcome{notRun, fmt.Errorf("%w: %w", errBetweenHosts, cause)}})
	}
	r.outbox.Remove(e)
	r.sendWaiting()
}

var errBetweenHosts = errors.New("the rank has no host that answers")

// sendWaiting sends what can be sent, or fails what never will be.
func (r *route) sendWaiting() {
	if r.outbox.Empty() {
		return
	}
	v, c := r.view, r.view.chart.Load()
	if err := v.obstacle(c); err != nil {
		for e := range r.outbox.Waiting {
			o := outcome{notRun, err}
			if kind := e.Message.kind; errors.Is(err, errNoHosts) && (kind == kindWait || kind == kindStop) {
				o = outcome{}
			}
			r.settle(e, response{outcome: o})
		}
		return
	}
	span := c.At(r.rank)
	if !v.ready(span) || c.Size != v.size { // the latter only while the chart is outdated
		return
	}
	s := v.session(c, span.Owner)
	if s == nil {
		return
	}
	for e := r.outbox.Next(span.Epoch); e != nil; e = r.outbox.Next(span.Epoch) {
		m := &e.Message
		if m.actor = cellID(c.ID, r.rank, span.Epoch); !m.deadline.IsZero() {
			m.period = max(time.Until(m.deadline), 1)
		}
		m.session, m.number = s, s.send(m.request, func(answer response) { r.answered(e, answer) })
	}
}

func (r *route) answered(e *entry, answer response) {
	moved := errors.Is(answer.err, errMoved)
	switch {
	case moved && (answer.status == notRun || e.Message.kind == kindWait):
		r.outbox.Refused(e)
	case moved && answer.status == unknown: // its host dropped the rank in mid-call
		answer.status = lost
		r.settle(e, answer)
	default:
		if answer.closed && answer.status == notRun {
			r.ended, r.endedID = answer.err, e.Message.actor
		}
		r.settle(e, answer)
	}
	r.sendWaiting()
}

func (r *route) settle(e *entry, answer response) {
	r.outbox.Remove(e)
	m := &e.Message
	if m.done != nil {
		m.done(answer)
	} else if err := answer.err; err != nil {
		if answer.status != notRun {
			err = fmt.Errorf("%w (%w)", err, ErrOutcomeUnknown)
		}
		r.view.node.tasks.add(func() { r.locate().deadLetter(m.method, m.body, err) })
	}
	if m.serial == 0 {
		return
	}
	r.credit.settle(1, len(m.body))
	r.view.tells.settle(m.serial)
}
