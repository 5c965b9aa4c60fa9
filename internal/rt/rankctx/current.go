package rankctx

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
	pages map[uintptr]*page
}

// A page lists the open seats in one stretch of memory. Seats that are made one after another are
// neighbours there, so a new one seldom needs a new entry in a map, which costs a cache miss.
type page [32]*Seat

// locate says where the seat whose rank label has the text is listed. No two seats overlap, so no two
// have the same place.
func locate(text *byte) (sh *shard, number, index uintptr) {
	const perPage = uintptr(len(page{}))
	place := uintptr(unsafe.Pointer(text)) / unsafe.Sizeof(Seat{})
	return &open[spread(place/perPage)], place / perPage, place % perPage
}

// spread maps numbers to the slots of a table by Fibonacci hashing.
func spread(n uintptr) uint64 { return uint64(n) * 0x9e3779b97f4a7c15 >> (64 - tableBits) }

// Current returns the calling goroutine's seat, or nil.
func Current() *Seat {
	labels := goroutineLabels()
	if labels == nil {
		return nil
	}
	cached := &recent[spread(uintptr(labels))]
	if s := cached.Load(); s != nil && s.labels == labels && !s.closed.Load() {
		return s
	}
	text := rankText(labels)
	sh, number, i := locate(text)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	p := sh.pages[number]
	if p == nil || p[i] == nil || &p[i].digits[0] != text {
		return nil
	}
	s := p[i]
	if s.labels == labels {
		cached.Store(s)
	}
	return s
}

func enroll(s *Seat) {
	sh, number, i := locate(&s.digits[0])
	sh.mu.Lock()
	defer sh.mu.Unlock()
	p := sh.pages[number]
	if p == nil {
		if sh.pages == nil {
			sh.pages = make(map[uintptr]*page)
		}
		p = new(page)
		sh.pages[number] = p
	}
	p[i] = s
}

func withdraw(s *Seat) {
	sh, number, i := locate(&s.digits[0])
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if p := sh.pages[number]; p != nil {
		if p[i] = nil; *p == (page{}) {
			delete(sh.pages, number)
		}
	}
	if len(sh.pages) == 0 {
		sh.pages = nil // a map never shrinks
	}
	recent[spread(uintptr(s.labels))].CompareAndSwap(s, nil)
}
