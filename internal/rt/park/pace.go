package park

import "time"

// promptGap is the most time from one request to the next that does not count as a delay.
const promptGap = 8 * time.Microsecond

// A Pace tells whether a caller and the worker that serves it have a core to themselves.
//
// While they do, they alternate by yielding: the caller in place of parking, and the worker in place
// of exiting to be started again. That saves up to half the cost of a request. But a goroutine that
// yields goes behind all others that can run. So every delay between requests, whatever its cause,
// is taken from the budget. On busy cores that is always overdrawn.
//
// The zero value is ready to use. Its user must guard it with a lock, and yield after releasing that.
type Pace struct {
	last   time.Duration // when the latest request came
	budget budget
	linger bool // the latest caller yields, so the worker should too
}

// Request records a request to a worker that has nothing else to do, and reports whether the caller
// should yield before it parks.
func (p *Pace) Request() (yield bool) { return p.request(now()) }

func (p *Pace) request(at time.Duration) bool {
	if gap := at - p.last; gap < 0 || gap > promptGap {
		p.budget.add(-gap.Abs())
	} else {
		p.budget.add(gap / 2)
	}
	p.last, p.linger = at, !p.budget.overdrawn()
	return p.linger
}

// Linger reports, once for each request, whether a worker that is out of work should yield and look again.
func (p *Pace) Linger() bool {
	linger := p.linger
	p.linger = false
	return linger
}
