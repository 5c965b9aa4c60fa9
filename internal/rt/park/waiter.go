package park

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Waiter is where the goroutines of one rank wait. Most ranks have one goroutine, which parks
// without a lock or an allocation.
type Waiter struct {
	cores      *Cores
	budget     budget
	pollBudget budget
	unsent     atomic.Bool // see Queued

	parks atomic.Uint64 // odd while a goroutine has first
	first Parker

	mu         sync.Mutex
	extra      []*Parker // of further goroutines
	extraParks uint64
}

// A Parker is where one goroutine sleeps. It may be woken for no reason.
type Parker struct {
	woken chan struct{}
	index int // in Waiter.extra; guarded by Waiter.mu

	// Since when it has been in use, at least. Both are guarded by Waiter.mu.
	since time.Duration
	parks uint64 // the Waiter's count then, if this is its first
}

func (p *Parker) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// Init comes before any other method.
func (w *Waiter) Init(cores *Cores) { w.cores, w.first.woken = cores, make(chan struct{}, 1) }

// Park sleeps until s fires, and returns nil. It calls check before it sleeps, after each Wake, and
// when done is closed, at which check must fail. If check fails, Park returns that error, unless s has
// fired meanwhile. remote says that the network will fire s.
func (w *Waiter) Park(s *Signal, remote bool, done <-chan struct{}, check func(*Parker) error) error {
	if w.cores.Count() == 1 {
		w.unsent.Store(false) // the sending goroutine runs while this one sleeps
		if remote {
			keepPolling()
		}
	}
	p := w.enter()
	defer w.leave(p)
	for s.state.CompareAndSwap(nil, p); !s.Take(); {
		switch err := check(p); {
		case err != nil:
			if s.state.CompareAndSwap(p, nil) {
				return err
			}
		case done == nil:
			<-p.woken
		default:
			select {
			case <-p.woken:
			case <-done:
			}
		}
	}
	return nil
}

// Await waits for a signal that another goroutine of this process is sure to fire soon.
// idle is as for Spin.
func (w *Waiter) Await(s *Signal, idle int) {
	if s.Take() || w.Spin(idle, s.Take) {
		return
	}
	p := w.enter()
	defer w.leave(p)
	for s.state.CompareAndSwap(nil, p); !s.Take(); {
		<-p.woken
	}
}

func (w *Waiter) enter() *Parker {
	if n := w.parks.Load(); n%2 == 0 && w.parks.CompareAndSwap(n, n+1) {
		return &w.first
	}
	p := &Parker{woken: make(chan struct{}, 1)}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.index, w.extra = len(w.extra), append(w.extra, p)
	w.extraParks++
	return p
}

func (w *Waiter) leave(p *Parker) {
	if p == &w.first {
		w.parks.Add(1)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.extra) - 1
	moved := w.extra[last]
	moved.index, w.extra[p.index] = p.index, moved
	w.extra[last], w.extra = nil, w.extra[:last]
	w.extraParks++
}

// Wake has each goroutine in Park call its check again.
func (w *Waiter) Wake() {
	if w.parks.Load()%2 == 1 {
		w.first.wake()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.extra {
		p.wake()
	}
}

// Parked returns how many goroutines are parked, and a count that changes when any comes or goes.
func (w *Waiter) Parked() (goroutines int, moves uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	parks := w.parks.Load()
	return int(parks%2) + len(w.extra), parks + w.extraParks
}

// Stamp starts to time the waits that are not timed yet. Waits are timed from outside, so that a
// goroutine that parks reads no clock.
func (w *Waiter) Stamp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if parks := w.parks.Load(); parks%2 == 1 && parks != w.first.parks {
		w.first.since, w.first.parks = now(), parks
	}
	for _, p := range w.extra {
		if p.since == 0 {
			p.since = now()
		}
	}
}

// Waited returns how long the caller has had p, at least: the time since the first Stamp that found it.
func (w *Waiter) Waited(p *Parker) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.since == 0 || p == &w.first && p.parks != w.parks.Load() {
		return 0
	}
	return now() - p.since
}
