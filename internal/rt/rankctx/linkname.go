//go:build !nolinkname

package rankctx

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"unsafe"
)

// This file finds a goroutine's seat by its profiler labels, which the runtime lets nobody read. It
// assumes that the function below exists, and returns the pointer that runtime/pprof last took from
// a context. The runtime's source says that it stays (go.dev/issue/67401). Only runtime/pprof looks
// at what the pointer points to. TestRuntimeCanary checks each assumption.

//go:linkname goroutineLabels runtime/pprof.runtime_getProfLabel
func goroutineLabels() unsafe.Pointer

// Inherited says whether Current works, and goroutines inherit the seat of the one that starts them.
const Inherited = true

// Take puts the calling goroutine in the seat until it takes another or leaves.
func (s *Seat) Take() {
	if goroutineLabels() != s.labels {
		setLabels(s.labels)
	}
}

// Leave takes the calling goroutine out of its seat. A goroutine that serves many ranks calls it
// first, so as not to keep the rank of the one that happened to start it.
func Leave() { pprof.SetGoroutineLabels(context.Background()) }

// Outside calls f in no seat, and then gives the goroutine its labels back.
func Outside(f func()) {
	defer setLabels(goroutineLabels())
	Leave()
	f()
}

// runIn calls f in the seat, and then gives the goroutine its earlier labels back.
func (s *Seat) runIn(_ context.Context, f func()) {
	defer setLabels(goroutineLabels())
	setLabels(s.labels)
	f()
}

// Taken returns the seat that the calling goroutine is in, or nil.
func Taken() *Seat { return Current() }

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

// rankText returns the address of the rank label's text, which runtime/pprof does not copy when it
// derives one set of labels from another.
func rankText(labels unsafe.Pointer) *byte {
	text, _ := pprof.Label(carrier{labels}, rankLabel)
	return unsafe.StringData(text)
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

func register(s *Seat) {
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

func unregister(s *Seat) {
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
