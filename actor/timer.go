package actor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// After tells an actor msg once d has passed. Calling stop cancels that, even if the message is
// already in the mailbox, and so does the actor's stop or restart. Whatever goes wrong, a func that
// is not a method included, makes a [DeadLetter].
func After[A, M any](d time.Duration, to Ref[A], method func(A, context.Context, M) error, msg M) (stop func()) {
	return schedule(d, false, to.address(), method, msg)
}

// Every is [After] again and again; d must be positive. Like a [time.Ticker] it skips ticks for an
// actor that falls behind, so that at most one waits in the mailbox.
func Every[A, M any](d time.Duration, to Ref[A], method func(A, context.Context, M) error, msg M) (stop func()) {
	return schedule(d, true, to.address(), method, msg)
}

// schedule runs the timer on the actor's node, which is where its restarts are known.
func schedule[A, M any](d time.Duration, repeat bool, to address, f func(A, context.Context, M) error, msg M) (stop func()) {
	m, err := method.OfDo(f)
	if err != nil {
		to.locate().deadLetter("", msg, err)
		return func() {}
	}
	deadLetter := func(err error) { to.locate().deadLetter(m.Name, msg, err) }
	if repeat && d <= 0 {
		deadLetter(fmt.Errorf("the period is %v: give Every a positive one", d))
		return func() {}
	}
	// A named pool's rank sets its own timers here, or one could outlive a move and double create's.
	if own := cellOf(rankctx.Home()); own != nil && own.address() == to {
		to = own
	}
	if c, ok := to.(*actorCell); ok {
		t := &timer{cell: c, message: typed[A, M]{m, msg}}
		t.start(d, repeat)
		return t.stop
	}

	req := request{kind: kindAfter, method: m.Name, period: d}
	if repeat {
		req.kind = kindEvery
	}
	var abandon func(bool)
	if req.body, err = encode(nil, to, m.LocalOnly, msg); err == nil {
		abandon, err = to.begin(context.Background(), req, func(r response) {
			if r.err != nil {
				to.locate().via.tasks.add(func() { deadLetter(r.err) })
			}
		})
	}
	if err != nil {
		deadLetter(err)
		return func() {}
	}
	return func() { abandon(false) }
}

// A message is one told message that is kept outside a batch.
type message interface {
	deliver(inc *incarnation)
	deadLetter(c *actorCell, err error)
}

type typed[A, M any] struct {
	method *method.Typed[A, M, none]
	value  M
}

func (t typed[A, M]) deliver(inc *incarnation) { deliverTold(inc, t.method, t.value, "") }
func (t typed[A, M]) deadLetter(c *actorCell, err error) {
	c.locate().deadLetter(t.method.Name, t.value, err)
}

// A notice is a payload of one message, which its source may take back.
type notice struct {
	mailboxEntry
	message message
	source  interface {
		// leaves is told that the notice leaves the mailbox, and reports whether it still counts.
		leaves() bool
	}
}

// send posts the notice, and reports a failure as a dead letter.
func (n *notice) send(c *actorCell) {
	n.payload = n
	dropped, err := c.post(&n.mailboxEntry)
	if err != nil {
		dropped = n.abort(c, 0, err)
	}
	if dropped != nil {
		dropped()
	}
}

func (n *notice) deliver(inc *incarnation, _ int) {
	if n.source == nil || n.source.leaves() {
		n.source = nil // if the method panics, that is a dead letter whatever the source says by then
		n.message.deliver(inc)
	}
}

func (n *notice) abort(c *actorCell, _ int, err error) func() {
	return func() {
		if n.source == nil || n.source.leaves() {
			n.message.deadLetter(c, err)
		}
	}
}

func (n *notice) release() {}

type timer struct {
	cell    *actorCell
	message message
	hook    hook
	ended   func() // if not nil, is called once the timer has nothing more to do

	mu      sync.Mutex
	clock   *time.Timer
	period  time.Duration // 0 if it fires once
	began   time.Time
	stopped bool
}

func (t *timer) start(d time.Duration, repeat bool) {
	t.hook = hook{cell: t.cell, when: incarnationEnding, call: func(error) { t.stop() }}
	t.hook.attach()
	t.mu.Lock()
	defer t.mu.Unlock()
	if repeat {
		t.period, t.began = d, time.Now()
	}
	if !t.stopped {
		t.clock = time.AfterFunc(d, t.fire)
	}
}

func (t *timer) fire() {
	if t.cell.refusal() == nil {
		(&notice{message: t.message, source: t}).send(t.cell)
	}
}

// leaves sets the clock for the next tick. Until then it stands still, so an actor that is behind
// costs nothing, however short the period.
func (t *timer) leaves() bool {
	t.mu.Lock()
	counts, once := !t.stopped, t.period == 0
	if counts && !once {
		t.clock.Reset(t.period - time.Since(t.began)%t.period)
	}
	t.mu.Unlock()
	if once {
		t.stop()
	}
	return counts
}

func (t *timer) stop() {
	t.mu.Lock()
	again := t.stopped
	t.stopped = true
	if t.clock != nil {
		t.clock.Stop()
	}
	t.mu.Unlock()
	if !again {
		t.hook.detach()
		if t.ended != nil {
			t.ended()
		}
	}
}
