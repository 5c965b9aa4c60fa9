package park

import (
	"sync/atomic"
	"time"
)

const (
	mostCredit = 4 * time.Millisecond  // lasts through a garbage collection, but not another's time slice
	mostDebt   = 10 * time.Millisecond // takes more than a time slice to pay off

	missCost   = spinFor      // of a spin or a busy poll in vain
	hitReward  = 2 * missCost // so they go on while one in three succeeds
	retryAfter = 256          // waits that park at once pay for one miss
)

// A budget is the time that may still be lost in trying not to park. The zero value is full.
// Goroutines may share one, and then may lose each other's entries, which does no harm.
type budget struct {
	spent atomic.Int32 // in nanoseconds, from 0 to mostCredit+mostDebt
}

// add enters time that was saved, or lost if it is negative. It writes nothing while all goes well.
func (b *budget) add(saved time.Duration) {
	old := time.Duration(b.spent.Load())
	if spent := min(max(old-saved, 0), mostCredit+mostDebt); spent != old {
		b.spent.Store(int32(spent))
	}
}

func (b *budget) overdrawn() bool { return time.Duration(b.spent.Load()) >= mostCredit }

// allow reports whether a wait should try not to park. One that does not pays off a little of the
// debt, so that now and then a wait finds out whether things have changed.
func (b *budget) allow() bool {
	if b.overdrawn() {
		b.add(missCost / retryAfter)
		return false
	}
	return true
}

func (b *budget) hit()  { b.add(hitReward) }
func (b *budget) miss() { b.add(-missCost) }

// forfeit enters an attempt that did harm, which no earlier success makes up for.
func (b *budget) forfeit() { b.spent.Store(int32(mostCredit + 2*missCost)) }

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }
