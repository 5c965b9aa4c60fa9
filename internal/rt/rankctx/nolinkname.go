//go:build nolinkname

package rankctx

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"runtime/pprof"
	"sync"
)

// This file knows a goroutine by the number in the first line of its stack trace. That takes
// microseconds, and a new goroutine inherits nothing. It is enough for Home, whose callers run on
// troupe's own goroutines, but would give package ranks wrong answers in all others.

// Inherited says whether Current works, and goroutines inherit the seat of the one that starts them.
const Inherited = false

// Current returns nil, and logs why, once.
func Current() *Seat {
	warn()
	return nil
}

var warn = sync.OnceFunc(func() {
	slog.Warn("troupe: this program was built with the tag nolinkname, so ranks.Current, ranks.Here and Local.Get " +
		"find no rank, and all ranks share one value of a Local: pass the context to ranks.Of or Local.Of")
})

// holders lists who is in which seat. A goroutine ends without leaving, so a seat lists only the
// last one that took it.
var holders = struct {
	sync.Mutex
	seats map[string]*Seat // by goroutine
	last  map[*Seat]string
}{seats: map[string]*Seat{}, last: map[*Seat]string{}}

// goroutine returns "goroutine 7", which no other goroutine of the process is ever called.
func goroutine() string {
	var trace [32]byte
	name, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte(" ["))
	return string(name)
}

// Take puts the calling goroutine in the seat until it takes another or leaves, or another takes this one.
func (s *Seat) Take() {
	setLabels(s.labels)
	self := goroutine()
	holders.Lock()
	defer holders.Unlock()
	s.vacate()
	holders.seats[self], holders.last[s] = s, self
}

func (s *Seat) vacate() {
	if last := holders.last[s]; holders.seats[last] == s {
		delete(holders.seats, last)
	}
	delete(holders.last, s)
}

// Leave takes the calling goroutine out of its seat. A goroutine that serves many ranks calls it
// first, so as not to keep the labels of the one that happened to start it.
func Leave() {
	setLabels(nil)
	swap(goroutine(), nil)
}

// Outside calls f in no seat. The goroutine keeps its labels, which say nothing of its seat here.
func Outside(f func()) {
	self := goroutine()
	defer swap(self, swap(self, nil))
	f()
}

// runIn calls f in the seat. Then the goroutine gets the labels of its earlier seat or, as with
// pprof.Do, those of ctx.
func (s *Seat) runIn(ctx context.Context, f func()) {
	self := goroutine()
	earlier := swap(self, s)
	defer func() {
		if earlier == nil || earlier.closed.Load() {
			swap(self, nil)
			pprof.SetGoroutineLabels(ctx)
			return
		}
		swap(self, earlier)
		setLabels(earlier.labels)
	}()
	setLabels(s.labels)
	f()
}

func swap(goroutine string, s *Seat) (earlier *Seat) {
	holders.Lock()
	defer holders.Unlock()
	earlier = holders.seats[goroutine]
	if holders.seats[goroutine] = s; s == nil {
		delete(holders.seats, goroutine)
	}
	return earlier
}

// Taken returns the seat that the calling goroutine has itself taken, or nil.
func Taken() *Seat {
	self := goroutine()
	holders.Lock()
	defer holders.Unlock()
	return holders.seats[self]
}

func register(*Seat) {}

func unregister(s *Seat) {
	holders.Lock()
	defer holders.Unlock()
	s.vacate()
}
