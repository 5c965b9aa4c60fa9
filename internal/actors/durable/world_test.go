package durable_test

import (
	"container/heap"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/record"
)

// This file is the simulation's clock, network and store.

// A mutation takes one safeguard out, from the outside.
type mutation string

const (
	sound        mutation = ""
	noFence      mutation = "writes are not conditional"
	noActivation mutation = "an activation does not write"
	noGate       mutation = "replies are not held"
	noFloor      mutation = "every batch is above the floor"
	noLease      mutation = "writes do not ask for the lease"
	noHints      mutation = "hints are not stored"
)

type event struct {
	at    record.Time
	order int
	run   func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// A version is a record as it was stored. Its effects, all that led to it, are the test's own bookkeeping.
type version struct {
	revision uint64
	data     []byte
	effects  []effect
}

type world struct {
	*rand.Rand
	mutation mutation
	now      record.Time
	queue    events
	order    int
	calm     bool    // the faults have ended
	trouble  float64 // how likely each fault of the network and the store is

	revision uint64
	history  map[string][]version // by key, the latest last
	hints    map[record.Hint]string
}

func (w *world) after(d time.Duration, f func()) {
	w.order++
	heap.Push(&w.queue, event{w.now.Add(d), w.order, f})
}

// run reports whether the world came to rest.
func (w *world) run() bool {
	for steps := 0; len(w.queue) > 0; steps++ {
		if steps == 200_000 {
			return false
		}
		e := heap.Pop(&w.queue).(event)
		w.now = e.at
		e.run()
	}
	return true
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }
func (w *world) faulty() bool                       { return !w.calm && w.Float64() < w.trouble }

func (w *world) latency() time.Duration {
	if w.faulty() {
		return w.upTo([]time.Duration{time.Second, 20 * time.Second}[w.IntN(2)])
	}
	return w.upTo(20 * time.Millisecond)
}

var errTimeout = errors.New("timeout")

// request has serve run at the other end, perhaps late or never, and answers once.
func request[R any](w *world, serve func(reply func(R)), timeout R, answer func(R)) {
	answered := false
	once := func(r R) {
		if !answered {
			answered = true
			answer(r)
		}
	}
	w.after(2*time.Second, func() { once(timeout) })
	if w.faulty() {
		return
	}
	w.after(w.latency(), func() {
		serve(func(r R) {
			if !w.faulty() {
				w.after(w.latency(), func() { once(r) })
			}
		})
	})
}

func (w *world) latest(key string) version {
	if all := w.history[key]; len(all) > 0 {
		return all[len(all)-1]
	}
	return version{}
}

func (w *world) load(key string) version {
	if all := w.history[key]; w.faulty() { // from a leader that has been deposed
		return append([]version{{}}, all...)[max(0, len(all)-w.IntN(4))]
	}
	return w.latest(key)
}

func (w *world) write(key string, expected uint64, v version) durable.Result {
	if w.latest(key).revision != expected && w.mutation != noFence || w.faulty() {
		return durable.Result{Verdict: durable.Refused}
	}
	w.revision++
	v.revision = w.revision
	w.history[key] = append(w.history[key], v)
	return durable.Result{Revision: v.revision}
}

func (w *world) remove(key string, revision uint64) {
	if w.latest(key).revision == revision {
		w.history[key] = append(w.history[key], version{effects: w.latest(key).effects})
	}
}

func (w *world) listHints() []record.Hint {
	return slices.SortedFunc(maps.Keys(w.hints), func(a, b record.Hint) int { return int(a.ID>>2) - int(b.ID>>2) })
}
