// Package outbox is the sender's side of a rank's move. It does no I/O.
//
// A rank's time on one host is an epoch. A host that has refused a message of an epoch refuses all
// later ones, and forwards nothing. So order is kept by a sender that holds each message until it is
// answered, sends to one epoch at a time, and sends the refused ones to the next epoch first.
package outbox

// An Outbox holds one sender's messages for one rank, oldest first. The zero value is empty.
type Outbox[M any] struct {
	first, last *Entry[M]
	next        *Entry[M] // the oldest that has not been sent in this epoch
	epoch       uint64
	refused     bool // this epoch takes no more
	flying      int  // sent and not answered
}

// An Entry is a message in an Outbox.
type Entry[M any] struct {
	Message M

	older, newer *Entry[M]
	state        state
}

type state uint8

const (
	removed state = iota
	waiting
	flying
)

// Waiting reports whether the message is yet to be sent, or to be sent again.
func (e *Entry[M]) Waiting() bool { return e.state == waiting }

// Flying reports whether the message has been sent, and its answer is due.
func (e *Entry[M]) Flying() bool { return e.state == flying }

// Push adds an entry, which must be new.
func (o *Outbox[M]) Push(e *Entry[M]) {
	if e.older, e.state = o.last, waiting; o.last != nil {
		o.last.newer = e
	} else {
		o.first = e
	}
	if o.last = e; o.next == nil {
		o.next = e
	}
}

// Next returns the entry to send now, given the rank's latest epoch, or nil.
func (o *Outbox[M]) Next(epoch uint64) *Entry[M] {
	if epoch != o.epoch {
		if o.flying > 0 { // they may yet come back refused
			return nil
		}
		o.epoch, o.refused, o.next = epoch, false, o.first
	}
	e := o.next
	if e == nil || o.refused {
		return nil
	}
	o.next, e.state = e.newer, flying
	o.flying++
	return e
}

// Refused records that a flying message did not run because its epoch is ending.
func (o *Outbox[M]) Refused(e *Entry[M]) {
	e.state, o.refused = waiting, true
	o.flying--
}

// Remove takes out an entry that was answered, lost or given up.
func (o *Outbox[M]) Remove(e *Entry[M]) {
	if e.state == flying {
		o.flying--
	}
	if o.next == e {
		o.next = e.newer
	}
	if e.older != nil {
		e.older.newer = e.newer
	} else {
		o.first = e.newer
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		o.last = e.older
	}
	e.older, e.newer, e.state = nil, nil, removed
}

// Empty reports whether there are no entries.
func (o *Outbox[M]) Empty() bool { return o.first == nil }

// Waiting yields the entries that are waiting, oldest first. The one yielded may be removed.
func (o *Outbox[M]) Waiting(yield func(*Entry[M]) bool) {
	for e := o.first; e != nil; {
		newer := e.newer
		if e.state == waiting && !yield(e) {
			return
		}
		e = newer
	}
}
