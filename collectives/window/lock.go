package window

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A Mode says whom a lock keeps out.
type Mode int

// The modes of [Window.Lock].
const (
	Shared    Mode = iota // keeps out exclusive locks
	Exclusive             // keeps out all other locks
)

// String returns the Mode's name.
func (m Mode) String() string {
	switch m {
	case Shared:
		return "Shared"
	case Exclusive:
		return "Exclusive"
	default:
		return "Mode(" + strconv.Itoa(int(m)) + ")"
	}
}

var (
	errLocked    = errors.New("it holds that lock already: call Unlock first")
	errNotLocked = errors.New("it does not hold that lock: call Lock first")
)

// Lock waits for the lock on rank's memory, while that rank goes on computing. An owner locks itself
// to touch memory that others may lock. Locks keep out only other locks, not atomics or fences.
//
// Locks are granted in order of arrival, so none starves. A Lock that fails or is cancelled leaves no
// lock behind. The locks of a rank that fails or returns are released, and what it had queued is lost.
func (w *Window[T]) Lock(ctx context.Context, rank int, mode Mode) error {
	if err := w.lock(ctx, rank, mode); err != nil {
		return w.failAt("lock", rank, err)
	}
	if w.locks == nil {
		w.locks = map[int]Mode{}
	}
	w.locks[rank] = mode
	return nil
}

func (w *Window[T]) lock(ctx context.Context, rank int, mode Mode) error {
	if err := w.checkRank(rank); err != nil {
		return comm.WithLine(err)
	}
	if mode != Shared && mode != Exclusive {
		return comm.WithLine(fmt.Errorf("%v is neither Shared nor Exclusive", mode))
	}
	if _, held := w.locks[rank]; held {
		return comm.WithLine(errLocked)
	}
	if err := w.c.Ready(ctx); err != nil {
		return err
	}
	began := w.c.Begin()
	if seg := w.proc.enter(rank); seg != nil {
		taken := seg.locks.try(w.c.Rank(), mode)
		if seg.mu.Unlock(); taken {
			if began != 0 {
				w.c.TimeAccess(began, rank, nil)
			}
			return nil
		}
	}
	_, err := w.ask(ctx, request{kind: askLock, target: rank, code: int(mode)})
	if err != nil {
		w.withdraw(rank)
	}
	return err
}

// withdraw gives up a lock, or the wait for it. It need not wait: this rank's next request follows it.
func (w *Window[T]) withdraw(rank int) {
	_ = w.send(request{kind: askWithdraw, target: rank}) // fails only when the job does
}

// Flush completes this rank's queued accesses to rank, which goes on computing. They take effect as
// one: first the Gets, then the writes in order of issue. Flush needs no lock, but without one it is
// for the program to keep the owner away from those elements.
//
// After a bad access to rank, Flush reports that, and drops the others. If it is cancelled while it
// waits, the writes may still take effect.
func (w *Window[T]) Flush(ctx context.Context, rank int) error {
	err := comm.WithLine(w.checkRank(rank))
	if err == nil {
		err = w.flush(ctx, rank, askFlush)
	}
	return w.failFlush("flush", rank, err)
}

// Unlock is [Window.Flush], and then releases the lock on rank, even if the flush has failed.
func (w *Window[T]) Unlock(ctx context.Context, rank int) error {
	err := comm.WithLine(w.checkRank(rank))
	if _, held := w.locks[rank]; held {
		delete(w.locks, rank)
		if err = w.flush(ctx, rank, askUnlock); err != nil {
			w.withdraw(rank)
		}
	} else if err == nil {
		return w.failAt("unlock", rank, comm.WithLine(errNotLocked))
	}
	return w.failFlush("unlock", rank, err)
}

var errBadAccess = errors.New("a bad access is queued")

// failFlush prefers a bad access to err, since that names the index.
func (w *Window[T]) failFlush(call string, rank int, err error) error {
	if err == nil {
		return nil
	}
	if bad := w.takeFault(rank); bad != nil {
		return w.c.Fail(call, bad)
	}
	return w.failAt(call, rank, err)
}

func (w *Window[T]) failAt(call string, rank int, err error) error {
	return w.c.Fail(call, fmt.Errorf("rank %d: %s of rank %d: %w", w.c.Rank(), call, rank, err))
}

func (w *Window[T]) flush(ctx context.Context, rank int, kind requestKind) error {
	defer w.forget()
	w.narrowTo(rank)
	if w.faults[rank] != nil || w.faults[anyRank] != nil {
		return errBadAccess
	}
	if err := w.c.Ready(ctx); err != nil || kind == askFlush && len(w.queue.gets)+len(w.queue.writes) == 0 {
		return err
	}
	s, began := w.proc, w.c.Begin()
	if seg := s.enter(rank); seg != nil {
		if began != 0 {
			w.carry()
			defer w.c.TimeAccess(began, rank, nil)
		}
		defer seg.mu.Unlock()
		w.divert()
		if err := w.fill(); err != nil {
			return err
		}
		w.land()
		err := s.apply(w.queue.writes, rank)
		if kind == askUnlock {
			s.unlock(seg, w.c.Rank())
		}
		return err
	}

	var reads getList
	for v, offsets := range w.queue.getRuns {
		reads.add(v.rank, v.count, offsets)
	}
	values, err := w.ask(ctx, request{kind: kind, target: rank, reads: reads.data, writes: w.queue.writes})
	if err != nil {
		return err
	}
	reply := wire.Read(values)
	for v, offsets := range w.queue.getRuns {
		if err := s.values.fillFromReply(v.filled(len(offsets)), v.count, &reply); err != nil {
			return err
		}
	}
	return nil
}

// The rest is the owner's side. The caller holds the segment's mutex.

func (s *procShare[T]) serveLock(seg *segment[T], w waiter) {
	// If the rank departs from now on, dropDeparted will hear of it.
	if s.port.Follow(w.rank); s.port.Departed(w.rank) {
		return
	}
	if seg.locks.try(w.rank, w.mode) {
		s.answer(w.rank, w.call, answerDone, nil)
		return
	}
	seg.locks.waiters = append(seg.locks.waiters, w)
	s.answer(w.rank, w.call, answerWait, seg.locks.describe())
}

func (s *procShare[T]) unlock(seg *segment[T], rank int) {
	seg.locks.drop(rank)
	s.grant(seg)
}

// remindAfter is how long a lock stays with the same ranks before its waiters are told which. Telling
// them at each handover would take messages in the square of their number.
const remindAfter = 20 * time.Millisecond

func (s *procShare[T]) grant(seg *segment[T]) {
	t := &seg.locks
	for w, ok := t.next(); ok; w, ok = t.next() {
		s.answer(w.rank, w.call, answerDone, nil)
	}
	switch {
	case len(t.waiters) == 0:
	case t.reminder == nil:
		t.reminder = time.AfterFunc(remindAfter, func() { s.remind(seg) })
	default:
		t.reminder.Reset(remindAfter)
	}
}

// remind takes the segment's mutex itself.
func (s *procShare[T]) remind(seg *segment[T]) {
	seg.mu.Lock()
	defer seg.mu.Unlock()
	note := seg.locks.describe()
	for _, w := range seg.locks.waiters {
		s.answer(w.rank, w.call, answerWait, note)
	}
}

// dropDeparted releases the locks of ranks that have failed or returned. It takes the mutexes itself.
func (s *procShare[T]) dropDeparted() {
	for i := range s.segments {
		seg := &s.segments[i]
		seg.mu.Lock()
		if seg.locks.dropAll(s.port.Departed) {
			s.grant(seg)
		}
		seg.mu.Unlock()
	}
}
