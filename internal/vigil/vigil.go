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
)

const (
	polls      = 200 // in a row with no call of Keep; each takes about a microsecond
	mostMisses = 12  // then one call in 512 starts a vigil
	crowded    = 2 * time.Millisecond
)

// There is one scheduler, and so one vigil.
var (
	calls   atomic.Uint32
	misses  atomic.Uint32
	running atomic.Bool
)

// Keep says that the caller is about to wait for the network. It starts a vigil or prolongs the one
// under way, but ever less often while that is in vain, as it is when peers are far or the core is busy.
func Keep() {
	n, missed := calls.Add(1), misses.Load()
	if (missed <= 3 || n%(1<<(missed-3)) == 0) && !running.Swap(true) {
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
		if yield(); time.Since(began) > crowded {
			misses.Store(mostMisses)
			return
		}
		// A new wait after the first poll means that an earlier one has ended in time.
		if n := calls.Load(); n != seen {
			if left < polls {
				misses.Store(misses.Load() / 2)
			}
			seen, left = n, polls
		}
	}
	misses.Store(min(misses.Load()+1, mostMisses))
}
