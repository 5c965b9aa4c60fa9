package gateway

import (
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/actors/flow"
)

// A load is a number of calls under way, and the bytes of their requests.
type load struct{ calls, bytes int }

var (
	actorLimit = load{10_000, 32 << 20}

	// Past busyLimit a host takes calls only for actors that have none, so that a few stuck actors
	// cannot shut out the rest. Past hostLimit it takes none.
	busyLimit = load{40_000, 128 << 20}
	hostLimit = load{80_000, 256 << 20}
)

// check says why one more call does not fit. A first call always does, whatever its size.
func (l load) check(limit load, bytes int, whose string) error {
	if l.calls == 0 || l.calls < limit.calls && l.bytes+bytes <= limit.bytes {
		return nil
	}
	return fmt.Errorf("%w: the %s has %d calls of %d bytes under way, and takes up to %d calls and %d MiB",
		flow.ErrFull, whose, l.calls, l.bytes, limit.calls, limit.bytes>>20)
}

func (l load) plus(calls, bytes int) load { return load{l.calls + calls, l.bytes + bytes} }

// loads are the calls that one gateway has under way.
type loads struct {
	total    load
	byTarget map[Target]load // only those with calls
}

func (ls *loads) add(to Target, bytes int) error {
	own, limit := ls.byTarget[to], busyLimit
	if own.calls == 0 {
		limit = hostLimit
	}
	if err := own.check(actorLimit, bytes, "actor"); err != nil {
		return err
	}
	if err := ls.total.check(limit, bytes, "host"); err != nil {
		return err
	}
	if ls.byTarget == nil {
		ls.byTarget = map[Target]load{}
	}
	ls.total, ls.byTarget[to] = ls.total.plus(1, bytes), own.plus(1, bytes)
	return nil
}

func (ls *loads) remove(to Target, bytes int) {
	ls.total, ls.byTarget[to] = ls.total.plus(-1, -bytes), ls.byTarget[to].plus(-1, -bytes)
	if ls.byTarget[to].calls == 0 {
		delete(ls.byTarget, to)
	}
}

// A Quota bounds, on an actor's own host, the calls that all gateways together have sent to it.
// The zero value is ready to use.
type Quota struct {
	mu   sync.Mutex
	load load
}

// Take counts a call, or fails with [flow.ErrFull].
func (q *Quota) Take(bytes int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.load.check(actorLimit, bytes, "actor")
	if err == nil {
		q.load = q.load.plus(1, bytes)
	}
	return err
}

// Return undoes Take.
func (q *Quota) Return(bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.load = q.load.plus(-1, -bytes)
}
