package actor

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A hop is an actor in a chain of calls.
type hop struct {
	identity
	group string
	rank  int
}

func (c *actorCell) hop() hop { return hop{c.identity(), c.group, int(c.rank)} }

// waiting yields the actors that handle nothing else until a call made with ctx returns, the
// nearest first. Those of other nodes are as they were when the request left.
func waiting(ctx context.Context, yield func(hop) bool) {
	for ctx != nil {
		switch f := ctx.Value(chainKey{}).(type) {
		case *call:
			if f.running.Load() && !yield(f.cell.hop()) || f.answered.Load() {
				return
			}
			ctx = f.asker
		case *incarnation:
			creating := f.creation.Load()
			if creating == nil || !yield(f.cell.hop()) {
				return
			}
			ctx = creating.spawner
		case *tellContext:
			if f.running() {
				yield(f.block().incarnation.cell.hop())
			}
			return
		case []hop:
			for _, h := range f {
				if !yield(h) {
					return
				}
			}
			return
		default:
			return
		}
	}
}

func chainOf(ctx context.Context) (chain []hop) {
	waiting(ctx, func(h hop) bool {
		chain = append(chain, h)
		return true
	})
	return chain
}

func isWaiting(ctx context.Context, actor identity) (found bool) {
	waiting(ctx, func(h hop) bool {
		found = h.identity == actor
		return !found
	})
	return found
}

// cyclePatience is how long a goroutine that a method started waits for that method to return,
// before it concludes that the method is waiting for it.
const cyclePatience = 100 * time.Millisecond

// checkCycle fails if the actor could not handle a call that is made with ctx.
func checkCycle(ctx context.Context, to address) error {
	if c, local := to.(*actorCell); local && c.closing.Load() && c.refusal() == nil { // it is restarting
		if err := checkLineage(c); err != nil {
			return err
		}
	}
	if ctx.Value(chainKey{}) == nil {
		return nil
	}
	target := to.locate().identity()
	if !isWaiting(ctx, target) {
		return nil
	}
	if !onWorker() {
		for pause, waited := 50*time.Microsecond, time.Duration(0); waited < cyclePatience && ctx.Err() == nil; pause *= 2 {
			time.Sleep(pause)
			if waited += pause; !isWaiting(ctx, target) {
				return nil
			}
		}
	}
	chain := chainOf(ctx)
	start := slices.IndexFunc(chain, func(h hop) bool { return h.identity == target })
	if start < 0 {
		return nil
	}
	var names []string
	for _, h := range slices.Backward(chain[:start+1]) {
		names = append(names, location{group: h.group, rank: h.rank}.name())
	}
	return fmt.Errorf("%w: %s -> %s", ErrAskCycle, strings.Join(names, " -> "), names[0])
}

// checkLineage fails if the caller runs the code of c or of a descendant, before whose return c's
// life cannot end. Close has no context, so it goes by the goroutine.
func checkLineage(c *actorCell) error {
	own := cellOf(rankctx.Home())
	for ancestor := own; ancestor != nil; ancestor = ancestor.parent {
		if ancestor == c && onWorker() {
			return fmt.Errorf("%w: %v -> %v, whose life cannot end before the caller's", ErrAskCycle, own.locate(), c.locate())
		}
	}
	return nil
}

// holdsUp reports whether the actor can take nothing from its mailbox while the caller waits.
// Close has no context, so it goes by the goroutine as well.
func holdsUp(ctx context.Context, actor identity) bool {
	if isWaiting(ctx, actor) {
		return true
	}
	own := cellOf(rankctx.Home())
	for c := own; c != nil; c = c.parent {
		if c.identity() == actor {
			return (c == own || c.closing.Load()) && onWorker()
		}
	}
	return false
}

// onWorker reports whether the calling goroutine is one that troupe runs an actor's code on, and
// not one which that code has started. It is slow.
func onWorker() bool {
	callers := make([]uintptr, 64)
	n := runtime.Callers(0, callers)
	for n == len(callers) {
		callers = make([]uintptr, 4*n)
		n = runtime.Callers(0, callers)
	}
	// A goroutine's first function is the one before runtime.goexit, or before a go statement's wrapper.
	pkg := reflect.TypeFor[actorCell]().PkgPath()
	for frames := runtime.CallersFrames(callers[max(0, n-4):n]); ; {
		f, more := frames.Next()
		if f.Function == pkg+".(*actorCell).run" || f.Function == pkg+".runContained" {
			return true
		}
		if !more {
			return false
		}
	}
}
