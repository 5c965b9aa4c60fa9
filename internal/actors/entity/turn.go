package entity

import (
	"bytes"
	"cmp"
	"context"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/record"
)

// This file has what happens from the start of a method to its commit.

// ErrNoTurn is the error of what only a method may do.
var ErrNoTurn = errors.New("it must be called while a durable actor's method runs, with that method's context")

// A turn is the run of one method. The entity's lock guards it.
type turn struct {
	running  bool
	cutShort bool // its call's id is to be remembered only if it changes something
	change   durable.Change
	replies  []func(error) // that were given during it

	// base is the value's stored form at the last commit. It differs from the record's state if that is
	// another release's, or if there is none yet.
	base []byte
}

// CheckState says why the values of a type could not be stored, and loaded equal.
func CheckState(typ reflect.Type) error {
	marshals := typ.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
	switch {
	case typ.Kind() != reflect.Pointer:
		return fmt.Errorf("a stored state cannot be put into a %v: let create return a pointer", typ)
	case marshals != typ.Implements(reflect.TypeFor[encoding.BinaryUnmarshaler]()):
		return fmt.Errorf("%v has only one of MarshalBinary and UnmarshalBinary: give it both, or neither", typ)
	}
	if err := codec.Check(typ.Elem()); err != nil {
		return fmt.Errorf("its state would not load equal: %w", err)
	}
	return nil
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// encode returns the stored form of a value, which is base itself if that is equal.
func (e *Entity) encode(value any, base []byte) ([]byte, error) {
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	state, err := codec.AppendStored((*buffer)[:0], reflect.ValueOf(value).Elem(), int64(2*e.host.cfg.RecordSize))
	switch *buffer = state; {
	case errors.Is(err, fault.ErrTooLarge):
		return nil, tooLarge(&durable.SizeError{Size: 2 * e.host.cfg.RecordSize, Limit: e.host.cfg.Limit()})
	case err != nil:
		return nil, fmt.Errorf("its state cannot be stored: %w", err)
	case bytes.Equal(state, base):
		return base, nil
	}
	return bytes.Clone(state), nil
}

func tooLarge(err error) error { return fault.Also(err, fault.ErrTooLarge) }

// Restore puts the state into a value that is fresh from create.
func (e *Entity) Restore(value any) error {
	if err := CheckState(reflect.TypeOf(value)); err != nil { // the set's type may be an interface
		return err
	}
	e.mu.Lock()
	state, err := e.machine.State(), e.outdated(e.madeIn)
	e.mu.Unlock()
	if err != nil {
		return err
	}
	if state != nil {
		if err := codec.OverlayStored(state, reflect.ValueOf(value)); err != nil {
			return fmt.Errorf("its stored state cannot be decoded, and is left as it is: %w", err)
		}
	}
	base, err := e.encode(value, state)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.base = base
	return err
}

// Begin starts a turn, which [Entity.End] or [Entity.Discard] ends.
func (e *Entity) Begin() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running = true
}

// Gate calls f, which must not block, once all that the actor has done so far is stored or may be lost.
// During a turn that includes the turn.
func (e *Entity) Gate(f func(error)) {
	e.mu.Lock()
	defer e.unlock()
	if e.running {
		e.replies = append(e.replies, f)
	} else {
		e.hold(e.madeIn, f)
	}
}

// End commits the turn. If it fails, or the actor was erased, the value is of no more use.
func (e *Entity) End(value any) (erased bool, err error) {
	err = e.lockAndCommit(value, true)
	erased = e.change.Erase
	e.endTurn(err)
	e.unlock()
	return erased, err
}

// Discard ends the turn, and drops what it did since it last saved.
func (e *Entity) Discard(cause error) {
	e.mu.Lock()
	defer e.unlock()
	e.endTurn(cause)
}

func (e *Entity) endTurn(err error) {
	for _, f := range e.replies {
		e.effects = append(e.effects, effect{f, err})
	}
	e.dropReplies()
	e.running, e.cutShort, e.change = false, false, durable.Change{}
}

func (e *Entity) dropReplies() {
	if clear(e.replies); cap(e.replies) > 2 {
		e.replies = nil
	}
	e.replies = e.replies[:0]
}

func (e *Entity) lockAndCommit(value any, last bool) error {
	e.mu.Lock()
	base, old, erasing := e.base, e.machine.State(), last && e.change.Erase
	// What is saved or stored for later may rest on what create made, which it may not make again.
	binding := !last || len(e.change.Posts) > 0 || slices.ContainsFunc(e.change.Reminders, func(r record.Reminder) bool { return r.Method != "" })
	e.mu.Unlock()
	var state []byte
	current, err := base, error(nil)
	if !erasing { // the value's own methods run without the lock
		if current, err = e.encode(value, base); err == nil && (binding || !bytes.Equal(current, base)) {
			if state = codec.KeepUnknown(reflect.TypeOf(value).Elem(), old, base, current); bytes.Equal(state, old) {
				state = nil
			}
		}
	}

	e.mu.Lock()
	if !e.running {
		return ErrNoTurn
	}
	if err := cmp.Or(e.outdated(e.madeIn), err); err != nil {
		return err
	}
	c := e.change
	c.State, c.Erase = state, erasing
	if e.cutShort && state == nil && !erasing && len(c.Posts)+len(c.Reminders) == 0 {
		c.Call = nil
	}
	if err := e.machine.Commit(&c); err != nil {
		return tooLarge(err)
	}
	e.base, e.change = current, durable.Change{Erase: e.change.Erase}
	for _, f := range e.replies {
		e.machine.Hold(f)
	}
	e.dropReplies()
	return nil
}

// Save commits what the turn has done so far, and waits until that is stored.
func (e *Entity) Save(ctx context.Context, value any) error {
	if err := e.lockAndCommit(value, false); err != nil {
		e.unlock()
		return err
	}
	return e.awaitAndUnlock(ctx)
}

// amend adds to the turn's change.
func (e *Entity) amend(f func(*durable.Change)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.running {
		return ErrNoTurn
	}
	f(&e.change)
	return nil
}

// Erase has the turn remove the state and the reminders.
func (e *Entity) Erase() error { return e.amend(func(c *durable.Change) { c.Erase = true }) }

// NewPost encodes a message for [Entity.Post] or [Entity.Remind].
func (e *Entity) NewPost(method string, message reflect.Value) (record.Post, error) {
	limit := e.host.cfg.Limit()
	data, err := codec.AppendStored(nil, message, int64(limit))
	if errors.Is(err, fault.ErrTooLarge) {
		err = fmt.Errorf("%w: a record holds %d bytes at most: send it in pieces, or raise the NATS server's max_payload", fault.ErrTooLarge, limit)
	}
	return record.Post{Method: method, Message: data}, err
}

// Post adds a post to the turn.
func (e *Entity) Post(to Address, p record.Post) error {
	return e.amend(func(c *durable.Change) { c.Posts = append(c.Posts, durable.Outgoing{To: to, Post: p}) })
}

// Remind adds a reminder to the turn. One without a method removes that of its name.
func (e *Entity) Remind(r record.Reminder) error {
	return e.amend(func(c *durable.Change) {
		c.Reminders = slices.DeleteFunc(c.Reminders, func(old record.Reminder) bool { return old.Name == r.Name })
		if r.Method != "" || e.machine.HasReminder(r.Name) {
			c.Reminders = append(c.Reminders, r)
		}
	})
}

// TakeReminder makes the turn that of a reminder, unless that has been handled, replaced or cancelled.
func (e *Entity) TakeReminder(r *record.Reminder) (pending bool) {
	_ = e.amend(func(c *durable.Change) { // it is called in a turn
		if pending = e.machine.Pending(r.Number); pending {
			c.Fired = r.Number
		}
	})
	return pending
}

// Decline undoes [Entity.TakeReminder] or [Delivery.Take], for a message that cannot be given to its method.
func (e *Entity) Decline() {
	_ = e.amend(func(c *durable.Change) { c.Fired, c.Mark = 0, record.Mark{} }) // it is called in a turn
}

// ReminderFailed has a reminder that was not handled fired again, after a pause. Unless quiet, it says so.
func (e *Entity) ReminderFailed(r *record.Reminder, cause error, quiet bool) {
	e.mu.Lock()
	failures := e.machine.Failed(r.Number)
	e.unlock()
	if failures > 0 && !quiet {
		e.host.warn("a reminder was not handled, and will be tried again", "key", e.key, "reminder", r.Name, "method", r.Method, "error", cause)
	}
}
