package comm

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// news tells a job's waiters that something has happened that may doom them. They compare its counts
// with those that they last saw, and it wakes them in a recheck.
type news struct {
	faults   atomic.Uint64 // counts revocations, failed ranks and lost nodes
	finishes atomic.Uint64 // counts rechecks, one of which follows every finish

	job *Job

	// Guarded by job.mu.
	timer    *time.Timer // set while a recheck is due
	stopped  bool
	watchers map[*Port]func() // called after each recheck
}

// calm reports whether nothing has happened yet.
func (n *news) calm() bool { return n.faults.Load() == 0 && n.finishes.Load() == 0 }

// fault counts a fault, and has the waiters look at it. The caller holds job.mu.
func (n *news) fault() {
	n.faults.Add(1)
	n.recheckSoon()
}

// recheckSoon has all waiters look again, after a delay that grows with the job, so that many ranks
// finishing one after another cost time in proportion to their number. The caller holds job.mu.
func (n *news) recheckSoon() {
	if n.timer == nil && !n.stopped {
		n.timer = time.AfterFunc(time.Millisecond+time.Duration(len(n.job.ranks))*2*time.Microsecond, n.recheck)
	}
}

func (n *news) recheck() {
	j := n.job
	j.mu.Lock()
	n.timer = nil
	j.view.Publish()
	n.finishes.Add(1)
	watchers := slices.Collect(maps.Values(n.watchers))
	j.unlock()
	for _, departures := range watchers {
		departures()
	}
	j.wakeAll()
}

// stop ends the rechecks. The caller holds job.mu.
func (n *news) stop() {
	if n.stopped = true; n.timer != nil {
		n.timer.Stop()
	}
}
