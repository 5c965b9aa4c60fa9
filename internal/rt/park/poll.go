package park

import (
	"runtime"
	"time"
)

const (
	// mostPolling ends a poll whose source stays busy with what others wait for.
	mostPolling = 5 * time.Millisecond

	// pollYieldAfter is yieldAfter for a poll. It is longer than a round trip on one host, whose answer
	// would otherwise often come during a yield.
	pollYieldAfter = 25 * time.Microsecond
)

// A Source is a connection that a waiter can read for itself.
type Source interface {
	// Begin and End come before and after the calls of Poll. In between, nobody else need read.
	Begin()
	End()

	// Poll does what can be done without waiting, and reports whether that was anything.
	Poll() (busy bool)
}

// Poll is Spin for what only something from src can bring about. It goes on for as long as src is busy,
// within reason. One core will do, since the sender has its own. If the host has none to spare, the
// yields take long, and the budget soon ends the polling.
func (w *Waiter) Poll(idle int, src Source, ready func() bool) bool {
	if w.cores.Ranks()-idle > w.cores.Count() || !w.pollBudget.allow() {
		return false
	}
	w.LetSend()
	src.Begin()
	defer src.End()
	began := now()
	for last, yielded := began, began; ; {
		busy := src.Poll()
		if ready() {
			w.pollBudget.hit()
			return true
		}
		switch at := now(); {
		case at-began > mostPolling || !busy && at-last > spinFor:
			w.pollBudget.miss()
			return false
		case busy:
			if last = at; w.cores.Count() == 1 {
				runtime.Gosched() // for those whom it has woken
			}
		case at-max(last, yielded) > pollYieldAfter: // not each time round: a yield takes longer than a poll
			yieldThread()
			yielded = at
		}
	}
}
