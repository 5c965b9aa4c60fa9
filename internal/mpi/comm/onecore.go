package comm

import (
	"runtime"

	"github.com/troupe/troupe/internal/rt/vigil"
)

// A process with one core has no other on which the bus could send and receive while a rank runs.
// So its ranks make way for the bus, and keep the core polling while they wait.

// posted notes that the rank has queued a packet.
func (r *rank) posted() {
	if r.job.node.cores.Load() == 1 {
		r.unsent.Store(true)
	}
}

// letSend lets the rank's packets leave, at the end of a call that may not have had to wait. They would
// otherwise stay until the rank is preempted, and its peers stand idle while it computes. Send does not
// call it, so that a run of small messages shares a packet.
func (r *rank) letSend() {
	if r.unsent.Load() {
		r.unsent.Store(false)
		runtime.Gosched()
	}
}

// willPark comes before a wait, in which the bus runs anyway.
func (c *Comm) willPark(near bool) {
	if r := c.self; r.job.node.cores.Load() == 1 {
		r.unsent.Store(false)
		if !near && len(c.group.procs) > 1 {
			vigil.Keep()
		}
	}
}
