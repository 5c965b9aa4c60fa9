package comm

import (
	"time"

	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/transport/link"
)

// A livenessWindow bounds for how long a node can have been evicted without any sign of it. It counts the
// ticks of the node's clock, since a node that is paused has none, whatever time passes.
// It is guarded by job.mu.
type livenessWindow struct {
	since time.Time // a whole span of ticks ago, or when the job was made
	next  time.Time
	ticks int
}

func newLivenessWindow(now time.Time) livenessWindow { return livenessWindow{since: now, next: now} }

// tick is called at most once a second. Within a span, the bus has noticed the end even of an idle
// link, which takes two sweeps.
func (p *livenessWindow) tick(now time.Time, deadAfter time.Duration) {
	span := (2*link.Patience + 4) * deadAfter
	if p.ticks++; time.Duration(p.ticks)*time.Second > span {
		p.since, p.next, p.ticks = p.next, now, 0
	}
}

// inTouchSince returns a time before which no process can have evicted this one, given those that are
// lost and may be running. The caller holds job.mu.
func (a *agreement) inTouchSince(lost []int) time.Time {
	since := a.group.job.livenessWindow.since
	for _, i := range lost {
		if t := a.processes[i].unsettled; !t.IsZero() && t.Before(since) {
			since = t
		}
	}
	return since
}

// settle notes that those whom a decision evicts can no longer evict this process.
func (a *agreement) settle(d *agree.Decision) {
	a.group.job.mu.Lock()
	defer a.group.job.mu.Unlock()
	for _, i := range d.Evicted {
		a.processes[i].unsettled = time.Time{}
	}
}
