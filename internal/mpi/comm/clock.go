package comm

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// A waitClock times waits from outside, so that no rank reads a clock: now and then, it stamps the
// waits that have not been stamped yet. It stops while the node has no job.
type waitClock struct{ state atomic.Int32 }

const (
	clockStopped = iota
	clockRunning
	clockWanted // running, and a job has been made that the next tick may not find yet
)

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
		j.tick(now, deadAfter)
	}
	if len(jobs) == 0 && !wanted && n.clock.state.CompareAndSwap(clockRunning, clockStopped) {
		return
	}
	time.AfterFunc(time.Second+time.Duration(n.cores.Ranks())*10*time.Microsecond, n.tick)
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
		j.ranks[i].waiter.Stamp()
	}
}

func (n *Node) allJobs() []*Job {
	n.inbound.Lock()
	defer n.inbound.Unlock()
	return slices.Collect(maps.Values(n.jobs))
}
