package park

import "time"

const (
	spinFor  = 200 * time.Microsecond
	lapPolls = 500  // between two looks at the clock
	mostLaps = 2000 // ends a spin under testing/synctest, whose clock stands still meanwhile

	// The kernel likes to wake a thread on the core of the one that woke it, where each would spin while
	// the other cannot run. So after yieldAfter a spinning thread lets others go first. Both stay
	// runnable, and the kernel soon parts them.
	yieldAfter = 10 * time.Microsecond
	// A yield that takes longer than timeSlice has given the core to another program.
	timeSlice = time.Millisecond
)

// CanSpin reports whether there are cores enough to spin. idle is how many other ranks are known to
// need none meanwhile.
func (w *Waiter) CanSpin(idle int) bool { return w.cores.Enough(idle) }

// Spin polls ready for a moment, if the cores and the budget allow, and reports whether it came true.
// ready must not block.
func (w *Waiter) Spin(idle int, ready func() bool) bool {
	if !w.CanSpin(idle) || !w.budget.allow() {
		return false
	}
	if !spin(ready) {
		w.budget.miss()
		return false
	}
	w.budget.hit()
	return true
}

func spin(ready func() bool) bool {
	var began, spent time.Duration
	for lap := range mostLaps {
		for range lapPolls {
			if ready() {
				return true
			}
		}
		switch {
		case lap == 0:
			began = now()
		case spent > spinFor:
			return false
		case spent > yieldAfter:
			yieldThread()
		}
		if spent = now() - began; spent > timeSlice {
			return false
		}
	}
	return false
}

// Pause polls ready for the few microseconds in which a goroutine that spins sees a signal. It is for
// a caller that then goes on either way, and so needs no budget.
func Pause(ready func() bool) {
	for i := 0; i < 10*lapPolls && !ready(); {
		i++
	}
}
