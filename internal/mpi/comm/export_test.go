package comm

import (
	"maps"

	"github.com/troupe/troupe/natsbus"
)

// Intercept puts a handler between the bus and the host.
func (h *Host) Intercept(handler natsbus.Handler) (err error) {
	h.unlisten()
	h.unlisten, err = h.bus.Listen("", handler)
	return err
}

// MostMissed is how many failed meetings a job remembers.
const MostMissed = mostMissed

// Miss records a failed meeting.
func (c *Comm) Miss(ticket uint64) { c.group.job.miss(ticket, ErrRevoked) }

// Missed returns the failed meetings that the job remembers.
func (c *Comm) Missed() map[uint64]error {
	j := c.group.job
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.missed.causes)
}
