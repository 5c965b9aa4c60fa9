package window

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// A span is a run of elements in one rank's memory.
type span struct{ rank, offset, count int }

func (s span) within(length int) bool {
	return 0 <= s.offset && s.offset <= length && s.count <= length-s.offset
}

func (s span) String() string {
	if s.count == 1 {
		return fmt.Sprintf("index %d of rank %d", s.offset, s.rank)
	}
	return fmt.Sprintf("%d elements at index %d of rank %d", s.count, s.offset, s.rank)
}

func (s span) append(b []byte) []byte {
	return wire.AppendInt(wire.AppendInt(wire.AppendInt(b, s.rank), s.offset), s.count)
}

// readSpan is three calls of r.Int, without their bookkeeping.
func readSpan(r *wire.Reader) span {
	var fields [3]int
	b := r.Rest()
	for i := range fields {
		n, size := binary.Uvarint(b)
		if size <= 0 || n > math.MaxInt {
			r.Reject()
			return span{}
		}
		fields[i], b = int(n), b[size:]
	}
	*r = wire.Read(b)
	return span{fields[0], fields[1], fields[2]}
}

// A queue holds accesses in the order of issue.
type queue[T any] struct {
	next    nextGet[T]
	offsets []int // of all gets
	gets    []getRun[T]
	bulk    int    // elements in the gets of more than one
	writes  []byte // each a span, an Op and a run of values: as they travel
}

// A nextGet says which get of one element would continue the last getRun. The zero value takes none.
type nextGet[T any] struct {
	dst         []T
	rank, first int
	length      uint // that the rank exposes
}

// reset empties the queue, keeps its memory, and lets go of the caller's.
func (q *queue[T]) reset() {
	clear(q.gets)
	*q = queue[T]{offsets: q.offsets[:0], gets: q.gets[:0], writes: q.writes[:0]}
}

// eachWrite calls f with the target and the whole of each queued write.
func (w *Window[T]) eachWrite(f func(rank int, write []byte)) {
	for r := wire.Read(w.queue.writes); r.Len() > 0; {
		rest := w.queue.writes[len(w.queue.writes)-r.Len():]
		at := readSpan(&r)
		r.Byte()
		w.proc.values.skip(&r, at.count)
		f(at.rank, rest[:len(rest)-r.Len()])
	}
}

// narrowTo leaves in the queue just the accesses to one rank. The others are parked by target, so
// that flushing many ranks in turn looks at each access only once.
func (w *Window[T]) narrowTo(target int) {
	// kept reuses the queue's memory, and never gets ahead of what the loops have read.
	kept := queue[T]{offsets: w.queue.offsets[:0], gets: w.queue.gets[:0], writes: w.queue.writes[:0]}
	for v, offsets := range w.queue.getRuns {
		if v.rank == target {
			kept.push(*v, offsets...)
		} else {
			w.parkedFor(v.rank).push(*v, offsets...)
		}
	}
	w.eachWrite(func(rank int, write []byte) {
		if rank == target {
			kept.writes = append(kept.writes, write...)
		} else {
			q := w.parkedFor(rank)
			q.writes = append(q.writes, write...)
		}
	})
	clear(w.queue.gets[len(kept.gets):])
	w.queue = kept
	if q := w.parked[target]; q != nil {
		w.queue.prepend(q)
		delete(w.parked, target)
	}
}

func (w *Window[T]) parkedFor(rank int) *queue[T] {
	q := w.parked[rank]
	if q == nil {
		if w.parked == nil {
			w.parked = map[int]*queue[T]{}
		}
		q = new(queue[T])
		w.parked[rank] = q
	}
	return q
}

// unpark puts all parked accesses back in the queue.
func (w *Window[T]) unpark() {
	if len(w.parked) == 0 {
		return
	}
	var earlier queue[T]
	for _, rank := range slices.Sorted(maps.Keys(w.parked)) {
		earlier.extend(w.parked[rank])
	}
	w.queue.prepend(&earlier)
	clear(w.parked)
}

func (q *queue[T]) extend(later *queue[T]) {
	for v, offsets := range later.getRuns {
		q.push(*v, offsets...)
	}
	q.bulk, q.writes = q.bulk+later.bulk, append(q.writes, later.writes...)
}

// prepend uses earlier up.
func (q *queue[T]) prepend(earlier *queue[T]) {
	earlier.extend(q)
	q.reset()
	q.extend(earlier)
}

// A stagedGet is the second half of a get into the rank's own exposed memory, which other gets must
// first see as it was.
type stagedGet[T any] struct{ dst, staged []T }

// divert sends the gets that would overwrite exposed memory to the stage, and all after them, so that
// they land in the order of issue.
func (w *Window[T]) divert() {
	lo, hi := bounds(w.local)
	for v, offsets := range w.queue.getRuns {
		dst := v.filled(len(offsets))
		if from, to := bounds(dst); from < hi && lo < to || len(w.stagedGets) > 0 {
			start := len(w.stage)
			w.stage = append(w.stage, dst...)
			v.dst = w.stage[start:]
			w.stagedGets = append(w.stagedGets, stagedGet[T]{dst, v.dst})
		}
	}
}

// bounds returns addresses. They hold, since memory that a window refers to is not on a stack.
func bounds[T any](s []T) (lo, hi uintptr) {
	lo = uintptr(unsafe.Pointer(unsafe.SliceData(s)))
	return lo, lo + uintptr(len(s))*unsafe.Sizeof(s[0])
}

func (w *Window[T]) land() {
	for _, l := range w.stagedGets {
		copy(l.dst, l.staged)
	}
}

// forget drops the queue, and what was derived from it.
func (w *Window[T]) forget() {
	w.queue.reset()
	clear(w.stagedGets)
	clear(w.stage)
	w.stagedGets, w.stage = w.stagedGets[:0], w.stage[:0]
	for _, proc := range w.procs {
		p := &w.batches[proc]
		*p = fenceBatch{gets: getList{data: p.gets.data[:0]}, writes: p.writes[:0]}
	}
	w.procs = w.procs[:0]
}
