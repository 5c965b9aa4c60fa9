package seat

import (
	"sync"
	"sync/atomic"
	"unsafe"
)

const tableBits = 8

var (
	// open holds every seat that is not closed, by the address of its rank label's text.
	// That address, unlike the labels' own, survives the labels that a user adds with pprof.Do.
	open [1 << tableBits]shard

	// recent spares most lookups the lock. It is indexed by the address of a seat's own labels.
	recent [1 << tableBits]atomic.Pointer[Seat]
)

type shard struct {
	mu    sync.Mutex
	seats map[*byte]*Seat
}

// slot spreads addresses over a table by Fibonacci hashing.
func slot(p unsafe.Pointer) uint64 {
	return uint64(uintptr(p)) * 0x9e3779b97f4a7c15 >> (64 - tableBits)
}

// Current returns the calling goroutine's seat, or nil.
func Current() *Seat {
	labels := goroutineLabels()
	if labels == nil {
		return nil
	}
	cached := &recent[slot(labels)]
	if s := cached.Load(); s != nil && s.labels == labels && !s.closed.Load() {
		return s
	}
	text := rankText(labels)
	sh := &open[slot(unsafe.Pointer(text))]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	s := sh.seats[text]
	if s != nil && s.labels == labels {
		cached.Store(s)
	}
	return s
}

func enroll(s *Seat) {
	text := &s.digits[0]
	sh := &open[slot(unsafe.Pointer(text))]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.seats == nil {
		sh.seats = make(map[*byte]*Seat)
	}
	sh.seats[text] = s
}

func withdraw(s *Seat) {
	text := &s.digits[0]
	sh := &open[slot(unsafe.Pointer(text))]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	delete(sh.seats, text)
	if len(sh.seats) == 0 {
		sh.seats = nil // a map never shrinks
	}
	recent[slot(s.labels)].CompareAndSwap(s, nil)
}
