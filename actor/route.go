package actor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/outbox"
	"github.com/troupe/troupe/natsbus"
)

// errMoved is how a host refuses a message for an epoch that is ending. Its sender tries the next.
var errMoved = fmt.Errorf("%w: its rank is moving to another host", ErrStopped)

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
	outbox outbox.Outbox[shipment]

	tells, bytes int           // told messages in the outbox
	room         chan struct{} // if not nil, closed when their senders should look again

	ended   error // the actor has stopped or failed
	endedID uint64
}

// A shipment is a request on a route.
type shipment struct {
	request
	deadline time.Time
	done     func(response) // nil for a tell, whose failure is a dead letter
	serial   uint64         // a tell's
	session  *session       // while it is flying
}

type entry = outbox.Entry[shipment]

// toldBytes bounds the told messages that a route holds, but for one of any size.
const toldBytes = 8 << 20

// open returns the rank's route, or why a call is to fail at once. The caller holds the lock.
func (a namedRank) open() (*route, error) {
	v := a.view
	if v.routes[a.rank] == nil {
		v.routes[a.rank] = &route{namedRank: a}
	}
	return v.routes[a.rank], v.obstacle(v.chart.Load())
}

func (a namedRank) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	r, e, err := a.ship(ctx, req, done)
	if err != nil {
		return nil, err
	}
	return func(expired bool) { r.abandon(e, expired) }, nil
}

func (a namedRank) ship(ctx context.Context, req request, done func(response)) (*route, *entry, error) {
	if err := a.view.node.bus.CheckSize(int64(len(req.body))); err != nil {
		return nil, nil, err
	}
	e := &entry{Message: shipment{request: req, done: done}}
	if req.kind == kindAsk || req.kind == kindTogether {
		e.Message.chain, e.Message.trace = chainOf(ctx), carrierOf(ctx)
		e.Message.deadline, _ = ctx.Deadline()
	}
	a.view.mu.Lock()
	defer a.view.mu.Unlock()
	r, _ := a.open() // pump answers if there is an obstacle
	r.outbox.Push(e)
	r.pump()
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
	case s.kind == kindAsk || s.kind == kindTogether || s.kind == kindOffer: // their callers may repeat them
		cause := context.Canceled
		if expired {
			cause = context.DeadlineExceeded
		}
		s.done(response{outcome: outcome{notRun, fmt.Errorf("%w: %w", errBetweenHosts, cause)}})
	}
	r.outbox.Remove(e)
	r.pump()
}

var errBetweenHosts = errors.New("the rank has no host that answers")

// tell holds a message for a rank that is between hosts, and does not wait for it: two ranks that
// tell each other as they empty their mailboxes would wait for ever.
func (a namedRank) tell(ctx context.Context, method string, body []byte) outcome {
	v := a.view
	if err := v.node.bus.CheckSize(int64(len(body))); err != nil {
		return outcome{notRun, err}
	}
	if v.chart.Load() == unknownChart {
		if err := v.refresh(ctx); err != nil {
			return outcome{notRun, err}
		}
	}
	req := request{kind: kindOffer, method: method, body: slices.Clone(body)}
	to := a.locate()
	if to.whenFull == Reject && !holdsUp(ctx, to.identity()) { // only the mailbox can say whether it is full
		return roundTrip(ctx, a, req).outcome
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	r, err := a.awaitRoom(ctx, to)
	if err != nil {
		return outcome{notRun, err}
	}
	r.tells, r.bytes = r.tells+1, r.bytes+len(body)
	r.outbox.Push(&entry{Message: shipment{request: req, serial: v.tells.add()}})
	r.pump()
	return outcome{}
}

// awaitRoom is called with the lock held, and lets go of it while it waits.
func (a namedRank) awaitRoom(ctx context.Context, to location) (*route, error) {
	share := to.size
	if to.whenFull == DropOldest {
		share = droppingShare
	}
	for {
		r, err := a.open()
		switch {
		case err != nil:
			return nil, err
		case r.ended != nil && r.endedID == to.id:
			return nil, r.ended
		case r.tells < share && r.bytes < toldBytes || holdsUp(ctx, to.identity()):
			return r, nil
		case ctx.Err() != nil:
			return nil, fullUntil(ctx)
		case r.room == nil:
			r.room = make(chan struct{})
		}
		room := r.room
		a.view.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		}
		a.view.mu.Lock()
	}
}

// pump sends what can be sent, or fails what never will be.
func (r *route) pump() {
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
	if !v.ready(span) {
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
	case moved && (answer.fate == notRun || e.Message.kind == kindWait):
		r.outbox.Refused(e)
	case moved && answer.fate == unknown: // its host dropped the rank in mid-call
		answer.fate = lost
		r.settle(e, answer)
	default:
		if answer.closed && answer.fate == notRun {
			r.ended, r.endedID = answer.err, e.Message.actor
		}
		r.settle(e, answer)
	}
	r.pump()
}

func (r *route) settle(e *entry, answer response) {
	r.outbox.Remove(e)
	m := &e.Message
	if m.done != nil {
		m.done(answer)
		return
	}
	if err := answer.err; err != nil {
		if answer.fate != notRun {
			err = fmt.Errorf("%w (%w)", err, ErrOutcomeUnknown)
		}
		r.view.node.chores.add(func() { r.locate().bury(m.method, m.body, err) })
	}
	r.tells, r.bytes = r.tells-1, r.bytes-len(m.body)
	r.view.tells.settle(m.serial)
	if r.room != nil {
		close(r.room)
		r.room = nil
	}
}

// A tally counts the told messages on a view's routes, for those who wait for the ones told so far.
type tally struct {
	last      uint64
	unsettled int
	barriers  []*barrier
}

type barrier struct {
	last      uint64
	unsettled int
	passed    chan struct{}
}

func (t *tally) add() (serial uint64) {
	t.last++
	t.unsettled++
	return t.last
}

func (t *tally) settle(serial uint64) {
	t.unsettled--
	for _, b := range t.barriers {
		if serial <= b.last {
			if b.unsettled--; b.unsettled == 0 {
				close(b.passed)
			}
		}
	}
}

// flush waits until no message that was told so far can be overtaken or needs sending again.
func (v *view) flush(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	b := &barrier{last: v.tells.last, unsettled: v.tells.unsettled}
	if b.unsettled == 0 {
		return nil
	}
	b.passed = make(chan struct{})
	v.tells.barriers = append(v.tells.barriers, b)
	v.mu.Unlock()
	err := await(ctx, b.passed)
	v.mu.Lock()
	v.tells.barriers = slices.DeleteFunc(v.tells.barriers, func(other *barrier) bool { return other == b })
	if err != nil {
		return fmt.Errorf("%d told messages are still on their way: %w", b.unsettled, err)
	}
	return nil
}
