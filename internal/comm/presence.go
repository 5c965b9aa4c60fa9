package comm

import (
	"time"

	"github.com/troupe/troupe/internal/link"
)

// A presence bounds for how long a node can have been evicted without any sign of it. It counts the
// ticks of the host's clock, since a node that is paused has none, whatever time passes.
// It is guarded by job.mu.
type presence struct {
	since time.Time // a whole span of ticks ago, or when the job was made
	next  time.Time
	ticks int
}

func newPresence(now time.Time) presence { return presence{since: now, next: now} }

// tick is called at most once a second. Within a span, the bus has noticed the end even of an idle
// link, which takes two sweeps.
func (p *presence) tick(now time.Time, deadAfter time.Duration) {
	span := (2*link.Patience + 4) * deadAfter
	if p.ticks++; time.Duration(p.ticks)*time.Second > span {
		p.since, p.next, p.ticks = p.next, now, 0
	}
}

// inTouchSince returns a time before which none of the processes can have evicted this one.
// The caller holds j.mu.
func (j *Job) inTouchSince(processes []process) time.Time {
	since := j.presence.since
	for _, p := range processes {
		if !p.unsettled.IsZero() && p.unsettled.Before(since) {
			since = p.unsettled
		}
	}
	return since
}
