package comm

import (
	"runtime"
	"sync/atomic"

	"github.com/troupe/troupe/internal/codec"
)

// A lane takes small letters to a busy mailbox without its lock, so that one cache line a letter
// moves between cores, where the lock and the queues would take half a dozen. Letters in the lane
// count as being in the mailbox: whoever holds the lock drains them first.
type lane struct {
	cells [laneCells]cell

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
	laneCost  = laneCells * (letterCost + smallLetter)
	// laneAfter is how many small letters show that a mailbox repays the memory of a lane.
	laneAfter = 64
	// pollUpTo is the most room with which a receiver watches the lane, rather than offer the room.
	pollUpTo = 1024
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
			c.kind, c.source, c.tag, c.length = e.kind, int32(e.source), int32(e.tag), int32(copy(c.data[:], data))
			if data == nil {
				c.length = -1
			}
			c.position.Store(at + 1)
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

func (c *cell) open() (envelope, []byte) {
	e := envelope{source: int(c.source), tag: int(c.tag), kind: c.kind}
	if c.length < 0 {
		return e, nil
	}
	return e, c.data[:c.length]
}

// sendByLane reports whether it has delivered a letter to c.
func (c *Comm) sendByLane(e *envelope, data []byte) bool {
	l := c.lane.Load()
	if l == nil || len(data) > smallLetter || l.shut.Load() || !l.put(e, data) {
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
		e, data := l.cells[at%laneCells].open()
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

// charge counts a letter against the share of a rank of this site.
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
	} else if near && length <= smallLetter {
		if c.box.smalls++; c.box.smalls >= laneAfter && c.group.share > 2*laneCost && c.group.job.host.hasSpareCores() {
			l = new(lane)
			l.shut.Store(true)
			c.lane.Store(l)
		}
	}
}

// takeFromLane gives r the next letter if that matches and nothing is ahead of it, and with poll
// waits a little for it. It may release the lock meanwhile.
func (c *Comm) takeFromLane(r *receiver, poll bool) bool {
	l, box := c.lane.Load(), &c.box
	if l == nil || r.kind == nil || box.letters.oldest != nil || len(box.receivers) > 0 || len(r.room) > pollUpTo {
		return false
	}
	if l.shut.Load() {
		l.shut.Store(false) // nobody waits, and no share is in use
	}
	at := l.head.Load()
	next := l.published(at)
	if next == nil && poll {
		bypasses := l.bypasses.Load()
		box.mu.Unlock()
		c.self.spin(func() bool { return l.published(at) != nil || l.bypasses.Load() != bypasses })
		box.mu.Lock()
		return c.takeFromLane(r, false)
	}
	if next == nil {
		return false
	}
	e, data := next.open()
	if e.kind.ID != r.kind.ID || !e.matches(r.from, r.tag) {
		return false
	}
	r.got.address(&e)
	r.got.fill(data, nil)
	box.flow(e.source).count(len(data))
	l.head.Store(at + 1)
	return true
}
