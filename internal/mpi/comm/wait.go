package comm

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/rt/spin"
)

// A rank is a local rank of a job.
type rank struct {
	job      *Job
	world    int
	returned atomic.Bool
	finished atomic.Bool       // it returned nil
	failure  error             // under Survive; guarded by job.mu
	backlogs map[*Comm]Backlog // guarded by job.mu

	parks   atomic.Uint64 // odd while a goroutine has parker
	parker  parker
	backoff spin.Backoff
	unspun  atomic.Uint32 // waits, while spinning is rationed
	unsent  atomic.Bool   // on one core: it has queued packets, and the bus may not have run since

	mu         sync.Mutex
	extra      []*parker // of further goroutines
	extraParks uint64

	_ [64]byte // keeps neighbours off this cache line
}

// A parker is where one goroutine sleeps. It may be woken for no reason.
type parker struct {
	wake  chan struct{}
	stamp stamp
}

func (p *parker) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// A Signal tells one waiter to look again. Signals that are not yet taken count as one.
type Signal struct {
	state atomic.Pointer[parker] // nil, fired, or the waiter's
}

var fired = new(parker)

// Fire wakes the waiter, now or when it comes.
func (s *Signal) Fire() {
	if p := s.state.Swap(fired); p != nil && p != fired {
		p.poke()
	}
}

func (s *Signal) take() bool {
	if s.state.Load() != fired {
		return false
	}
	s.state.Store(nil)
	return true
}

// A Waiting describes a wait. Its functions are called by the waiter only, so they do not escape.
type Waiting struct {
	Near     bool         // the signal will come from a rank of this process
	Idle     int          // other ranks of this process that are known to need no core meanwhile
	Doomed   func() error // why the signal will never come; asked before parking and on any news
	Describe func() Wait
}

// Await returns nil when s fires, or else the error of ctx or of w.Doomed.
func (c *Comm) Await(ctx context.Context, s *Signal, w Waiting) error {
	r := c.self
	if s.take() || w.Near && r.spin(w.Idle, s.take) {
		return nil
	}
	c.willPark(w.Near)
	p := r.park()
	defer r.unpark(p)
	began := c.waitBegins()
	defer c.waitEnds(began, w.Describe)
	s.state.CompareAndSwap(nil, p)

	done := ctx.Done()
	if done == r.job.done {
		done = nil
	}
	var answered *survey
	for !s.take() {
		err := r.job.interrupted(ctx)
		if err == nil {
			err = w.Doomed()
		}
		if err != nil {
			if s.state.CompareAndSwap(p, nil) {
				return err
			}
			continue
		}
		if asking := r.job.asking.Load(); asking != nil && asking != answered {
			asking.answer(c, p, began, w.Describe())
			answered = asking
		}
		if done == nil {
			<-p.wake
			continue
		}
		select {
		case <-p.wake:
		case <-done:
		}
	}
	return nil
}

// awaitSurely waits for a signal that another goroutine of this process is about to fire.
func (c *Comm) awaitSurely(s *Signal, idle int) {
	if s.take() || c.self.spin(idle, s.take) {
		return
	}
	p := c.self.park()
	defer c.self.unpark(p)
	for s.state.CompareAndSwap(nil, p); !s.take(); {
		<-p.wake
	}
}

// interrupted returns the error of ctx, or the job's failure if that is what cancelled it.
func (j *Job) interrupted(ctx context.Context) error {
	err := ctx.Err()
	if err == context.Canceled {
		if f := j.failure.Load(); f != nil {
			return f.calls
		}
	}
	return err
}

func (r *rank) park() *parker {
	if n := r.parks.Load(); n%2 == 0 && r.parks.CompareAndSwap(n, n+1) {
		return &r.parker
	}
	p := &parker{wake: make(chan struct{}, 1)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.extra = append(r.extra, p)
	r.extraParks++
	return p
}

func (r *rank) unpark(p *parker) {
	if p == &r.parker {
		r.parks.Add(1)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.extra = deleteFirst(r.extra, p)
	r.extraParks++
}

// parked returns how many of the rank's goroutines wait, and a count that changes when any moves.
func (r *rank) parked() (goroutines int, moves uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	parks := r.parks.Load()
	return int(parks%2) + len(r.extra), parks + r.extraParks
}

// wake has the rank's waiters look again at whether they are doomed.
func (r *rank) wake() {
	if r.parks.Load()%2 == 1 {
		r.parker.poke()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.extra {
		p.poke()
	}
}

func (j *Job) wakeAll() {
	for i := range j.ranks {
		j.ranks[i].wake()
	}
	j.wakeAgreements()
}

// recheckSoon has all waiters look again, after a delay that grows with the job, so that many ranks
// finishing one after another cost time in proportion to their number. The caller holds j.mu.
func (j *Job) recheckSoon() {
	if j.recheckTimer == nil && !j.closed {
		j.recheckTimer = time.AfterFunc(time.Millisecond+time.Duration(len(j.ranks))*2*time.Microsecond, j.recheck)
	}
}

func (j *Job) recheck() {
	j.mu.Lock()
	j.recheckTimer = nil
	if j.unheard != nil && !j.closed {
		body := wire.AppendInts(nil, j.unheard)
		for p := range j.allPeers {
			if p.follows {
				p.tell(packetFinished, body)
			}
		}
	}
	j.unheard = nil
	j.finishes.Add(1)
	watchers := slices.Collect(maps.Values(j.watchers))
	j.mu.Unlock()
	for _, departures := range watchers {
		departures()
	}
	j.wakeAll()
}
