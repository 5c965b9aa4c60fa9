package window

import (
	"encoding/binary"
	"iter"
	"unsafe"

	"github.com/troupe/troupe/internal/codec"
	"github.com/troupe/troupe/internal/comm"
	"github.com/troupe/troupe/internal/wire"
)

// A get is a queued read. It is kept to four words, since a fence writes and reads each once.
type get[T any] struct {
	first *T // of count elements
	span
}

func (g *get[T]) dst() []T { return unsafe.Slice(g.first, g.count) }

// volleys yields the runs of gets that differ only in offset and destination. What is decided once
// for a volley need not be for each get.
func volleys[T any](gets []get[T]) iter.Seq[[]get[T]] {
	return func(yield func([]get[T]) bool) {
		for rest := gets; len(rest) > 0; {
			n, rank, count := 1, rest[0].rank, rest[0].count
			for n < len(rest) && rest[n].rank == rank && rest[n].count == count {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// appendVolley appends the rank, the count, each offset plus one, and a zero.
func appendVolley[T any](b []byte, volley []get[T]) []byte {
	b = wire.AppendInt(wire.AppendInt(b, volley[0].rank), volley[0].count)
	for i := range volley {
		b = wire.AppendInt(b, volley[i].offset+1)
	}
	return append(b, 0)
}

// read appends the values that some volleys ask for. The caller holds the target's mutex.
func (s *site[T]) read(b, volleys []byte, target int) (_ []byte, err error) {
	for len(volleys) > 0 {
		r := wire.Read(volleys)
		rank, count := r.Int(), r.Int()
		seg := s.segmentFor(target, rank)
		if volleys = r.Rest(); seg == nil || count == 0 || count > len(seg.memory) {
			return b, comm.ErrGarbled
		}
		for memory := seg.memory; ; {
			next, size := binary.Uvarint(volleys)
			if size <= 0 || next > uint64(len(memory)-count)+1 {
				return b, comm.ErrGarbled
			}
			if volleys = volleys[size:]; next == 0 {
				break
			}
			if b, err = s.values.append(b, memory[next-1:][:count]); err != nil {
				return b, err
			}
		}
	}
	return b, nil
}

// fill completes the queue's gets in the order of issue, from this site's memory or from the replies
// in its parcels. The mutexes of the targets at this site are held.
func (w *Window[T]) fill() (err error) {
	s := w.site
	for volley := range volleys(w.gets) {
		rank := volley[0].rank
		if seg := s.segmentOf(rank); seg != nil {
			err = s.values.fillFromMemory(volley, seg.memory)
		} else {
			err = s.values.fillFromReply(volley, &w.parcels[s.places[rank].site].reply)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *elements[T]) fillFromMemory(volley []get[T], memory []T) (err error) {
	if e.plain && volley[0].count == 1 {
		for i := range volley {
			*volley[i].first = memory[volley[i].offset]
		}
		return nil
	}
	for i := 0; i < len(volley) && err == nil; i++ {
		g := &volley[i]
		err = e.copy(g.dst(), memory[g.offset:][:g.count])
	}
	return err
}

func (e *elements[T]) fillFromReply(volley []get[T], reply *wire.Reader) (err error) {
	if e.plain && volley[0].count == 1 {
		for i, v := range codec.View[T](reply.Take(len(volley) * e.size)) {
			*volley[i].first = v
		}
		return reply.Err()
	}
	for i := 0; i < len(volley) && err == nil; i++ {
		err = e.read(reply, volley[i].dst())
	}
	return err
}
