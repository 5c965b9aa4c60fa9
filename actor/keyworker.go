package actor

import (
	"sync"
	"time"
)

// A shard keeps up to mostSpare workers, each for spareFor at most.
const (
	mostSpare = 64
	spareFor  = 50 * time.Millisecond
)

// spareWorkers are those whose keys have emptied their mailboxes. Most keys get one message at a time, and
// a new goroutine for each would spend half of its time on growing its stack.
type spareWorkers struct {
	mu     sync.Mutex
	idle   []chan<- *actorCell
	expiry *time.Timer // nil unless it is running
	closed bool
}

// wake reports whether there was a worker for the cell.
func (s *spareWorkers) wake(c *actorCell) bool {
	s.mu.Lock()
	last := len(s.idle) - 1
	if last < 0 {
		s.mu.Unlock()
		return false
	}
	next := s.idle[last]
	s.idle = s.idle[:last]
	s.mu.Unlock()
	next <- c
	return true
}

// awaitKey reports whether the worker of a key has been given another, or the same again.
func (w *worker) awaitKey() bool {
	s := &w.key.shard.spare
	if w.next == nil {
		w.next = make(chan *actorCell, 1)
	}
	s.mu.Lock()
	if s.closed || len(s.idle) == mostSpare {
		s.mu.Unlock()
		return false
	}
	if s.idle = append(s.idle, w.next); s.expiry == nil {
		s.expiry = time.AfterFunc(spareFor, func() { s.dismiss(false) })
	}
	s.mu.Unlock()
	w.actorCell = <-w.next
	return w.actorCell != nil
}

func (s *spareWorkers) dismiss(forGood bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	for _, next := range s.idle {
		close(next)
	}
	s.idle, s.expiry, s.closed = nil, nil, s.closed || forGood
}
