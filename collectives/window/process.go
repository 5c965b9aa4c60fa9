package window

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A procShare is the share of a window that belongs to the ranks which reach each other in memory.
//
// Locks nest in this order: procShare.mu, segment.mu by position, procShare.callsMu.
type procShare[T any] struct {
	index, procs int
	port         *comm.Port
	values       *elements[T]
	places       []place      // by rank
	windows      []*Window[T] // by position
	segments     []segment[T] // by position

	fencing fencing

	// A rank may leave a fence and send a request before this process has applied that fence's writes.
	// Such a request is early, and waits.
	mu     sync.Mutex
	fences atomic.Uint64 // that this process has been through; written under mu
	early  []request

	callsMu  sync.Mutex
	calls    map[uint64]*call // that await an answer
	lastCall uint64
}

// A place says where a rank's memory is, and how long.
type place struct {
	length    int
	proc, pos int32
}

// A segment is the memory of one rank of this process.
type segment[T any] struct {
	mu      sync.Mutex // held for each single access or batch; a rank's Lock is in locks
	memory  []T
	closed  bool
	operand []T // room for what is combined with memory
	locks   lockTable
}

func newProcShare[T any](r *comm.Round, values *elements[T]) *procShare[T] {
	s := &procShare[T]{
		index: r.Proc(), procs: r.Procs(), values: values,
		places:   make([]place, r.Size()),
		segments: make([]segment[T], len(r.Ranks())),
		calls:    map[uint64]*call{},
	}
	for rank := range s.places {
		pos, _ := r.Position(rank)
		s.places[rank] = place{proc: int32(r.ProcOf(rank)), pos: int32(pos)}
	}
	for pos := range r.Ranks() {
		s.windows = append(s.windows, r.Value(pos).(*Window[T]))
	}
	return s
}

// segmentOf returns a rank's memory, or nil unless that is at this process.
func (s *procShare[T]) segmentOf(rank int) *segment[T] {
	if rank >= len(s.places) || int(s.places[rank].proc) != s.index {
		return nil
	}
	return &s.segments[s.places[rank].pos]
}

// enter returns a rank's segment with its mutex held, or nil if the rank is elsewhere or has left.
// One who waits for a rank that has left is told by the communicator, which says why.
func (s *procShare[T]) enter(rank int) *segment[T] {
	seg := s.segmentOf(rank)
	if seg == nil || s.port.Returned(rank) {
		return nil
	}
	if seg.mu.Lock(); seg.closed {
		seg.mu.Unlock()
		return nil
	}
	return seg
}

func (seg *segment[T]) close() {
	seg.mu.Lock()
	defer seg.mu.Unlock()
	seg.memory, seg.operand, seg.closed = nil, nil, true
	seg.locks.close()
}

// room returns n elements for an operand.
func (seg *segment[T]) room(n int) []T {
	seg.operand = slices.Grow(seg.operand[:0], n)
	return seg.operand[:n]
}

// everyRank is the target of a batch for which all the process's segments are held.
const everyRank = -1

// segmentFor returns a rank's memory, or nil if a batch for target may not touch it.
func (s *procShare[T]) segmentFor(target, rank int) *segment[T] {
	if target != everyRank && target != rank {
		return nil
	}
	return s.segmentOf(rank)
}

// locate reads a span of a batch for target, and returns its elements, or nil if there are none such.
func (s *procShare[T]) locate(r *wire.Reader, target int) (*segment[T], []T) {
	at := readSpan(r)
	seg := s.segmentFor(target, at.rank)
	if seg == nil || at.count == 0 || !at.within(len(seg.memory)) {
		return nil, nil
	}
	return seg, seg.memory[at.offset:][:at.count]
}

// apply carries out a list of writes. The caller holds the target's mutex.
func (s *procShare[T]) apply(writes []byte, target int) (err error) {
	for r := wire.Read(writes); r.Len() > 0 && err == nil; {
		seg, run := s.locate(&r, target)
		switch op := Op(r.Byte()); {
		case run == nil || !s.values.has(op):
			return comm.ErrGarbled
		case op == Replace:
			err = s.values.read(&r, run)
		default:
			operand := seg.room(len(run))
			if err = s.values.read(&r, operand); err == nil {
				s.values.combine(op, run, operand)
			}
		}
	}
	return err
}
