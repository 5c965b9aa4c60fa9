package actor

import "time"

// A pace tells whether a caller and an actor have a core to themselves, from the times of its asks.
//
// While they do, they take turns by yielding: the caller in place of a select, and the worker in place
// of exiting to be started again. That saves up to half the cost of an ask. But a goroutine that
// yields goes behind all others that can run. So every delay, whatever its cause, is set against what
// yielding saves, and they yield only while it is ahead. On busy cores it never is.
//
// The cell's lock guards it.
type pace struct {
	last    time.Duration // when the latest ask came, since paceEpoch
	balance int32         // in nanoseconds
	linger  bool          // the latest asker yields, so the worker should too
}

const (
	promptGap  = 8 * time.Microsecond  // from one ask to the next; a longer one is a delay
	mostCredit = 4 * time.Millisecond  // lasts through a garbage collection, but not another's time slice
	mostDebt   = 10 * time.Millisecond // takes more than a time slice to pay off
)

var paceEpoch = time.Now()

// ask records an ask of an actor that has nothing else to do, and reports whether to yield for it.
func (p *pace) ask(now time.Duration) (yield bool) {
	balance := time.Duration(p.balance)
	if gap := now - p.last; gap < 0 || gap > promptGap {
		balance = max(balance-gap.Abs(), -mostDebt)
	} else {
		balance = min(balance+gap/2, mostCredit)
	}
	p.last, p.balance, p.linger = now, int32(balance), balance > 0
	return p.linger
}
