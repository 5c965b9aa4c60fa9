package comm

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/report/tap"
)

// A waitClock times waits from outside, so that no rank reads a clock: now and then, it stamps the
// parkers that have not been stamped since they were taken. It stops while the node has no job.
type waitClock struct{ state atomic.Int32 }

const (
	clockStopped = iota
	clockRunning
	clockWanted // running, and a job has been made that the next tick may not find yet
)

// A stamp says since when a parker has been in use, at least. It is guarded by rank.mu.
type stamp struct {
	parks uint64 // the rank's count then, if it is the rank's own parker
	since tap.Time
}

func (n *Node) startClock() {
	if n.clock.state.Load() != clockWanted && n.clock.state.Swap(clockWanted) == clockStopped {
		time.AfterFunc(time.Second, n.tick)
	}
}

func (n *Node) tick() {
	wanted := n.clock.state.Swap(clockRunning) == clockWanted
	jobs, now, deadAfter := n.allJobs(), time.Now(), n.bus.Config().DeadAfter
	for _, j := range jobs {
		j.stampWaits()
		j.mu.Lock()
		j.livenessWindow.tick(now, deadAfter)
		j.mu.Unlock()
	}
	if len(jobs) == 0 && !wanted && n.clock.state.CompareAndSwap(clockRunning, clockStopped) {
		return
	}
	time.AfterFunc(time.Second+time.Duration(n.ranks.Load())*10*time.Microsecond, n.tick)
}

// StampWaits starts to time the waits that are not timed yet, and returns the number of jobs.
func (n *Node) StampWaits() int {
	jobs := n.allJobs()
	for _, j := range jobs {
		j.stampWaits()
	}
	return len(jobs)
}

func (j *Job) stampWaits() {
	for i := range j.ranks {
		j.ranks[i].stamp()
	}
}

func (n *Node) allJobs() []*Job {
	n.inbound.Lock()
	defer n.inbound.Unlock()
	return slices.Collect(maps.Values(n.jobs))
}

func (r *rank) stamp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if parks := r.parks.Load(); parks%2 == 1 && parks != r.parker.stamp.parks {
		r.parker.stamp = stamp{parks, tap.Now()}
	}
	for _, p := range r.extra {
		if p.stamp.since == 0 {
			p.stamp.since = tap.Now()
		}
	}
}

// waited returns how long the caller has had p, at least.
func (r *rank) waited(p *parker) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.stamp.since == 0 || p == &r.parker && p.stamp.parks != r.parks.Load() {
		return 0
	}
	return tap.Now() - p.stamp.since
}
