package window

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"unsafe"

	"github.com/troupe/troupe/internal/wire"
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
	gets   []get[T]
	bulk   int    // elements in the gets of more than one
	writes []byte // each a span, an Op and a run of values: as they travel
}

// reset empties the queue, keeps its memory, and lets go of the caller's.
func (q *queue[T]) reset() {
	clear(q.gets)
	q.gets, q.bulk, q.writes = q.gets[:0], 0, q.writes[:0]
}

// eachWrite calls f with the target and the whole of each queued write.
func (w *Window[T]) eachWrite(f func(rank int, write []byte)) {
	for r := wire.Read(w.writes); r.Len() > 0; {
		rest := w.writes[len(w.writes)-r.Len():]
		at := readSpan(&r)
		r.Byte()
		w.site.values.skip(&r, at.count)
		f(at.rank, rest[:len(rest)-r.Len()])
	}
}

// narrowTo leaves in the queue just the accesses to one rank. The others are parked by target, so
// that flushing many ranks in turn looks at each access only once.
func (w *Window[T]) narrowTo(target int) {
	gets, writes := w.gets[:0], w.writes[:0]
	for _, g := range w.gets {
		if g.rank == target {
			gets = append(gets, g)
		} else {
			q := w.parkedFor(g.rank)
			q.gets = append(q.gets, g)
		}
	}
	w.eachWrite(func(rank int, write []byte) {
		if rank == target {
			writes = append(writes, write...)
		} else {
			q := w.parkedFor(rank)
			q.writes = append(q.writes, write...)
		}
	})
	clear(w.gets[len(gets):])
	w.gets, w.writes = gets, writes
	if q := w.parked[target]; q != nil {
		w.prepend(q)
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
		q := w.parked[rank]
		earlier.gets, earlier.writes = append(earlier.gets, q.gets...), append(earlier.writes, q.writes...)
	}
	w.prepend(&earlier)
	clear(w.parked)
}

func (q *queue[T]) prepend(earlier *queue[T]) {
	q.gets, q.writes = slices.Insert(q.gets, 0, earlier.gets...), slices.Insert(q.writes, 0, earlier.writes...)
}

// A landing is the second half of a get into the rank's own exposed memory, which other gets must
// first see as it was.
type landing[T any] struct{ dst, staged []T }

// divert sends the gets that would overwrite exposed memory to the stage.
func (w *Window[T]) divert() {
	lo, hi := bounds(unsafe.SliceData(w.local), len(w.local))
	for i := range w.gets {
		g := &w.gets[i]
		if from, to := bounds(g.first, g.count); from < hi && lo < to {
			start := len(w.stage)
			w.stage = append(w.stage, g.dst()...)
			w.landings = append(w.landings, landing[T]{g.dst(), w.stage[start:]})
			g.first = &w.stage[start]
		}
	}
}

// bounds returns addresses. They hold, since memory that a window refers to is not on a stack.
func bounds[T any](first *T, count int) (lo, hi uintptr) {
	lo = uintptr(unsafe.Pointer(first))
	return lo, lo + uintptr(count)*unsafe.Sizeof(*first)
}

func (w *Window[T]) land() {
	for _, l := range w.landings {
		copy(l.dst, l.staged)
	}
}

// forget drops the queue, and what was derived from it.
func (w *Window[T]) forget() {
	w.reset()
	clear(w.landings)
	clear(w.stage)
	w.landings, w.stage = w.landings[:0], w.stage[:0]
	for _, site := range w.sites {
		p := &w.parcels[site]
		*p = parcel{gets: p.gets[:0], writes: p.writes[:0]}
	}
	w.sites = w.sites[:0]
}
