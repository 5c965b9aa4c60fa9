package actor

import (
	"context"

	"github.com/troupe/troupe/internal/report/tap"
)

// tracer returns nil if n is, or has none.
func (n *node) tracer() tap.Tracer {
	if n == nil {
		return nil
	}
	return n.host.Tap().Tracer()
}

func tracerFor(to address) tap.Tracer {
	if c, local := to.(*actorCell); local {
		return c.node.tracer()
	}
	return to.locate().via.tracer()
}

// carrierKey finds, in the context of an asker, what its tracer has to tell that of the actor.
type carrierKey struct{}

func carrierOf(asker context.Context) string {
	carrier, _ := asker.Value(carrierKey{}).(string)
	return carrier
}

func beginSpan(ctx context.Context, tracer tap.Tracer, call tap.Call) (_ context.Context, end func(error)) {
	carrier, end := tracer.Ask(ctx, call)
	return context.WithValue(ctx, carrierKey{}, carrier), end
}

type tracedAsk[R any] struct {
	pending[R]
	end func(error)
}

func (a tracedAsk[R]) wait() (R, outcome) {
	reply, o := a.pending.wait()
	a.end(o.err)
	return reply, o
}

// trace begins the span of the method, which lasts until the call is answered.
func (k *call) trace(ctx context.Context, tracer tap.Tracer) context.Context {
	ctx, end := tracer.Handle(ctx, tap.Call{Group: k.cell.group, Method: methodOf(k.payload), Rank: int(k.cell.rank)}, carrierOf(k.asker))
	if k.span.Store(&end); k.answered.Load() {
		k.endSpan(context.Canceled)
	}
	return ctx
}

func (k *call) endSpan(err error) {
	if k.span.Load() != nil {
		if end := k.span.Swap(nil); end != nil {
			(*end)(err)
		}
	}
}
