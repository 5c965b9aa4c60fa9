// Package vigil keeps a process of one core polling the network for a moment, where Go's scheduler
// would put its thread to sleep. Waking that thread costs about as much as all the rest of a small
// message's way.
//
// Spinning or yielding cannot do this, as the scheduler polls only when no goroutine can run. So a
// goroutine waits, again and again, for an event that has already happened and that only a poll can
// find. It runs only when nothing else would. With more cores it gains nothing: the event would wake
// the thread of an idle one.
package vigil

import (
	"context"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/spin"
)

const (
	polls   = 200 // in a row with no call of Keep; each takes about a microsecond
	crowded = 2 * time.Millisecond
)

// There is one scheduler, and so one vigil.
var (
	calls   atomic.Uint32
	backoff spin.Backoff
	running atomic.Bool
)

// Keep says that the caller is about to wait for the network. It starts a vigil or prolongs the one
// under way, but ever less often while that is in vain, as it is when peers are far or the core is busy.
func Keep() {
	if calls.Add(1)%backoff.Period() == 0 && !running.Swap(true) {
		go watch()
	}
}

func watch() {
	defer running.Store(false)
	pprof.SetGoroutineLabels(context.Background()) // it is no part of the rank that started it
	seen := calls.Load()
	for left := polls; left > 0 && poll(); left-- {
		// The peer may be waiting for this very core. If a stranger takes it for a whole time slice,
		// though, the thread had better sleep: one that wakes goes first.
		began := time.Now()
		if spin.YieldUnseen(); time.Since(began) > crowded {
			backoff.Crowded()
			return
		}
		// A new wait after the first poll means that an earlier one has ended in time.
		if n := calls.Load(); n != seen {
			if left < polls {
				backoff.Hit()
			}
			seen, left = n, polls
		}
	}
	backoff.Miss()
}
