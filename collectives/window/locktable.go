package window

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// A lockTable is the lock on one rank's memory. It is granted strictly in order of arrival, so a
// shared request waits behind an exclusive one, and nobody starves.
type lockTable struct {
	holders  map[int]bool
	mode     Mode // of the holders
	waiters  []waiter
	reminder *time.Timer // tells the waiters who holds the lock, once that has stopped changing
}

// A waiter is a call of Lock.
type waiter struct {
	rank int
	mode Mode
	call uint64
}

// try takes the lock unless that would need a wait.
func (t *lockTable) try(rank int, mode Mode) bool { return len(t.waiters) == 0 && t.take(rank, mode) }

func (t *lockTable) take(rank int, mode Mode) bool {
	if len(t.holders) > 0 && (mode == Exclusive || t.mode == Exclusive) {
		return false
	}
	if t.holders == nil {
		t.holders = map[int]bool{}
	}
	t.holders[rank], t.mode = true, mode
	return true
}

// drop forgets a rank, whether it holds the lock or waits for it.
func (t *lockTable) drop(rank int) {
	if t.holders[rank] {
		delete(t.holders, rank)
	} else {
		t.waiters = slices.DeleteFunc(t.waiters, func(w waiter) bool { return w.rank == rank })
	}
}

// dropAll is drop for each rank that is gone, and reports whether there was any.
func (t *lockTable) dropAll(gone func(rank int) bool) bool {
	before := len(t.holders) + len(t.waiters)
	maps.DeleteFunc(t.holders, func(rank int, _ bool) bool { return gone(rank) })
	t.waiters = slices.DeleteFunc(t.waiters, func(w waiter) bool { return gone(w.rank) })
	return len(t.holders)+len(t.waiters) < before
}

// next gives the lock to the first waiter, if it can have it.
func (t *lockTable) next() (w waiter, ok bool) {
	if ok = len(t.waiters) > 0 && t.take(t.waiters[0].rank, t.waiters[0].mode); ok {
		w, t.waiters = t.waiters[0], t.waiters[1:]
	}
	return w, ok
}

// describe encodes who holds the lock.
func (t *lockTable) describe() []byte {
	return wire.AppendInts(nil, slices.Sorted(maps.Keys(t.holders)))
}

func (t *lockTable) close() {
	if t.reminder != nil {
		t.reminder.Stop()
	}
	*t = lockTable{}
}
