package comm

import (
	"runtime"
	"time"

	"github.com/troupe/troupe/internal/rt/spin"
)

const (
	spinFor  = 200 * time.Microsecond
	mostLaps = 2000 // ends a spin under testing/synctest, whose clock stands still meanwhile

	// The kernel likes to wake a thread on the core of the one that woke it, where each would spin while
	// the other cannot run. So after yieldAfter a spinning thread lets others go first. Both stay
	// runnable, and the kernel soon parts them.
	yieldAfter = 10 * time.Microsecond
	// A yield that takes longer than timeSlice has given the core to another program.
	timeSlice = time.Millisecond
)

// spin polls until ready, which saves the microseconds that waking a thread takes. It does so only
// while each rank but the idle ones has a core, and ever less often while that is in vain, as it is
// on a busy machine.
func (r *rank) spin(idle int, ready func() bool) bool {
	if !r.job.node.hasSpareCores(idle) {
		return false
	}
	if period := r.backoff.Period(); period > 1 && r.unspun.Add(1)%period != 0 {
		return false
	}
	if !watch(ready) {
		r.backoff.Miss()
		return false
	}
	r.backoff.Hit()
	return true
}

// watch reports whether ready came true within a spin.
func watch(ready func() bool) bool {
	var (
		began time.Time
		spent time.Duration
	)
	for range mostLaps {
		for range 500 {
			if ready() {
				return true
			}
		}
		switch {
		case began.IsZero():
			began = time.Now()
		case spent > spinFor:
			return false
		case spent > yieldAfter:
			spin.Yield()
		}
		if spent = time.Since(began); spent > timeSlice {
			return false
		}
	}
	return false
}

// giveWay lets the ranks that share this one's core run once. In a tight loop of collectives they
// all arrive meanwhile, and a yield costs half as much as parking and being woken.
func (c *Comm) giveWay() {
	if !c.group.job.node.hasSpareCores(0) {
		runtime.Gosched()
	}
}

func (n *Node) hasSpareCores(idle int) bool {
	return max(n.ranks.Load()-int64(idle), 2) <= n.cores.Load()
}
