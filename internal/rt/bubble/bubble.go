// Package bubble is for code that may run under testing/synctest, and that uses libraries whose
// timers, channels or goroutines are shared by the whole process. It imports nothing of troupe.
package bubble

import (
	"runtime"
	"sync/atomic"
	"time"
)

var loaded = time.Now().Round(0)

// Inside reports whether the caller runs in a bubble, whose clock starts in the year 2000.
func Inside() bool { return time.Until(loaded) > 10*365*24*time.Hour }

// Outside runs f outside any bubble, and waits for it. It costs a garbage collection: a cleanup
// function is the one way out that package synctest documents.
func Outside(f func()) {
	var done atomic.Bool
	runtime.AddCleanup(new(*int), func(f func()) {
		f()
		done.Store(true)
	}, f)
	for !done.Load() {
		runtime.GC()
	}
}
