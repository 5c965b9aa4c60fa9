package actor

import (
	"context"
	"reflect"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/report/tap"
)

// This file shows single calls to package observe, as spans and as events. The paths of a call come here
// only if tap.Following says so.

// tracer returns nil if n is, or has none.
func (n *node) tracer() tap.Tracer {
	if n == nil {
		return nil
	}
	return n.host.Tap().Tracer()
}

func tracerFor(to address) tap.Tracer {
	if !tap.Following() {
		return nil
	}
	return to.locate().via.tracer()
}

// carrierKey finds, in the context of a sender, what its tracer has to tell that of the actor.
type carrierKey struct{}

func carrierOf(sender context.Context) string {
	if !tap.Following() {
		return ""
	}
	carrier, _ := sender.Value(carrierKey{}).(string)
	return carrier
}

func beginSpan(ctx context.Context, tracer tap.Tracer, call tap.Call) (_ context.Context, end func(error)) {
	carrier, end := tracer.Send(ctx, call)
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

// tellTraced is tell with a span, unless the message is a topic's and so has its publisher's.
func tellTraced[A, M any](ctx context.Context, tracer tap.Tracer, to address, m *method.Typed[A, M, none], msg M) (o outcome) {
	if ctx.Value(carrierKey{}) == nil {
		at := to.locate()
		var end func(error)
		ctx, end = beginSpan(ctx, tracer, tap.Call{Group: at.group, Method: m.Name, Rank: at.rank, Told: true})
		defer func() { end(o.err) }()
	}
	if c, local := to.(*actorCell); local && !c.node.viaNATS {
		c.mu.Lock()
		return outcome{notRun, startBatch(ctx, c, m, msg)}
	}
	return tellEncoded(ctx, to, m, msg)
}

// firstOnly returns the carrier of message i of a batch. A traced message starts a batch, to which
// others may be added.
func firstOnly(carrier string, i int) string {
	if i > 0 {
		return ""
	}
	return carrier
}

// follow begins the span and the event of a method. It runs on the worker. A told message has a span
// only if its sender had one. end is nil if nobody follows this node.
func (inc *incarnation) follow(ctx context.Context, name string, told bool, carrier string) (_ context.Context, end func(error)) {
	c, t := inc.cell, inc.cell.node.host.Tap()
	tracer, timed := t.Tracer(), t.On(tap.Handled)
	if tracer == nil && !timed {
		return ctx, nil
	}
	if _, err := method.Lookup(reflect.TypeOf(inc.value), name); err != nil {
		name = tap.UnknownMethod
	}
	if tracer != nil && (!told || carrier != "") {
		ctx, end = tracer.Handle(ctx, tap.Call{Group: c.group, Method: name, Rank: int(c.rank), Told: told}, carrier)
	}
	if !timed {
		return ctx, end
	}
	endSpan, began := end, tap.Now()
	return ctx, func(err error) {
		t.Emit(tap.Event{Kind: tap.Handled, Name: name, Source: tap.Source{Name: c.group}, Rank: int(c.rank), Start: began, Err: err})
		if endSpan != nil {
			endSpan(err)
		}
	}
}

// errPanicked stands for the panic of a told method, whose value only the worker recovers.
var errPanicked = &PanicError{}

// followTold runs a told method.
func (inc *incarnation) followTold(ctx context.Context, name, carrier string, run func(context.Context) error) (err error) {
	ctx, end := inc.follow(ctx, name, true, carrier)
	if end != nil {
		err = errPanicked
		defer func() { end(err) }()
	}
	return run(ctx)
}

// follow lasts until the call is answered.
func (k *call) follow(ctx context.Context) context.Context {
	ctx, end := k.incarnation.follow(ctx, methodOf(k.payload), false, carrierOf(k.asker))
	if end == nil {
		return ctx
	}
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
