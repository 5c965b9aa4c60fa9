package match

import (
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
)

// Wildcards for a receive. Tags below AnyTag are troupe's own: AnyTag does not match them, and they
// never wait for credit.
const (
	AnySource = -1
	AnyTag    = -1
)

// An Envelope is what a message is matched by.
type Envelope struct {
	Source, Tag int
	Type        *codec.Type
	Sent        time.Duration // for a profile, by the receiver's clock
}

func (e Envelope) matches(from, tag int) bool {
	return (from == AnySource || from == e.Source) && (tag == e.Tag || tag == AnyTag && e.Tag >= 0)
}

// smallBytes is the most data that a message holds without an allocation.
const smallBytes = 24

type message struct {
	Envelope
	data    []byte
	owned   bool        // data may be kept: it is neither small nor the receive's own room
	recycle RecycleFunc // of the buffer that data is part of, or nil
	small   [smallBytes / 8]uint64
}

// fill gives the message its own data. private, if not nil, is a copy of data that it may keep.
func (m *message) fill(data, private []byte) {
	switch {
	case private != nil || data == nil:
		m.data, m.owned = private, true
	case len(data) <= smallBytes:
		m.data, m.owned = append(codec.Bytes(m.small[:])[:0], data...), false
	default:
		m.data, m.owned = clone(data), true
	}
}

// clone is bytes.Clone, less the leak of its argument to the heap.
func clone(data []byte) []byte {
	c := make([]byte, len(data))
	copy(c, data)
	return c
}

// An entry is a message that waits in a mailbox. It is in two queues, so that a receive from one rank
// need not pass over the messages of others.
type entry struct {
	message
	flow       *flow
	prev, next [2]*entry
}

// The queues of an entry.
const (
	byArrival = iota
	bySource
)

type queue struct{ oldest, newest *entry }

func (q *queue) push(m *entry, by int) {
	if m.prev[by], m.next[by] = q.newest, nil; q.newest != nil {
		q.newest.next[by] = m
	} else {
		q.oldest = m
	}
	q.newest = m
}

func (q *queue) remove(m *entry, by int) {
	prev, next := m.prev[by], m.next[by]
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
