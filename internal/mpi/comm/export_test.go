package comm

import (
	"maps"

	"github.com/troupe/troupe/natsbus"
)

// Intercept puts a handler between the bus and the node.
func (n *Node) Intercept(handler natsbus.Handler) (err error) {
	n.unlisten()
	n.unlisten, err = n.bus.Listen("", handler)
	return err
}

// MaxFailedMerges is how many failed merges a job remembers.
const MaxFailedMerges = maxFailedMerges

// NoteFailedMerge records a failed merge.
func (c *Comm) NoteFailedMerge(ticket uint64) { c.group.job.noteFailedMerge(ticket, ErrRevoked) }

// FailedMerges returns the failed merges that the job remembers.
func (c *Comm) FailedMerges() map[uint64]error {
	j := c.group.job
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.failedMerges.causes)
}
