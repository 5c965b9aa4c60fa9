package actor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/park"
)

// An actorCell is an actor through all its incarnations: its place in the tree, and its mailbox.
//
// At most one goroutine, its worker, runs the actor's code. Whoever gives an idle cell something to
// do starts one, and it exits when nothing is left. A method never runs on its caller's goroutine:
// that could neither leave when its context ended, nor survive a Goexit.
type actorCell struct {
	mu          sync.Mutex
	box         mailbox
	active      bool         // it has a worker, or has ended and needs none
	closed      bool         // to new messages
	incarnation *incarnation // the latest, which may have ended
	cold        *coldState
	pace        park.Pace

	*spawnSpec
	work       func() // run, bound once so that starting a worker does not allocate
	id         uint64
	rank       int32
	exported   atomic.Bool
	closing    atomic.Bool  // it is ending an incarnation, and handles nothing meanwhile
	unreported atomic.Int32 // see reportLater

	// Guarded by node.tree.
	older, younger *actorCell
	children       childList
}

// coldState holds what most idle actors do without. It is guarded by the cell's lock.
type coldState struct {
	directive     directive
	why           error         // for the directive
	reason        error         // why the actor ends or has ended
	endBackoff    chan struct{} // closed to cut a back-off short
	grace         grace         // of its stop, which its children share
	replied       chan struct{} // closed when no deferred reply is left, if the worker waits for that
	restarts      []time.Time   // those that count against the limit
	totalRestarts int           // all restarts, ever
	since         tap.Time      // see stamp
	hooks         [endPhases]map[*hook]struct{}
	finished      bool          // its last hooks have been taken
	done          chan struct{} // closed once they have run
}

// A directive is what others ask of a worker between two messages. A later one overrides an earlier.
type directive uint8

const (
	noDirective directive = iota
	mustRestart           // along with a sibling
	mustFail              // since a child has
	mustEnd               // without handling its mailbox
)

func (c *actorCell) ensureCold() *coldState {
	if c.cold == nil {
		c.cold = new(coldState)
	}
	return c.cold
}

func (c *actorCell) identity() identity { return identity{c.node.bus.Self().ID, c.id} }

func (c *actorCell) locate() location {
	l := location{
		via: c.node, node: c.node.bus.Self(), id: c.id, group: c.group, rank: int(c.rank),
		size: c.size, whenFull: c.whenFull,
	}
	if c.key != nil {
		l.key = c.key.key
	}
	return l
}

// idle reports whether none of the actor's code is running.
func (c *actorCell) idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.active
}

// unlockAndWake releases the lock, and sees to it that a worker looks at the cell.
func (c *actorCell) unlockAndWake() {
	idle := !c.active
	c.active = true
	c.mu.Unlock()
	if idle && (c.key == nil || !c.key.shard.spare.wake(c)) {
		go c.work()
	}
}

// A worker is the state of the goroutine that runs a cell.
type worker struct {
	*actorCell
	payload payload // nil unless one of its messages is being handled
	message int
	inside  bool // the actor's code is running

	next chan *actorCell // see awaitKey
}

func (c *actorCell) run() {
	w := worker{actorCell: c}
	defer func() {
		if w.inside && w.crashed(panicError(recover())) {
			go w.work() // after a Goexit this goroutine cannot go on
		}
	}()
	for w.step() || w.key != nil && w.awaitKey() {
	}
}

// panicError describes a panic, or a Goexit if v is nil.
func panicError(v any) error {
	if v == nil {
		v = "runtime.Goexit was called"
	}
	return fault.Recovered(v)
}

// step does the next thing that there is to do, and reports whether the worker should go on.
func (w *worker) step() bool {
	c := w.actorCell
	c.mu.Lock()
	c.box.endCurrent()
	inc, given, why := c.incarnation, noDirective, error(nil)
	if c.cold != nil {
		given, why = c.cold.directive, c.cold.why
	}
	switch {
	case given != mustEnd && inc.creation.Load() != nil:
		c.mu.Unlock()
		return w.create(inc)
	case given != noDirective:
		c.mu.Unlock()
		return c.applyDirective(given, why)
	case c.box.head != nil:
		if c.assignment != nil && !c.assignment.member.MayAct() { // each of its entries is one message
			break
		}
		if c.key != nil {
			return w.stepKey(inc)
		}
		e, first := c.box.startNext(c.size)
		c.mu.Unlock()
		w.handle(inc, e, first)
		return true
	case c.closed:
		c.mu.Unlock()
		c.finishStop()
		return false
	case c.pace.Linger():
		c.mu.Unlock()
		runtime.Gosched()
		return true
	}
	c.active = false
	c.mu.Unlock()
	return false
}

func (w *worker) create(inc *incarnation) bool {
	inc.seat.Take()
	w.inside = true
	value, err := w.creator.create(inc)
	w.inside = false
	if err == nil && value == nil {
		err = errors.New("create returned nil, and no error")
	}
	if err != nil {
		return w.crashed(err)
	}
	inc.value = value
	if creating := inc.creation.Swap(nil); creating.done != nil {
		creating.done.send()
	}
	return true
}

// handle runs the messages of an entry, from the one that it has claimed, without the lock.
func (w *worker) handle(inc *incarnation, e *mailboxEntry, claimed int) {
	w.payload, w.inside = e.payload, true
	tapped := w.node.host.Tap().On(tap.Method)
	for ok := true; ok; {
		inc.seat.Take() // the last method may have changed the goroutine's labels
		w.message = claimed
		if tapped {
			w.deliverTapped(inc, claimed)
		} else {
			w.payload.deliver(inc, claimed)
		}
		if e.halt.Load() {
			break
		}
		claimed, ok = e.claim()
		if ok && e.halt.Load() { // a sender may have found the mailbox full just before that claim
			w.mu.Lock()
			w.box.admit(w.size)
			w.mu.Unlock()
		}
	}
	w.payload, w.inside = nil, false
}

// crashed deals with the failure of create or of a method, and reports whether the actor lives on.
func (w *worker) crashed(cause error) bool {
	if w.payload == nil {
		return w.fail(cause, nil)
	}
	return w.fail(cause, w.payload.abort(w.actorCell, w.message, cause))
}

// valueOf returns the actor's value. It fails only for a Ref that Self or a decoder made of another type.
func valueOf[A any](inc *incarnation) (A, error) {
	actor, ok := inc.value.(A)
	if !ok {
		return actor, fmt.Errorf("%w: it is a %T, and the Ref is for a %s", ErrNotMethod, inc.value, typeName[A]())
	}
	return actor, nil
}

func typeName[A any]() string { return fmt.Sprintf("%T", new(A))[1:] }

// tell and begin reach the actor through NATS, for a system that is ViaNATS.

func (c *actorCell) tell(ctx context.Context, method string, body []byte) outcome {
	if err := c.refusal(); err != nil {
		return outcome{notRun, err}
	}
	return c.export().tell(ctx, method, body)
}

func (c *actorCell) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	if err := c.refusal(); err != nil {
		return nil, err
	}
	return c.export().begin(ctx, req, done)
}
