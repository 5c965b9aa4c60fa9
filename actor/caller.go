package actor

import (
	"context"
	"reflect"
	"runtime"
	"slices"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// caller returns the actor whose code makes a call with ctx, or nil. The context of a running method
// or create says so exactly. Close has no context, and other code may pass one that is not its own, so
// for them it goes by the goroutine's seat, which pprof.Do can erase.
func caller(ctx context.Context) *actorCell {
	c := cellOf(ctx)
	if c != nil && isWaiting(ctx, c.identity()) {
		return c
	}
	if own := cellOf(rankctx.Home()); own != nil {
		return own
	}
	return c
}

// workerFuncs are the functions with which the goroutines that run an actor's code begin.
var workerFuncs []string

func init() { // not in the declaration, since these functions lead to onWorker
	for _, f := range []any{(*actorCell).run, runContained} {
		workerFuncs = append(workerFuncs, runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name())
	}
}

// onWorker reports whether the calling goroutine is one that troupe runs an actor's code on, and
// not one which that code has started. A context cannot tell, since both have the same. It is slow.
func onWorker() bool {
	callers := make([]uintptr, 64)
	n := runtime.Callers(0, callers)
	for n == len(callers) {
		callers = make([]uintptr, 4*n)
		n = runtime.Callers(0, callers)
	}
	// A goroutine's first function is the one before runtime.goexit, or before a go statement's wrapper.
	for frames := runtime.CallersFrames(callers[max(0, n-4):n]); ; {
		f, more := frames.Next()
		if slices.Contains(workerFuncs, f.Function) {
			return true
		}
		if !more {
			return false
		}
	}
}
