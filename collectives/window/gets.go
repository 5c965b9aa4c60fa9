package window

import (
	"encoding/binary"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A getRun is a run of gets of one length from one rank, whose destinations lie side by side, as
// ghosts do. What is decided once for a getRun need not be for each get.
type getRun[T any] struct {
	dst         []T // from the first destination on; it may go on past the last
	rank, count int
	first       int // index of its first offset in the queue
}

// filled returns the destinations of so many gets.
func (v *getRun[T]) filled(gets int) []T { return v.dst[:gets*v.count] }

// getRuns yields each getRun with its offsets.
func (q *queue[T]) getRuns(yield func(*getRun[T], []int) bool) {
	for i := range q.gets {
		v, end := &q.gets[i], len(q.offsets)
		if i+1 < len(q.gets) {
			end = q.gets[i+1].first
		}
		if !yield(v, q.offsets[v.first:end]) {
			return
		}
	}
}

func (q *queue[T]) push(v getRun[T], offsets ...int) {
	v.first = len(q.offsets)
	q.gets, q.offsets = append(q.gets, v), append(q.offsets, offsets...)
}

// A getList is gets as they travel: for each run of one rank and count, those two, each offset plus
// one, and a zero.
type getList struct {
	data        []byte
	rank, count int // of the last run
}

func (l *getList) add(rank, count int, offsets []int) {
	b := l.data
	if len(b) > 0 && rank == l.rank && count == l.count {
		b = b[:len(b)-1]
	} else {
		b = wire.AppendInt(wire.AppendInt(b, rank), count)
	}
	for _, offset := range offsets {
		b = wire.AppendInt(b, offset+1)
	}
	*l = getList{append(b, 0), rank, count}
}

// read appends the values that a wish list asks for. The caller holds the target's mutex.
func (s *procShare[T]) read(b, wishes []byte, target int) (_ []byte, err error) {
	for len(wishes) > 0 {
		r := wire.Read(wishes)
		rank, count := r.Int(), r.Int()
		seg := s.segmentFor(target, rank)
		if wishes = r.Rest(); seg == nil || count == 0 || count > len(seg.memory) {
			return b, comm.ErrGarbled
		}
		for memory := seg.memory; ; {
			next, size := binary.Uvarint(wishes)
			if size <= 0 || next > uint64(len(memory)-count)+1 {
				return b, comm.ErrGarbled
			}
			if wishes = wishes[size:]; next == 0 {
				break
			}
			if b, err = s.values.append(b, memory[next-1:][:count]); err != nil {
				return b, err
			}
		}
	}
	return b, nil
}

// fill completes the queue's gets in the order of issue, from this process's memory or from the replies
// in its batches. The mutexes of the targets at this process are held.
func (w *Window[T]) fill() (err error) {
	s := w.proc
	for v, offsets := range w.queue.getRuns {
		dst := v.filled(len(offsets))
		if seg := s.segmentOf(v.rank); seg != nil {
			err = s.values.fillFromMemory(dst, v.count, offsets, seg.memory)
		} else {
			err = s.values.fillFromReply(dst, v.count, &w.batches[s.places[v.rank].proc].reply)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *elements[T]) fillFromMemory(dst []T, count int, offsets []int, memory []T) error {
	if e.plain && count == 1 {
		dst = dst[:len(offsets)]
		for i, offset := range offsets {
			dst[i] = memory[offset]
		}
		return nil
	}
	for i, offset := range offsets {
		if err := e.copy(dst[i*count:][:count], memory[offset:][:count]); err != nil {
			return err
		}
	}
	return nil
}

func (e *elements[T]) fillFromReply(dst []T, count int, reply *wire.Reader) (err error) {
	if e.plain {
		copy(codec.Bytes(dst), reply.Take(len(dst)*e.size))
		return reply.Err()
	}
	for ; len(dst) > 0 && err == nil; dst = dst[count:] {
		err = e.read(reply, dst[:count])
	}
	return err
}
