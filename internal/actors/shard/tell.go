package shard

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/actors/flow"
)

// Confirm makes sure, before a Tell, that a pool which seems absent is.
func (to Route) Confirm(ctx context.Context) error { return to.client.follower.confirm(ctx) }

// Tell holds a message until a host has answered for it. It waits for credit, and with needVerdict until
// the mailbox has taken or refused the message, but for neither once the sender is excused.
func (to Route) Tell(ctx context.Context, req Request, limit flow.Limit, needVerdict bool) Response {
	e := &entry{Message: routedRequest{Request: req}}
	var verdict chan Response
	if needVerdict {
		verdict = make(chan Response, 1)
		e.Message.done = func(r Response) { verdict <- r }
	}
	c, t := to.client, to.client.Table()
	id := RankID(t.ID, to.rank, t.At(to.rank).Epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	var r *route
	err := flow.Borrow(ctx, &c.mu, limit, len(req.Body), func() (_ *flow.Credit, err error) {
		if r, err = to.open(); err == nil && r.endedID == id {
			err = r.ended
		}
		return &r.credit, err
	})
	if err != nil {
		return refusal(err)
	}
	e.Message.serial = c.tells.add()
	r.outbox.Push(e)
	if r.sendWaiting(); needVerdict {
		return r.awaitVerdict(ctx, e, verdict, limit.Excused)
	}
	return Response{}
}

// awaitVerdict waits for a mailbox to take or refuse a message. It lets go of the lock meanwhile.
func (r *route) awaitVerdict(ctx context.Context, e *entry, verdict chan Response, excused <-chan struct{}) Response {
	r.client.mu.Unlock()
	select {
	case answer := <-verdict:
		verdict <- answer
	case <-excused:
	case <-ctx.Done():
	}
	r.client.mu.Lock()
	if ctx.Err() != nil && e.Waiting() {
		r.settle(e, refusal(fmt.Errorf("%w: %w", errBetweenHosts, ctx.Err())))
	}
	switch {
	case len(verdict) > 0:
		return <-verdict
	case ctx.Err() != nil:
		return Response{Status: Unknown, Err: ctx.Err()}
	}
	e.Message.done = nil
	return Response{}
}

// A tellCounter counts the told messages on a client's routes, for those who wait for the ones told so far.
type tellCounter struct {
	last      uint64
	unsettled int
	barriers  []*barrier
}

type barrier struct {
	last      uint64
	unsettled int
	passed    chan struct{}
}

func (t *tellCounter) add() (serial uint64) {
	t.last++
	t.unsettled++
	return t.last
}

func (t *tellCounter) settle(serial uint64) {
	t.unsettled--
	for _, b := range t.barriers {
		if serial <= b.last {
			if b.unsettled--; b.unsettled == 0 {
				close(b.passed)
			}
		}
	}
}

// addBarrier returns nil if there is nothing to wait for.
func (t *tellCounter) addBarrier() *barrier {
	if t.unsettled == 0 {
		return nil
	}
	b := &barrier{t.last, t.unsettled, make(chan struct{})}
	t.barriers = append(t.barriers, b)
	return b
}

func (t *tellCounter) removeBarrier(b *barrier) {
	t.barriers = slices.DeleteFunc(t.barriers, func(other *barrier) bool { return other == b })
}
