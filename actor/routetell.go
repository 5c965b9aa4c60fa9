package actor

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// tell holds a message for a rank that is between hosts, and does not wait for it. A rank that is
// moving waits for nothing at all: two that told each other as they emptied their mailboxes would
// wait for ever.
func (a namedRank) tell(ctx context.Context, method string, body []byte) outcome {
	v := a.view
	if err := v.node.bus.CheckSize(int64(len(body))); err != nil {
		return outcome{notRun, err}
	}
	if c := v.chart.Load(); (c.staying == 0 || c.Size != v.size) && v.doubtful() {
		if err := v.refresh(ctx); err != nil {
			return outcome{notRun, err}
		}
	}
	e, to := &entry{Message: routedRequest{request: request{kind: kindOffer, method: method, body: slices.Clone(body)}}}, a.locate()
	var verdict chan response
	if to.whenFull == Reject { // only the mailbox can say whether it is full
		verdict = make(chan response, 1)
		e.Message.done = func(r response) { verdict <- r }
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	r, err := a.borrow(ctx, to, len(body))
	if err != nil {
		return outcome{notRun, err}
	}
	e.Message.serial = v.tells.add()
	r.outbox.Push(e)
	if r.sendWaiting(); verdict != nil {
		return r.awaitVerdict(ctx, e, verdict)
	}
	return outcome{}
}

// doubtful reports whether the pool may have come since the chart was read.
func (v *view) doubtful() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.use()
	return v.outdated && v.barred == nil
}

// borrow takes the credit for one tell. It is called with the lock held, and lets go of it while it waits.
func (a namedRank) borrow(ctx context.Context, to location, bytes int) (r *route, err error) {
	err = borrow(ctx, &a.view.mu, &to, bytes, vacating(ctx), func() (_ *credit, err error) {
		if r, err = a.open(); err == nil && r.endedID == to.id {
			err = r.ended
		}
		return &r.credit, err
	})
	return r, err
}

// awaitVerdict waits for a mailbox to take or refuse a message. It uses the lock as borrow does.
func (r *route) awaitVerdict(ctx context.Context, e *entry, verdict chan response) outcome {
	r.view.mu.Unlock()
	select {
	case answer := <-verdict:
		verdict <- answer
	case <-vacating(ctx):
	case <-ctx.Done():
	}
	r.view.mu.Lock()
	if ctx.Err() != nil && e.Waiting() {
		r.settle(e, response{outcome: outcome{notRun, fmt.Errorf("%w: %w", errBetweenHosts, ctx.Err())}})
	}
	switch {
	case len(verdict) > 0:
		return (<-verdict).outcome
	case ctx.Err() != nil:
		return outcome{unknown, ctx.Err()}
	}
	e.Message.done = nil
	return outcome{}
}

// A tellCounter counts the told messages on a view's routes, for those who wait for the ones told so far.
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
		return fmt.Errorf("%s still on the way: %w", fault.Count(b.unsettled, "told message"), err)
	}
	return nil
}
