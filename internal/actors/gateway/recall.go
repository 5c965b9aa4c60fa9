package gateway

import (
	"container/list"
	"sync"
	"time"
)

// patience is how long a request waits for an actor that is between hosts. It outlasts most
// planned moves, and is shorter than clients' usual timeouts.
const patience = time.Second

// A recallQueue tries to recall each call under way at most once in [patience], one call at a time.
// With a timer each, the thousands of calls to a stuck actor would crowd the lock that all replies need.
// The zero value is ready to use.
type recallQueue struct {
	mu      sync.Mutex
	entries list.List // of *recallEntry, in the order in which they are due
	active  bool      // a sweep is running, or has its timer
}

// A recallEntry is a call's place in the queue, whose lock guards it.
type recallEntry struct {
	recall  func()
	due     time.Time
	element *list.Element
	removed bool
}

// add does nothing if remove has come first, as it may when a response is quick.
func (q *recallQueue) add(e *recallEntry, recall func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.removed {
		return
	}
	e.recall, e.due, e.element = recall, time.Now().Add(patience), q.entries.PushBack(e)
	if !q.active {
		q.active = true
		time.AfterFunc(patience, q.sweep)
	}
}

func (q *recallQueue) remove(e *recallEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.removed = true; e.element != nil {
		q.entries.Remove(e.element)
	}
}

func (q *recallQueue) sweep() {
	for recall := q.next(); recall != nil; recall = q.next() {
		recall()
	}
}

// next returns a recall that is due. If none is, it sets the timer for the next sweep, and returns nil.
func (q *recallQueue) next() (recall func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.entries.Len() == 0 {
		q.active = false
		return nil
	}
	e, now := q.entries.Front().Value.(*recallEntry), time.Now()
	if wait := e.due.Sub(now); wait > 0 {
		time.AfterFunc(wait, q.sweep)
		return nil
	}
	e.due = now.Add(patience)
	q.entries.MoveToBack(e.element)
	return e.recall
}
