package entity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/store/stream"
)

// ErrUnsaved is in the error of whatever waited for a write that may not have landed.
var ErrUnsaved = fault.Unsaved.New("its changes may not have been stored")

var errLeaving = errors.New("the actor is leaving this host")

// An Actor is the mailbox and the value of an [Entity]. Its methods do not block, and are called
// without the entity's lock.
type Actor interface {
	// Wake says that [Entity.Ready] may have another answer.
	Wake()

	// Dormant says that the entity has let go of its record. With an error, the value is of no more use.
	Dormant(err error)

	// Fire puts a reminder in the mailbox.
	Fire(record.Reminder)
}

// An Entity is one key on one host. It is safe for concurrent use.
type Entity struct {
	host    *Host
	actor   Actor
	key     string
	subject string
	stored  func(keystore.Result) // bound once

	mu      sync.Mutex
	machine durable.Machine
	effects []effect // of the machine, which wait for the lock to be released
	timer   *time.Timer
	timerAt record.Time

	generation uint32 // how often the machine has gone dormant
	madeIn     uint32 // the generation of the state that the value was made from
	inUse      bool   // there is a value, or soon will be
	resting    bool
	closed     error
	left       chan struct{} // if not nil, is closed when the machine is dormant

	failures uint8
	failure  error       // why it was last dropped, if it was
	retryAt  record.Time // until when calls fail with that

	woken func() // if not nil, gives back its place among the keys that the host is waking

	turn
}

type effect struct {
	run func(error)
	err error
}

// New returns an entity that is dormant.
func (h *Host) New(key string, actor Actor) *Entity {
	e := &Entity{host: h, actor: actor, key: key, subject: h.store.Subject(key), timerAt: record.Never}
	e.stored = e.onStored
	e.machine.Init(&h.cfg, (*env)(e))
	return e
}

// settle releases the lock, and returns the effects that are to follow.
func (e *Entity) settle(room []effect) []effect {
	if next := e.machine.Next(); next < e.timerAt && e.closed == nil {
		if e.timerAt = next; e.timer == nil {
			e.timer = time.AfterFunc(until(next), e.tick)
		} else {
			e.timer.Reset(until(next))
		}
	}
	if e.woken != nil && (e.machine.Dormant() || e.resting && e.machine.Quiet()) {
		e.endWaking()
	}
	room = append(room, e.effects...)
	if clear(e.effects); cap(e.effects) > 2 {
		e.effects = nil
	}
	e.effects = e.effects[:0]
	e.mu.Unlock()
	return room
}

func (e *Entity) unlock() {
	var room [4]effect
	for _, f := range e.settle(room[:0]) {
		f.run(f.err)
	}
}

// unlockUnderLock is unlock for a caller that holds a lock which an effect may need.
func (e *Entity) unlockUnderLock() {
	if effects := e.settle(nil); len(effects) > 0 {
		background.Go(func() {
			for _, f := range effects {
				f.run(f.err)
			}
		})
	}
}

func (e *Entity) later(f func()) { e.effects = append(e.effects, effect{run: func(error) { f() }}) }

func (e *Entity) tick() {
	e.mu.Lock()
	defer e.unlock()
	if e.timerAt = record.Never; e.closed == nil {
		e.machine.Tick()
	}
}

func (e *Entity) onStored(r keystore.Result) {
	result := durable.Result{Err: r.Err, Revision: r.Revision, Data: r.Data}
	switch {
	case r.Err == nil:
	case stream.LostRace(r.Err):
		result.Verdict = durable.Refused
	case stream.IsPermanent(r.Err):
		result.Verdict = durable.Failed
	default:
		result.Verdict = durable.Unknown
	}
	e.mu.Lock()
	defer e.unlock()
	if e.closed == nil {
		e.machine.Stored(result)
	}
}

// Ready reports whether the next message can be taken, and if not has the record loaded. With an error
// the message is to fail. It may be called under the mailbox's lock.
func (e *Entity) Ready() (bool, error) {
	e.mu.Lock()
	defer e.unlockUnderLock()
	if !e.machine.Active() {
		if e.closed != nil {
			return true, e.closed
		}
		if now() < e.retryAt {
			return true, fmt.Errorf("its record cannot be used: %w", e.failure)
		}
		e.activate()
	}
	if !e.machine.Active() || e.inUse && e.madeIn != e.generation { // Dormant is about to end the value
		return false, nil
	}
	e.inUse, e.madeIn = true, e.generation
	return true, nil
}

func (e *Entity) activate() {
	e.resting = false
	e.machine.Activate()
}

// Unused says that the actor's value has ended.
func (e *Entity) Unused() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inUse, e.base = false, nil
}

// wake returns done if it has no use for it.
func (e *Entity) wake(hint record.Hint, done func()) func() {
	e.mu.Lock()
	defer e.unlock()
	if e.closed != nil {
		return done
	}
	if e.machine.Dormant() && e.woken == nil {
		limit, finish := time.AfterFunc(wakeTime, done), done
		e.woken, done = func() { limit.Stop(); finish() }, nil
	}
	e.resting = false
	e.machine.Wake(hint)
	return done
}

func (e *Entity) endWaking() {
	e.later(e.woken)
	e.woken = nil
}

// InTheWay reports whether the key was woken by a hint, and others wait to be. If not, it never will.
func (e *Entity) InTheWay(called bool) bool {
	e.mu.Lock()
	defer e.unlock()
	if e.woken != nil && (called || !e.host.crowded()) {
		e.endWaking()
	}
	return e.woken != nil
}

// Saved reports whether all changes have been stored.
func (e *Entity) Saved() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.machine.Saved()
}

// Rest has the entity let go of its record, unless it has a value or work to do soon.
func (e *Entity) Rest() {
	e.mu.Lock()
	defer e.unlock()
	if !e.inUse && e.closed == nil {
		e.resting = true
		e.machine.Rest()
	}
}

// Dormant reports whether the entity holds nothing, not even a recent failure, and so may be closed.
func (e *Entity) Dormant() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.machine.Dormant() && now() >= e.retryAt.Add(time.Second)
}

// Leave stores what is not saved, after the actor has ended. The channel is closed when that is over.
func (e *Entity) Leave() <-chan struct{} {
	left := make(chan struct{})
	e.mu.Lock()
	defer e.unlock()
	if e.machine.Dormant() || e.closed != nil {
		close(left)
	} else {
		e.left = left
		e.machine.Leave()
	}
	return left
}

// Close drops what is not saved, and fails whatever waits for that or comes later.
func (e *Entity) Close(cause error) {
	e.mu.Lock()
	defer e.unlock()
	if e.closed != nil {
		return
	}
	if e.closed = cause; e.timer != nil {
		e.timer.Stop()
	}
	e.machine.Drop(cause)
}

// Counts says what the entity has yet to do.
func (e *Entity) Counts() durable.Counts {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.machine.Counts()
}

// outdated says why what rests on a generation may be lost, or is nil if that is the present one.
func (e *Entity) outdated(generation uint32) error {
	if e.closed == nil && generation == e.generation {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnsaved, cmp.Or(e.closed, e.failure, errLeaving))
}

// hold is Machine.Hold for something that rests on the given generation.
func (e *Entity) hold(generation uint32, f func(error)) {
	if err := e.outdated(generation); err != nil {
		e.effects = append(e.effects, effect{f, err})
	} else {
		e.machine.Hold(f)
	}
}

// AwaitSaved waits until the changes of the methods that have returned are stored.
func (e *Entity) AwaitSaved(ctx context.Context) error {
	e.mu.Lock()
	if !e.inUse || e.madeIn == e.generation && e.machine.Saved() {
		e.mu.Unlock()
		return nil
	}
	return e.awaitAndUnlock(ctx)
}

func (e *Entity) awaitAndUnlock(ctx context.Context) error {
	saved := make(chan error, 1)
	e.hold(e.madeIn, func(err error) { saved <- err })
	e.unlock()
	select {
	case err := <-saved:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// An env is an Entity as its machine's surroundings. The entity's lock is held.
type env Entity

func (v *env) Now() record.Time { return now() }
func (v *env) Random() uint64   { return rand.Uint64() }
func (v *env) Leased() bool     { return v.host.runtime.Leased() }

func (v *env) Load()                  { v.host.store.Load(v.subject, v.stored) }
func (v *env) Remove(revision uint64) { v.host.store.Remove(revision, v.stored) }
func (v *env) File(h record.Hint)     { v.host.store.File(v.key, h, v.stored) }

func (v *env) Write(data []byte, revision uint64) {
	v.host.store.Write(v.subject, data, revision, v.stored)
}

func (v *env) Unfile(hint record.Hint) {
	h := v.host
	h.unfiling.Add(1)
	h.store.Unfile(v.key, hint, func() { h.unfiling.Add(-1) })
}

func (v *env) Release(held func(error), err error) {
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrUnsaved, err)
	}
	v.effects = append(v.effects, effect{held, err})
}

func (v *env) Fire(r record.Reminder) { (*Entity)(v).later(func() { v.actor.Fire(r) }) }

func (v *env) Activated() {
	v.retryAt = 0
	(*Entity)(v).later(v.actor.Wake)
}

func (v *env) Dormant(err error, hint record.Hint, at record.Time) {
	e := (*Entity)(v)
	if e.generation++; e.left != nil {
		close(e.left)
		e.left = nil
	}
	if e.closed != nil {
		return
	}
	if err == nil {
		e.failures = 0
	} else if e.failure, at = err, at.Add(time.Second); !errors.Is(err, durable.ErrConflict) { // whose cure is to load again
		e.retryAt, e.failures = now().Add(durable.Backoff(int(e.failures))), min(e.failures+1, 32)
	}
	e.later(func() {
		if err != nil {
			e.host.warn("a durable actor was dropped", "key", e.key, "error", err)
		}
		if hint != (record.Hint{}) {
			e.host.schedule(e.key, hint, at)
		}
		e.actor.Dormant(err)
	})
}
