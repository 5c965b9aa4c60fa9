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
)

// A cell is an actor through all its lives: its place in the tree, and its mailbox.
//
// At most one goroutine, its worker, runs the actor's code. Whoever gives an idle cell something to
// do starts one, and it exits when nothing is left. A method never runs on its caller's goroutine:
// that could neither leave when its context ended, nor survive a Goexit.
type cell struct {
	mu     sync.Mutex
	box    mailbox
	active bool  // it has a worker, or has ended and needs none
	closed bool  // to new messages
	life   *life // the latest, which may have ended
	rare   *rare
	pace   pace

	*kind
	work       func() // run, bound once so that starting a worker does not allocate
	id         uint64
	rank       int32
	exported   atomic.Bool
	closing    atomic.Bool  // it is ending a life, and handles nothing meanwhile
	unreported atomic.Int32 // see reportLater

	// Guarded by node.tree.
	older, younger *cell
	children       family
}

// rare holds what most idle actors do without. It is guarded by the cell's lock.
type rare struct {
	order    order
	why      error         // for the order
	reason   error         // why the actor ends or has ended
	nudge    chan struct{} // closed to cut a back-off short
	restarts []time.Time   // those that count against the limit
	revivals int           // all restarts, ever
	since    tap.Time      // see stamp
	hooks    [moments]map[*hook]struct{}
	finished bool          // its last hooks have been taken
	done     chan struct{} // closed once they have run
}

// An order is what others ask of a worker between two messages. A later one overrides an earlier.
type order uint8

const (
	carryOn order = iota
	restart       // along with a sibling
	fail          // since a child has
	die           // without handling its mailbox
)

func (c *cell) extra() *rare {
	if c.rare == nil {
		c.rare = new(rare)
	}
	return c.rare
}

func (c *cell) identity() identity { return identity{c.node.bus.Self().ID, c.id} }

func (c *cell) locate() location {
	return location{
		via: c.node, node: c.node.bus.Self(), id: c.id, group: c.group, rank: int(c.rank),
		size: c.size, whenFull: c.whenFull,
	}
}

// unlockAndWake releases the lock, and sees to it that a worker looks at the cell.
func (c *cell) unlockAndWake() {
	idle := !c.active
	c.active = true
	c.mu.Unlock()
	if idle {
		go c.work()
	}
}

// A worker is the state of the goroutine that runs a cell.
type worker struct {
	*cell
	letter  letter // nil unless one of its messages is being handled
	message int
	inside  bool // the actor's code is running
}

func (c *cell) run() {
	w := worker{cell: c}
	defer func() {
		if w.inside && w.crashed(accident(recover())) {
			go c.work() // after a Goexit this goroutine cannot go on
		}
	}()
	for w.step() {
	}
}

// accident describes a panic, or a Goexit if v is nil.
func accident(v any) error {
	if v == nil {
		v = "runtime.Goexit was called"
	}
	return fault.Recovered(v)
}

// step does the next thing that there is to do, and reports whether the worker should go on.
func (w *worker) step() bool {
	c := w.cell
	c.mu.Lock()
	c.box.putDown()
	l, given, why := c.life, carryOn, error(nil)
	if c.rare != nil {
		given, why = c.rare.order, c.rare.why
	}
	switch {
	case given != die && l.birth.Load() != nil:
		c.mu.Unlock()
		return w.create(l)
	case given != carryOn:
		c.mu.Unlock()
		return c.obey(given, why)
	case c.box.head != nil:
		if c.tenure != nil && !c.tenure.host.mayAct() { // each of its letters is one message
			break
		}
		e, first := c.box.pickUp(c.size)
		c.mu.Unlock()
		w.handle(l, e, first)
		return true
	case c.closed:
		c.mu.Unlock()
		c.retire()
		return false
	case c.pace.linger:
		c.pace.linger = false
		c.mu.Unlock()
		runtime.Gosched()
		return true
	}
	c.active = false
	c.mu.Unlock()
	return false
}

func (w *worker) create(l *life) bool {
	l.seat.Take()
	w.inside = true
	value, err := w.creator.create(l)
	w.inside = false
	if err == nil && value == nil {
		err = errors.New("create returned nil, and no error")
	}
	if err != nil {
		return w.crashed(err)
	}
	l.value = value
	if born := l.birth.Swap(nil); born.done != nil {
		born.done.send()
	}
	return true
}

// handle runs the messages of a letter, from the one that it has claimed, without the lock.
func (w *worker) handle(l *life, e *envelope, claimed int) {
	w.letter, w.inside = e.letter, true
	heard := w.node.host.Tap().On(tap.Method)
	for ok := true; ok; {
		l.seat.Take() // the last method may have changed the goroutine's labels
		w.message = claimed
		if heard {
			w.deliverHeard(l, claimed)
		} else {
			w.letter.deliver(l, claimed)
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
	w.letter, w.inside = nil, false
}

// crashed deals with the failure of create or of a method, and reports whether the actor lives on.
func (w *worker) crashed(cause error) bool {
	if w.letter == nil {
		return w.fail(cause, nil)
	}
	return w.fail(cause, w.letter.abort(w.cell, w.message, cause))
}

// valueOf returns the actor's value. It fails only for a Ref that Self or a decoder made of another type.
func valueOf[A any](l *life) (A, error) {
	actor, ok := l.value.(A)
	if !ok {
		return actor, fmt.Errorf("%w: it is a %T, and the Ref is for a %s", ErrNotMethod, l.value, typeName[A]())
	}
	return actor, nil
}

func typeName[A any]() string { return fmt.Sprintf("%T", new(A))[1:] }

// tell and begin reach the actor through NATS, for a system that is ViaNATS.

func (c *cell) tell(ctx context.Context, method string, body []byte) outcome {
	if err := c.refusal(); err != nil {
		return outcome{notRun, err}
	}
	return c.export().tell(ctx, method, body)
}

func (c *cell) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	if err := c.refusal(); err != nil {
		return nil, err
	}
	return c.export().begin(ctx, req, done)
}
