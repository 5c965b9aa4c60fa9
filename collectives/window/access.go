package window

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/rt/callsite"
)

// Get queues a read of len(dst) elements of rank's memory, from offset on. dst is filled by the call
// that completes the access, and must be left alone until then. It may be part of this rank's own
// exposed memory.
//
// Get, Put and Accumulate return no error. The call that would complete a bad access reports it.
func (w *Window[T]) Get(dst []T, rank, offset int) {
	// A get that continues the last getRun needs no other check. A closed window has no getRun.
	if next, n := &w.queue.next, len(w.queue.offsets); len(dst) == 1 && rank == next.rank && uint(offset) < next.length &&
		n < cap(w.queue.offsets) && uint(n-next.first) < uint(len(next.dst)) && &next.dst[n-next.first] == &dst[0] {
		w.queue.offsets = w.queue.offsets[:n+1]
		w.queue.offsets[n] = offset
		return
	}
	w.get(dst, rank, offset)
}

// get starts a getRun.
func (w *Window[T]) get(dst []T, rank, offset int) {
	quick := len(dst) == 1 && w.exposes(rank, offset)
	if !quick && !w.admit("get", span{rank, offset, len(dst)}, Replace) {
		return
	}
	dst, count := dst[:cap(dst)], len(dst)
	w.queue.next = nextGet[T]{}
	if quick {
		w.queue.next = nextGet[T]{dst, rank, len(w.queue.offsets), uint(w.places[rank].length)}
	} else {
		w.queue.bulk += count
	}
	w.queue.push(getRun[T]{dst: dst, rank: rank, count: count}, offset)
}

// Put copies src now, and queues a write of it to rank's memory, from offset on.
func (w *Window[T]) Put(src []T, rank, offset int) { w.write("put", src, rank, offset, Replace) }

// Accumulate is [Window.Put] that combines each element of src with the one that is there.
func Accumulate[T collectives.Number](w *Window[T], src []T, rank, offset int, op Op) {
	w.write("accumulate", src, rank, offset, op)
}

func (w *Window[T]) write(verb string, src []T, rank, offset int, op Op) {
	at := span{rank, offset, len(src)}
	if quick := len(src) == 1 && w.exposes(rank, offset) && w.proc.values.has(op); !quick && !w.admit(verb, at, op) {
		return
	}
	writes, err := w.proc.values.append(append(at.append(w.queue.writes), byte(op)), src)
	if err == nil && !w.proc.values.plain {
		err = w.c.CheckSize(len(writes) - len(w.queue.writes))
	}
	if err != nil {
		w.blame(verb, at, err)
		return
	}
	w.queue.writes = writes
}

// exposes is the quick check of a single element.
func (w *Window[T]) exposes(rank, offset int) bool {
	return w.isRank(rank) && uint(offset) < uint(w.places[rank].length) && !w.closed.Load()
}

// admit reports whether an access is to be queued. It records a bad one.
func (w *Window[T]) admit(verb string, at span, op Op) bool {
	err := w.check(at)
	if err == nil {
		err = w.proc.values.checkOp(op)
	}
	if err != nil {
		w.blame(verb, at, err)
	}
	return err == nil && at.count > 0
}

// check is the origin's, which knows all lengths. So a bad access never leaves its rank.
func (w *Window[T]) check(at span) error {
	if err := w.checkRank(at.rank); err != nil {
		return err
	}
	if length := w.places[at.rank].length; !at.within(length) {
		return fmt.Errorf("%w: rank %d exposes %s", ErrRange, at.rank, fault.Count(length, "element"))
	}
	return w.c.CheckSize(at.count * w.proc.values.size)
}

func (w *Window[T]) checkRank(rank int) error {
	switch {
	case w.closed.Load():
		return ErrClosed
	case !w.isRank(rank):
		return fmt.Errorf("%w: the ranks are 0 to %d", ErrRange, len(w.places)-1)
	default:
		return nil
	}
}

// anyRank stands for the target of an access to a rank that does not exist.
const anyRank = comm.NoRank

// blame keeps a bad access for the call that would have completed it, with the line that made it.
func (w *Window[T]) blame(verb string, at span, err error) {
	target := at.rank
	if !w.isRank(target) {
		target = anyRank
	}
	if w.faults[target] != nil {
		return
	}
	if w.faults == nil {
		w.faults = map[int]error{}
	}
	line, _ := callsite.Here("")
	w.faults[target] = fmt.Errorf("rank %d: %s of %v (%s): %w", w.c.Rank(), verb, at, line, err)
}

// takeFault returns and forgets a bad access to rank, or else one to no rank.
func (w *Window[T]) takeFault(rank int) error {
	if w.faults[rank] == nil {
		rank = anyRank
	}
	err := w.faults[rank]
	delete(w.faults, rank)
	return err
}

// takeAnyFault returns one of the bad accesses, and forgets them all.
func (w *Window[T]) takeAnyFault() error {
	if len(w.faults) == 0 {
		return nil
	}
	defer clear(w.faults)
	return w.faults[slices.Min(slices.Collect(maps.Keys(w.faults)))]
}
