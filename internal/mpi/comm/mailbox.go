package comm

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/credit"
	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/natsbus"
)

// A mailbox matches the letters to one rank of a communicator with that rank's receives.
// No letter in it matches a receiver that waits in it.
type mailbox struct {
	mu        sync.Mutex
	receivers []*receiver // oldest first
	recent    *flow
	flows     map[int]*flow
	letters   queue
	spare     *letter // a list, by next[byArrival]
	spares    int
	smalls    int // small letters from this process, until there is a lane

	firstTaken atomic.Bool
	first      receiver // saves the usual, single receive an allocation

	index *tagIndex // nil unless it has a letter
}

// A flow is the traffic between a mailbox's rank and one other.
type flow struct {
	rank    int
	letters queue // from it

	arrived, arrivedBytes uint64 // from it, ever

	// Of a rank of the same process, what it has in this mailbox. Of any other, what this rank has in
	// that one's mailbox, or has had and not been repaid for.
	used    int64
	blocked []*park.Signal // senders that wait for used to fall

	ledger credit.Ledger // what a rank of another process has in this mailbox
	share  int64         // and may have, by its own account
	kind   *codec.Type   // of its latest letter
}

// letterCost is what a letter takes of its sender's share, besides its data.
const letterCost = 128

// A letter is a message between ranks. It is in two queues, so that a receive from one rank need
// not pass over the letters of others.
type letter struct {
	envelope
	flow       *flow
	prev, next [2]*letter
}

const (
	byArrival = iota
	bySource
)

type envelope struct {
	source, tag int
	kind        *codec.Type
	data        []byte
	owned       bool             // data may be kept: it is neither small nor the receiver's own room
	large       *natsbus.Message // that data is part of, if that is worth recycling
	small       [3]uint64
}

const smallLetter = 24

// address copies all but the data from another envelope.
func (e *envelope) address(like *envelope) {
	e.source, e.tag, e.kind, e.large = like.source, like.tag, like.kind, like.large
}

// fill gives the envelope its own data. private, if not nil, is a copy of data that it may keep.
func (e *envelope) fill(data, private []byte) {
	switch {
	case private != nil || data == nil:
		e.data, e.owned = private, true
	case len(data) <= smallLetter:
		e.data, e.owned = append(codec.Bytes(e.small[:])[:0], data...), false
	default:
		e.data, e.owned = clone(data), true
	}
}

// clone is bytes.Clone, less the leak of its argument to the heap.
func clone(data []byte) []byte {
	c := make([]byte, len(data))
	copy(c, data)
	return c
}

func (e *envelope) matches(from, tag int) bool {
	return Status{e.source, e.tag}.matches(from, tag)
}

func (e *envelope) cost() int64 { return int64(len(e.data)) + letterCost }

type queue struct{ oldest, newest *letter }

func (q *queue) push(l *letter, by int) {
	if l.prev[by], l.next[by] = q.newest, nil; q.newest != nil {
		q.newest.next[by] = l
	} else {
		q.oldest = l
	}
	q.newest = l
}

func (q *queue) remove(l *letter, by int) {
	prev, next := l.prev[by], l.next[by]
	if prev != nil {
		prev.next[by] = next
	} else {
		q.oldest = next
	}
	if next != nil {
		next.prev[by] = prev
	} else {
		q.newest = prev
	}
}

// A receiver is a receive or probe that waits. Whoever removes it from the mailbox fills in got and
// fires signal.
type receiver struct {
	signal    park.Signal
	got       envelope
	from, tag int
	kind      *codec.Type // nil for a probe
	room      []byte      // memory of the destination, which a sender may copy to
}

// hand gives a letter to a receiver that has been claimed.
func (r *receiver) hand(e *envelope, data, private []byte) {
	r.got.address(e)
	if private == nil && len(data) > smallLetter && len(data) <= len(r.room) {
		r.got.data, r.got.owned = r.room[:copy(r.room, data)], false
	} else {
		r.got.fill(data, private)
	}
	r.signal.Fire()
}

func (b *mailbox) flow(rank int) *flow {
	if b.recent != nil && b.recent.rank == rank {
		return b.recent
	}
	f := b.flows[rank]
	if f == nil {
		if b.flows == nil {
			b.flows = map[int]*flow{}
		}
		f = &flow{rank: rank}
		b.flows[rank] = f
	}
	b.recent = f
	return f
}

// find returns the oldest matching letter.
func (b *mailbox) find(from, tag int) *letter {
	l, by := b.letters.oldest, byArrival
	if l != nil && from != AnySource {
		l, by = b.flow(from).letters.oldest, bySource
	}
	for passed := 0; l != nil && !l.matches(from, tag); passed++ {
		if passed == mostPassed && tag != AnyTag { // which passes over only troupe's own few letters
			return b.lookUp(from, tag)
		}
		l = l.next[by]
	}
	return l
}

// claim removes and returns the oldest receiver that takes a letter in such an envelope.
func (b *mailbox) claim(e *envelope) *receiver {
	for i, r := range b.receivers {
		if r.kind != nil && r.kind.ID == e.kind.ID && e.matches(r.from, r.tag) {
			b.receivers = slices.Delete(b.receivers, i, i+1)
			return r
		}
	}
	return nil
}

// keep queues a letter that no receiver has claimed, and shows it to the probes and the receivers
// of other types that match it.
func (b *mailbox) keep(f *flow, e *envelope, data, private []byte) {
	l := b.spare
	if l != nil {
		b.spare = l.next[byArrival]
		b.spares--
	} else {
		l = new(letter)
	}
	l.flow = f
	l.address(e)
	l.fill(data, private)
	b.letters.push(l, byArrival)
	f.letters.push(l, bySource)

	if len(b.receivers) > 0 {
		b.receivers = slices.DeleteFunc(b.receivers, func(r *receiver) bool {
			if !l.matches(r.from, r.tag) {
				return false
			}
			r.got.address(&l.envelope)
			r.signal.Fire()
			return true
		})
	}
}

// remove takes out a letter that is the oldest of its source and tag. It must not be used afterwards.
func (b *mailbox) remove(l *letter) {
	const mostSpares = 128
	if b.index != nil {
		b.unindex(l)
	}
	b.letters.remove(l, byArrival)
	l.flow.letters.remove(l, bySource)
	if b.spares < mostSpares {
		l.data, l.large, l.prev, l.next = nil, nil, [2]*letter{}, [2]*letter{byArrival: b.spare}
		b.spare = l
		b.spares++
	}
}

// repay returns credit, and wakes the senders that were waiting for it.
func (f *flow) repay(cost, share int64) {
	if f.used -= cost; f.used < share && f.blocked != nil {
		for _, s := range f.blocked {
			s.Fire()
		}
		f.blocked = nil
	}
}
