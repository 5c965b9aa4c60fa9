package actor

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// An activation is a key while it has a cell. The cell outlasts the actor's values: each incarnation
// starts without one, and gets it when a message needs it. So dropping a value is a restart.
type activation struct {
	spec   spawnSpec
	shard  *keyShard
	key    string
	cell   *actorCell
	entity *entity.Entity // nil unless it is durable
	users  atomic.Int32   // see keyShard.acquire
	public gateway.Quota

	// Guarded by the cell's lock.
	made    bool // the incarnation has a value
	called  bool // it has had a message other than a reminder
	retired bool
	allowed int    // how many messages it may start while its shard is holding
	handled uint64 // messages that it has started
	used    time.Time
	keep    time.Time // until when it remembers its failures
	review  *time.Timer
	handed  []byte // the state that came with the shard, until it is restored

	// Only the worker uses these.
	failures uint8 // in a row, of create or by panics
	panicked bool
	failure  error // of create, for the messages until retryAt
	retryAt  time.Time
}

// noValue stands for the value of a key that has none yet.
type noValue struct{}

// activate returns nil if the shard takes no more children. The caller holds its lock.
func (s *keyShard) activate(key string) *activation {
	h, c := s.host, s.cell
	a := &activation{shard: s, key: strings.Clone(key), used: time.Now()}
	a.spec = spawnSpec{settings: &h.settings, node: c.node, parent: c, pool: c.pool, key: a, typ: c.typ, group: c.group, creator: a}
	if h.entities != nil {
		a.entity = h.entities.New(a.key, a)
	}
	if _, err := a.spec.spawn(new(creation), int(c.rank)); err != nil {
		return nil
	}
	return a
}

func (a *activation) release() { a.users.Add(-1) }

func (a *activation) address() keyAddress {
	to := keyAddress{set: a.shard.host.set, key: a.key, hash: record.Hash(a.key)}
	if to.set == nil {
		to.shard = a.shard.cell
	}
	return to
}

func (a *activation) active() bool {
	a.cell.mu.Lock()
	defer a.cell.mu.Unlock()
	return a.made || a.handed != nil
}

// create begins each incarnation.
func (a *activation) create(context.Context) (any, error) {
	c := a.cell
	if a.entity != nil {
		a.entity.Unused()
	}
	c.mu.Lock()
	a.made = false
	c.mu.Unlock()
	if a.panicked {
		a.panicked = false
		c.backOff(a.backOff(a.shard.host.backoff))
	}
	a.reviewIn(reviewSoon)
	return noValue{}, nil
}

// backOff counts a failure, and returns the pause that is to follow. That after the first is least.
func (a *activation) backOff(least time.Duration) time.Duration {
	pause := least
	if a.failures > 0 {
		pause = max(min(least, time.Hour)<<min(a.failures, 6), min(durable.Backoff(int(a.failures-1)), time.Second))
	}
	a.failures = min(a.failures+1, 32)
	a.cell.mu.Lock()
	defer a.cell.mu.Unlock()
	a.keep = time.Now().Add(pause + time.Second)
	return pause
}

// Wake implements entity.Actor.
func (a *activation) Wake() {
	a.cell.mu.Lock()
	a.wakeAndUnlock()
}

func (a *activation) wakeAndUnlock() {
	if a.cell.box.head != nil {
		a.cell.unlockAndWake()
	} else {
		a.cell.mu.Unlock()
	}
}

// Dormant implements entity.Actor.
func (a *activation) Dormant(err error) {
	if err != nil {
		a.cell.direct(mustRestart, err)
	} else {
		a.reviewIn(0)
	}
}

// stepKey is the part of step that starts a key's next message. It releases the lock.
func (w *worker) stepKey(inc *incarnation) bool {
	c, a := w.actorCell, w.key
	ready, err := a.ready()
	if !ready {
		c.active = false
		c.mu.Unlock()
		return false
	}
	e, first := c.box.startNext(c.size)
	if _, reminder := e.payload.(*firedReminder); !reminder {
		a.called = true
	}
	if a.handled += uint64(e.count); a.shard.host.idle != neverIdle {
		a.used = time.Now()
	}
	made := a.made
	c.mu.Unlock()

	if a.shard.member != nil {
		defer a.shard.running.Add(-1)
	}
	if err == nil && !made {
		err = a.makeValue(inc, e.payload)
	}
	if err != nil {
		e.payload.abort(c, first, err)()
		return true
	}
	a.handle(w, inc, e, first)
	return true
}

// ready reports whether the next message may start, and with an error it is to fail. The caller holds the lock.
func (a *activation) ready() (bool, error) {
	s := a.shard
	if s.member == nil {
		return true, nil
	}
	holding := s.holding.Load() && !a.cell.closed
	if holding && a.allowed == 0 || !s.member.MayAct() {
		return false, nil
	}
	ready, err := s.running.Add(1) > 0 || a.cell.closed, error(nil)
	if ready && a.entity != nil {
		ready, err = a.entity.Ready()
	}
	if !ready {
		s.running.Add(-1)
	} else if holding {
		a.allowed--
	}
	return ready, err
}

// makeValue calls the program's create, for a message.
func (a *activation) makeValue(inc *incarnation, message payload) error {
	c := a.cell
	if a.failure != nil && time.Now().Before(a.retryAt) {
		if a.entity != nil {
			a.entity.Unused()
		}
		return a.failure
	}
	creating := new(creation)
	if ask, ok := message.(waiter); ok {
		creating.spawner = ask.waiter()
	}
	inc.seat.Take()
	inc.creation.Store(creating) // so that a create which asks its own key is seen as a cycle
	var value any
	err := contain(func() (err error) {
		value, err = a.restore(inc)
		return err
	})
	if inc.creation.Store(nil); err != nil {
		a.failure, a.retryAt = fmt.Errorf("it cannot be created: %w", err), time.Now().Add(a.backOff(10*time.Millisecond))
		a.shard.failing.add(a.key, err)
		c.node.log.Warn("a keyed actor cannot be created", c.logAttrs(err)...)
		c.direct(mustRestart, a.failure) // which ends what create has started
		return a.failure
	}
	inc.value, a.failure = value, nil
	a.shard.failing.remove(a.key)
	a.shard.host.created.Store(true)
	c.mu.Lock()
	if a.made, a.handed = true, nil; a.called {
		a.setReview(a.shard.host.idle)
	} else {
		a.setReview(reviewSoon) // others may be waiting to be woken
	}
	c.mu.Unlock()
	return nil
}

func (a *activation) restore(inc *incarnation) (any, error) {
	value, err := a.shard.host.create(inc, a.key)
	if err == nil && value == nil {
		err = errors.New("create returned nil, and no error")
	}
	if err != nil {
		return nil, err
	}
	if a.entity != nil {
		if err := a.entity.Restore(value); err != nil {
			return nil, errors.Join(err, closeValue(value))
		}
	} else if restorer, ok := value.(encoding.BinaryUnmarshaler); ok && a.handed != nil {
		if err := contain(func() error { return restorer.UnmarshalBinary(a.handed) }); err != nil {
			a.cell.node.log.Error("a keyed actor that moved starts without its state", a.cell.logAttrs(errors.Join(err, closeValue(value)))...)
			return a.shard.host.create(inc, a.key)
		}
	}
	return value, nil
}

// handle runs a mailbox's entry. For a durable actor that is one message, and a turn of its entity.
func (a *activation) handle(w *worker, inc *incarnation, e *mailboxEntry, first int) {
	a.panicked = true // until it has returned
	if a.entity == nil {
		w.handle(inc, e, first)
		a.panicked, a.failures = false, 0
		return
	}
	a.entity.Begin()
	defer func() {
		if a.panicked {
			a.entity.Discard(errors.New("the method that gave the reply has panicked"))
		}
	}()
	message := e.payload
	w.handle(inc, e, first)
	a.panicked, a.failures = false, 0

	stored, ends := message.(storedMessage)
	if _, asked := message.(waiter); !asked && !ends {
		a.entity.Gate(func(err error) {
			if err != nil {
				a.cell.reportLater(message.abort(a.cell, first, fmt.Errorf("%w (%w)", err, ErrOutcomeUnknown)))
			}
		})
	}
	erased, err := a.entity.End(inc.value)
	if erased || err != nil {
		a.cell.direct(mustRestart, err)
	}
	if ends {
		stored.ended(err)
	}
}

// arrive gives a key the state that it had on the last host, and has its value made.
func (a *activation) arrive(state []byte) {
	a.cell.mu.Lock()
	a.handed = state
	a.cell.mu.Unlock()
	(&notice{message: arrival{}}).send(a.cell)
}

// An arrival is a message that runs no method.
type arrival struct{}

func (arrival) deliver(*incarnation)         {}
func (arrival) deadLetter(*actorCell, error) {}

// pack gives the shard the state of a key that is not durable, and has emptied its mailbox in order to move.
func (a *activation) pack() {
	c, s := a.cell, a.shard
	if a.entity != nil || s.member == nil {
		return
	}
	state := a.handed
	if saver, ok := c.incarnation.value.(encoding.BinaryMarshaler); ok {
		c.incarnation.seat.Take()
		if err := contain(func() (err error) {
			state, err = saver.MarshalBinary()
			return err
		}); err != nil {
			c.node.log.Error("a keyed actor moves without its state", c.logAttrs(fmt.Errorf("MarshalBinary: %w", err))...)
			return
		}
		state = append([]byte{}, state...) // not nil
	}
	if state != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.packed = wire.AppendBytes(wire.AppendString(s.packed, a.key), state)
	}
}

// retire frees what the activation has besides its cell.
func (a *activation) retire(cause error) {
	a.cell.mu.Lock()
	if a.retired = true; a.review != nil {
		a.review.Stop()
	}
	a.cell.mu.Unlock()
	if a.entity != nil {
		a.entity.Close(cause)
	}
}
