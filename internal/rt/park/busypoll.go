package park

import (
	"context"
	"runtime/pprof"
	"sync/atomic"
)

// A busy poll keeps a process of one core polling the network for a moment, where Go's scheduler would
// put its thread to sleep. Waking that thread costs about as much as all the rest of a small message's way.
//
// Spinning or yielding cannot do this, as the scheduler polls only when no goroutine can run. So a
// goroutine waits, again and again, for an event that has already happened and that only a poll can
// find. It runs only when nothing else would. With more cores it gains nothing: the event would wake
// the thread of an idle one.

// idlePolls is how many polls in a row, with no new wait, end a busy poll. Each takes about a microsecond.
const idlePolls = 200

// There is one scheduler, and so one busy poll.
var poller struct {
	waits   atomic.Uint32
	budget  budget
	running atomic.Bool
}

// keepPolling starts a busy poll, if the budget allows, or prolongs the one under way.
func keepPolling() {
	if poller.waits.Add(1); poller.budget.allow() && !poller.running.Swap(true) {
		go busyPoll()
	}
}

func busyPoll() {
	defer poller.running.Store(false)
	pprof.SetGoroutineLabels(context.Background()) // it is no part of the rank that started it
	seen := poller.waits.Load()
	for left := idlePolls; left > 0 && poll(); left-- {
		// The peer may be waiting for this very core. If a stranger takes it for a whole time slice,
		// though, the thread had better sleep: one that wakes goes first.
		began := now()
		if yieldThreadUnseen(); now()-began > 2*timeSlice {
			poller.budget.forfeit()
			return
		}
		// A new wait after the first poll means that an earlier one has ended in time.
		if n := poller.waits.Load(); n != seen {
			if left < idlePolls {
				poller.budget.hit()
			}
			seen, left = n, idlePolls
		}
	}
	poller.budget.miss()
}
