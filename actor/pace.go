package actor

import "time"

// A pace tells whether a caller and an actor have a core to themselves, from the times of its asks.
//
// While they do, they take turns by yielding: the caller in place of a select, and the worker in place
// of exiting to be started again. That halves the cost of an ask. But a goroutine that yields goes
// behind all others that can run. So any delay, whatever its cause, stops the yielding until it is made
// up for, at the microsecond or so that an ask would have saved; and on busy cores it never is.
//
// The cell's lock guards it.
type pace struct {
	last   uint32 // when the latest ask came, in microseconds; a wrap misjudges one ask at most
	debt   uint16 // prompt asks that must come before the next yield
	linger bool   // the latest asker yields, so the worker should too
}

const (
	promptGap = 8       // microseconds from one ask to the next
	mostDebt  = 1 << 13 // more asks than fit in the scheduler's time slice, if they park
)

var paceEpoch = time.Now()

// ask records an ask of an actor that has nothing else to do, and reports whether to yield for it.
func (p *pace) ask(now time.Duration) (yield bool) {
	micros := uint32(now / time.Microsecond)
	switch gap := micros - p.last; {
	case gap > promptGap:
		p.debt = max(p.debt, uint16(min(gap, mostDebt)))
	case p.debt > 0:
		p.debt--
	}
	p.last, p.linger = micros, p.debt == 0
	return p.linger
}
