package actor

import (
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// A payload is what an entry of a mailbox holds: an ask, or a batch of told messages for one method. Batches are what
// makes Tell fast: a sender appends a typed value, and the worker takes the lock once for them all.
type payload interface {
	// deliver runs message i as the actor.
	deliver(inc *incarnation, i int)

	// abort takes out message i, which was dropped or whose method panicked. It may be called under
	// the cell's lock, and so leaves telling anyone to the function that it returns.
	abort(c *actorCell, i int, err error) (announce func())

	// release is called under the lock, when the mailbox is done with the entry.
	release()
}

// A mailboxEntry is the mailbox's record of a payload. The cell's lock guards it, but for
// the atomics, through which the worker goes from one message to the next.
type mailboxEntry struct {
	payload    payload
	prev, next *mailboxEntry
	sender     chan error // if not nil, a Tell waits here for the entry to be admitted

	count     int32        // of its messages; fixed once the worker has started it
	settled   int32        // how many claims have been taken off mailbox.queued
	claimed   atomic.Int32 // messages before this one have been started or dropped; it may pass count
	halt      atomic.Bool  // the worker is to take the lock before the next message
	stamped   int32        // claimed, when the running message was stamped
	place     place
	unbounded bool // it is let into a full mailbox that would refuse it, and is never dropped for another
}

type place uint8

const (
	unlisted place = iota
	parked         // waiting for room
	admitted
)

// claim gives its caller the next message.
func (e *mailboxEntry) claim() (i int, ok bool) {
	n := e.claimed.Add(1)
	return int(n - 1), n <= e.count
}

func (e *mailboxEntry) exhausted() bool { return e.claimed.Load() >= e.count }

// A mailbox is a list of entries, oldest first: those admitted, then those parked.
type mailbox struct {
	head, tail *mailboxEntry
	parked     *mailboxEntry // the first that is
	current    *mailboxEntry // the one that the worker is running
	queued     int           // admitted messages that have not been claimed, or were since the last settle
}

func (m *mailbox) append(e *mailboxEntry) {
	if e.prev = m.tail; e.prev != nil {
		e.prev.next = e
	} else {
		m.head = e
	}
	m.tail = e
}

// remove takes e out with whatever it still holds, and releases it.
func (m *mailbox) remove(e *mailboxEntry) {
	if e.place == admitted {
		m.queued -= int(e.count - e.settled)
	}
	if m.parked == e {
		m.parked = e.next
	}
	if e.prev != nil {
		e.prev.next = e.next
	} else {
		m.head = e.next
	}
	if e.next != nil {
		e.next.prev = e.prev
	} else {
		m.tail = e.prev
	}
	e.prev, e.next, e.place = nil, nil, unlisted
	e.payload.release()
}

func (m *mailbox) settle(e *mailboxEntry) {
	claimed := min(e.claimed.Load(), e.count)
	m.queued -= int(claimed - e.settled)
	e.settled = claimed
}

// hasRoom looks at the worker's progress only if it must, as that memory is on the worker's core.
func (m *mailbox) hasRoom(size int) bool {
	if m.queued >= size && m.current != nil {
		m.settle(m.current)
	}
	return m.queued < size
}

// open returns the last entry if one more message may be added to it, and otherwise nil.
func (m *mailbox) open(size int) payload {
	if m.tail == nil || m.tail == m.current || m.parked != nil || !m.hasRoom(size) {
		return nil
	}
	return m.tail.payload
}

// openOnCredit is open for a message whose sender does not wait. That may join a parked entry too, or else
// a full mailbox would take a stream of such messages one at a time.
func (m *mailbox) openOnCredit(size int) payload {
	if m.parked != nil {
		return m.tail.payload
	}
	return m.open(size)
}

// extend counts a message that was added to the entry that either returned.
func (m *mailbox) extend() {
	if m.tail.count++; m.tail.place == admitted {
		m.queued++
	}
}

// admit lets parked entries in while there is room.
func (m *mailbox) admit(size int) {
	for m.parked != nil && m.hasRoom(size) {
		e := m.parked
		m.parked, e.place = e.next, admitted
		m.queued += int(e.count)
		if e.sender != nil {
			e.sender <- nil
			e.sender = nil
		}
	}
}

func (m *mailbox) interrupt() {
	if m.current != nil {
		m.current.halt.Store(true)
	}
}

// startNext gives the worker the oldest entry, and claims its next message.
func (m *mailbox) startNext(size int) (e *mailboxEntry, claimed int) {
	m.admit(size)
	e, m.current = m.head, m.head
	claimed, _ = e.claim()
	m.admit(size)
	if halt := m.parked != nil; halt != e.halt.Load() {
		e.halt.Store(halt)
	}
	return e, claimed
}

func (m *mailbox) endCurrent() {
	if e := m.current; e != nil {
		m.current = nil
		if m.settle(e); e.exhausted() {
			m.remove(e)
		}
	}
}

// accept puts an entry of one message in the mailbox, by the overflow policy. Under Block it may be
// left parked. The caller holds the lock, and after releasing it calls dropped, if that is not nil.
func (c *actorCell) accept(e *mailboxEntry) (dropped func(), err error) {
	m := &c.box
	if c.closed {
		return nil, stoppedBy(c.ensureCold().reason)
	}
	e.count = 1
	switch {
	case m.parked == nil && m.hasRoom(c.size):
	case c.whenFull == Block:
		m.append(e)
		if e.place = parked; m.parked == nil {
			m.parked = e
		}
		// The worker checks halt after each claim, so either it sees this or admit sees the claim.
		m.interrupt()
		m.admit(c.size)
		return nil, nil
	case e.unbounded:
	case c.whenFull == Reject:
		return nil, fmt.Errorf("%w: it holds %s", ErrFull, fault.Count(c.size, "message"))
	default:
		dropped = c.dropOldest()
	}
	m.append(e)
	e.place = admitted
	m.queued++
	return dropped, nil
}

var errDropped = fmt.Errorf("%w: dropped for a newer message", ErrFull)

func (c *actorCell) dropOldest() (dropped func()) {
	for e := c.box.head; e != nil; e = e.next {
		if e.unbounded || e.exhausted() {
			continue
		}
		if i, ok := e.claim(); ok {
			dropped = e.payload.abort(c, i, errDropped)
			if c.box.settle(e); e.exhausted() && e != c.box.current {
				c.box.remove(e)
			}
			return dropped
		}
	}
	return nil
}

// post is accept for an entry whose sender does not wait for room.
func (c *actorCell) post(e *mailboxEntry) (dropped func(), err error) {
	c.mu.Lock()
	return c.postAndUnlock(e)
}

func (c *actorCell) postAndUnlock(e *mailboxEntry) (dropped func(), err error) {
	if dropped, err = c.accept(e); err != nil {
		c.mu.Unlock()
		return nil, err
	}
	c.unlockAndWake()
	return dropped, nil
}

// withdraw takes back an entry of one message, and reports whether that was before it started.
func (c *actorCell) withdraw(e *mailboxEntry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.place == unlisted || e.exhausted() {
		return false
	}
	c.box.remove(e)
	c.box.admit(c.size)
	return true
}

// closeMailbox refuses new messages, and those of senders that wait for room. The caller holds the lock.
func (c *actorCell) closeMailbox() {
	c.closed = true
	for e := c.box.parked; e != nil; {
		next := e.next
		if e.sender != nil {
			e.sender <- stoppedBy(c.ensureCold().reason)
			c.box.remove(e)
		}
		e = next
	}
	if c.cold != nil && c.cold.endBackoff != nil {
		close(c.cold.endBackoff)
		c.cold.endBackoff = nil
	}
}

// empty drops every message that has not started. The caller holds the lock, and after releasing
// it calls the functions.
func (c *actorCell) empty(err error) (dropped []func()) {
	for e := c.box.head; e != nil; {
		for i, ok := e.claim(); ok; i, ok = e.claim() {
			dropped = append(dropped, e.payload.abort(c, i, err))
		}
		next := e.next
		if e != c.box.current {
			c.box.remove(e)
		}
		e = next
	}
	return dropped
}

// refusal says why the actor takes no messages, or is nil if it does.
func (c *actorCell) refusal() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return stoppedBy(c.ensureCold().reason)
	}
	return nil
}
