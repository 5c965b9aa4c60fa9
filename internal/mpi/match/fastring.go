package match

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/kernel"
)

// A fastRing takes small messages to a busy mailbox without its lock, so that one cache line a message
// moves between cores, where the lock and the queues would take half a dozen. Messages in the ring
// count as being in the mailbox: whoever holds the lock drains them first.
type fastRing struct {
	slots  [ringSlots]ringSlot
	bodies [ringSlots]*[ringBytes]byte // for what does not fit its slot; made when first needed

	tail  atomic.Uint64 // slots that senders have taken
	limit atomic.Uint64 // what tail may reach, as of when a sender last read head
	_     [64]byte
	head  atomic.Uint64 // slots that have been drained
	_     [64]byte
	// shut sends senders to the lock: a receive must be woken, or the mailbox may be full.
	shut     atomic.Bool
	bypasses atomic.Uint64 // messages that came by the lock
}

const (
	ringSlots = 128
	// ringBytes is the longest message that a ring takes, and the most room with which a receive
	// always watches the ring. With more, it offers the room, which saves a copy.
	ringBytes = 1024
	ringCost  = ringSlots * (overhead + ringBytes)
	// ringAfter is how many small messages show that a mailbox repays the memory of a ring.
	ringAfter = 64
	// trustAfter is how many small messages in a row make a receive with more room watch the ring too.
	// A large one then costs a copy, which is about what that many small ones save.
	trustAfter = 16
	// claimAhead is how many slots ahead a sender fetches. A store that others must see in order waits
	// for its cache line, which the receiver has had since the lap before.
	claimAhead = 4
)

// A run is the messages that a rank has taken from the ring, from one sender, without sending any.
//
// A receiver that keeps up with such a stream polls the very cache line that the sender is about to write,
// and each message then waits for that line to cross between the cores twice. So once it has caught up, it
// looks away for a moment, and the sender gets some lines ahead.
type run struct {
	source, length int         // guarded by the mailbox's lock
	broken         atomic.Bool // the rank has sent
}

const (
	streamAfter    = 3   // messages in a run
	headStartPolls = 400 // about a microsecond
)

func (r *run) add(source int) {
	if source != r.source {
		r.source, r.length = source, 0
	}
	r.length = min(r.length+1, streamAfter)
}

// headStart returns how many polls a receive that has found the ring empty should skip.
func (r *run) headStart() int {
	if r.broken.Load() {
		r.broken.Store(false)
		r.length = 0
	}
	if r.length < streamAfter {
		return 0
	}
	return headStartPolls
}

// A ringSlot fills one cache line.
type ringSlot struct {
	position            atomic.Uint64 // one more than its place in the ring, written last
	typ                 *codec.Type
	sent                time.Duration
	source, tag, length int32 // length is -1 for nil
	data                [smallBytes]byte
	_                   [4]byte
}

func (s *ringSlot) envelope() Envelope { return Envelope{int(s.source), int(s.tag), s.typ, s.sent} }

// put reports whether there was a slot for the message.
func (r *fastRing) put(e Envelope, data []byte) bool {
	for {
		at := r.tail.Load()
		if at >= r.limit.Load() {
			limit := r.head.Load() + ringSlots
			if r.limit.Store(limit); at >= limit {
				return false
			}
		}
		if r.tail.CompareAndSwap(at, at+1) {
			s := &r.slots[at%ringSlots]
			s.typ, s.sent, s.source, s.tag, s.length = e.Type, e.Sent, int32(e.Source), int32(e.Tag), int32(len(data))
			if copy(r.room(at, len(data)), data); data == nil {
				s.length = -1
			}
			s.position.Store(at + 1)
			kernel.Claim(unsafe.Pointer(&r.slots[(at+claimAhead)%ringSlots]))
			return true
		}
	}
}

// published returns the slot at a place, or nil if its message is not there yet.
func (r *fastRing) published(at uint64) *ringSlot {
	if s := &r.slots[at%ringSlots]; s.position.Load() == at+1 {
		return s
	}
	return nil
}

// room returns where the message in a slot keeps its data.
func (r *fastRing) room(at uint64, length int) []byte {
	if length <= smallBytes {
		return r.slots[at%ringSlots].data[:length]
	}
	body := &r.bodies[at%ringSlots]
	if *body == nil {
		*body = new([ringBytes]byte)
	}
	return (*body)[:length]
}

// data returns that of a published message, which lasts until head passes it.
func (r *fastRing) data(at uint64) []byte {
	if length := r.slots[at%ringSlots].length; length >= 0 {
		return r.room(at, int(length))
	}
	return nil
}
