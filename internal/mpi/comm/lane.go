package comm

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/kernel"
)

// A lane takes small letters to a busy mailbox without its lock, so that one cache line a letter
// moves between cores, where the lock and the queues would take half a dozen. Letters in the lane
// count as being in the mailbox: whoever holds the lock drains them first.
type lane struct {
	cells  [laneCells]cell
	bodies [laneCells]*[laneLetter]byte // for what does not fit its cell; made when first needed

	tail  atomic.Uint64 // cells that senders have taken
	limit atomic.Uint64 // what tail may reach, as of when a sender last read head
	_     [64]byte
	head  atomic.Uint64 // cells that have been drained
	_     [64]byte
	// shut sends senders to the lock: a receiver must be woken, or a share may be full.
	shut     atomic.Bool
	bypasses atomic.Uint64 // letters that came by the lock
}

const (
	laneCells = 128
	// laneLetter is the longest letter that a lane takes, and the most room with which a receiver
	// watches the lane. With more, it offers the room, which saves a copy.
	laneLetter = 1024
	laneCost   = laneCells * (letterCost + laneLetter)
	// laneAfter is how many small letters show that a mailbox repays the memory of a lane.
	laneAfter = 64
	// claimAhead is how many cells ahead a sender fetches. A store that others must see in order waits
	// for its cache line, which the receiver has had since the lap before.
	claimAhead = 4
)

type cell struct {
	position            atomic.Uint64 // one more than its place in the lane, written last
	kind                *codec.Type
	source, tag, length int32 // length is -1 for nil
	data                [smallLetter]byte
	_                   [12]byte
}

func (l *lane) put(e *envelope, data []byte) bool {
	for {
		at := l.tail.Load()
		if at >= l.limit.Load() {
			limit := l.head.Load() + laneCells
			if l.limit.Store(limit); at >= limit {
				return false
			}
		}
		if l.tail.CompareAndSwap(at, at+1) {
			c := &l.cells[at%laneCells]
			c.kind, c.source, c.tag, c.length = e.kind, int32(e.source), int32(e.tag), int32(len(data))
			if copy(l.room(at, len(data)), data); data == nil {
				c.length = -1
			}
			c.position.Store(at + 1)
			kernel.Claim(unsafe.Pointer(&l.cells[(at+claimAhead)%laneCells]))
			return true
		}
	}
}

func (l *lane) published(at uint64) *cell {
	if c := &l.cells[at%laneCells]; c.position.Load() == at+1 {
		return c
	}
	return nil
}

// room returns where the letter in a cell keeps its data.
func (l *lane) room(at uint64, length int) []byte {
	if length <= smallLetter {
		return l.cells[at%laneCells].data[:length]
	}
	body := &l.bodies[at%laneCells]
	if *body == nil {
		*body = new([laneLetter]byte)
	}
	return (*body)[:length]
}

func (l *lane) open(at uint64) (Status, []byte) {
	c := &l.cells[at%laneCells]
	status := Status{int(c.source), int(c.tag)}
	if c.length < 0 {
		return status, nil
	}
	return status, l.room(at, int(c.length))
}

// sendByLane reports whether it has delivered a letter to c.
func (c *Comm) sendByLane(e *envelope, data []byte) bool {
	l := c.lane.Load()
	if l == nil || len(data) > laneLetter || l.shut.Load() || !l.put(e, data) {
		return false
	}
	if l.shut.Load() { // it may have been shut and drained just before
		c.box.mu.Lock()
		c.drain()
		c.box.mu.Unlock()
	}
	return true
}

// The methods below need c.box.mu.

// drain moves all letters from the lane to their receivers or to the queues.
func (c *Comm) drain() {
	l, box := c.lane.Load(), &c.box
	if l == nil {
		return
	}
	at, end := l.head.Load(), l.tail.Load()
	if at == end {
		return
	}
	for ; at < end; at++ {
		for l.published(at) == nil {
			runtime.Gosched() // its sender is between two stores
		}
		status, data := l.open(at)
		e := envelope{source: status.Source, tag: status.Tag, kind: l.cells[at%laneCells].kind}
		f := box.flow(e.source)
		f.count(len(data))
		if r := box.claim(&e); r != nil {
			r.hand(&e, data, nil)
		} else if !c.freed.Load() {
			c.charge(f, int64(len(data))+letterCost)
			box.keep(f, &e, data, nil)
		}
	}
	l.head.Store(at)
}

// charge counts a letter against the share of a rank of this process.
func (c *Comm) charge(f *flow, cost int64) {
	if f.used += cost; f.used > c.group.share-laneCost {
		c.shutLane()
	}
}

func (c *Comm) shutLane() {
	if l := c.lane.Load(); l != nil && !l.shut.Load() {
		l.shut.Store(true)
	}
}

// bypassed notes a letter that has come by the lock, and opens a lane if it is time to.
func (c *Comm) bypassed(length int, near bool) {
	if l := c.lane.Load(); l != nil {
		l.bypasses.Add(1)
	} else if near && length <= laneLetter {
		if c.box.smalls++; c.box.smalls >= laneAfter && c.group.share > 2*laneCost && c.self.waiter.CanSpin(0) {
			l = new(lane)
			l.shut.Store(true)
			c.lane.Store(l)
		}
	}
}

// takeFromLane calls take with the data of the next letter, if that matches and nothing is ahead of
// it. With poll it waits a little for the letter, and releases the lock meanwhile.
func (c *Comm) takeFromLane(l *lane, from, tag int, kind *codec.Type, poll bool, take func([]byte)) (Status, bool) {
	box := &c.box
	if box.letters.oldest != nil || len(box.receivers) > 0 {
		return Status{}, false
	}
	if l.shut.Load() {
		l.shut.Store(false) // nobody waits, and no share is in use
	}
	at := l.head.Load()
	next := l.published(at)
	if next == nil && poll {
		bypasses := l.bypasses.Load()
		box.mu.Unlock()
		c.self.waiter.Spin(0, func() bool { return l.published(at) != nil || l.bypasses.Load() != bypasses })
		box.mu.Lock()
		return c.takeFromLane(l, from, tag, kind, false, take)
	}
	if next == nil || next.kind.ID != kind.ID {
		return Status{}, false
	}
	status, data := l.open(at)
	if !status.matches(from, tag) {
		return Status{}, false
	}
	take(data)
	box.flow(status.Source).count(len(data))
	l.head.Store(at + 1)
	return status, true
}
