package actor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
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
		if err := checkLineage(ctx, c); err != nil {
			return err
		}
	}
	if ctx.Value(chainKey{}) == nil {
		return nil
	}
	if c, local := to.(*actorCell); local && c.idle() { // which spares a walk along the chain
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
// life cannot end.
func checkLineage(ctx context.Context, c *actorCell) error {
	own := caller(ctx)
	for ancestor := own; ancestor != nil; ancestor = ancestor.parent {
		if ancestor == c && onWorker() {
			return fmt.Errorf("%w: %v -> %v, whose life cannot end before the caller's", ErrAskCycle, own.locate(), c.locate())
		}
	}
	return nil
}

// whenFullKey finds the context.CancelCauseFunc of a sender that never waits for room.
type whenFullKey struct{}

// holdsUp reports whether the actor can take nothing from its mailbox while the caller waits. Every
// sender asks that before it waits for room, so one that never waits has its context ended here.
func holdsUp(ctx context.Context, actor identity) bool {
	if giveUp, ok := ctx.Value(whenFullKey{}).(context.CancelCauseFunc); ok {
		giveUp(ErrFull)
		return false
	}
	if isWaiting(ctx, actor) {
		return true
	}
	own := caller(ctx)
	for c := own; c != nil; c = c.parent {
		if c.identity() == actor {
			return (c == own || c.closing.Load()) && onWorker()
		}
	}
	return false
}
