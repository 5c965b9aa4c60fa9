package actor

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/natsbus"
)

// Ask calls a method and returns what it returns. The method's context has ctx's deadline and
// cancellation.
//
// Ask returns when ctx ends, whatever the method does; a call that has not started is taken out of
// the mailbox. If the method panics, the error is a [*PanicError]. See [ErrOutcomeUnknown] for when
// a failed call is safe to repeat.
//
// An error from another process keeps its text, and [errors.Is] matches it by the text of each error
// in its chain, and troupe's own errors however a release words them. There [errors.As] finds only
// troupe's own types, and those given to [RegisterError].
func Ask[A, M, R any](ctx context.Context, to Ref[A], method func(A, context.Context, M) (R, error), msg M) (reply R, err error) {
	m, err := askable(method)
	if err != nil {
		return reply, outcome{notRun, err}.explain("ask", "", to.address())
	}
	reply, o := ask(ctx, to.address(), m, msg).wait()
	return reply, o.explain("ask", m.Name, to.address())
}

// Do is [Ask] for a method that returns only an error.
func Do[A, M any](ctx context.Context, to Ref[A], method func(A, context.Context, M) error, msg M) error {
	m, err := told(method)
	if err != nil {
		return outcome{notRun, err}.explain("ask", "", to.address())
	}
	_, o := ask(ctx, to.address(), m, msg).wait()
	return o.explain("ask", m.Name, to.address())
}

// A pending is an ask at the asker's end. Its wait must be called, once; it ends with the ask's context.
type pending[R any] interface{ wait() (R, outcome) }

// ask sends a call, and does not wait for the actor or for room in its mailbox.
func ask[A, M, R any](ctx context.Context, to address, m *method.Typed[A, M, R], msg M) pending[R] {
	if tracer := tracerFor(to); tracer != nil {
		at := to.locate()
		ctx, end := beginSpan(ctx, tracer, tap.Call{Group: at.group, Method: m.Name, Rank: at.rank})
		return tracedAsk[R]{dispatch(ctx, to, m, msg), end}
	}
	return dispatch(ctx, to, m, msg)
}

func dispatch[A, M, R any](ctx context.Context, to address, m *method.Typed[A, M, R], msg M) pending[R] {
	if err := ctx.Err(); err != nil {
		return refused[R]{err}
	}
	if err := checkCycle(ctx, to); err != nil {
		return refused[R]{err}
	}
	if durabilityUsed.Load() {
		if err := maySend(ctx, to, true); err != nil {
			return refused[R]{err}
		}
	}
	c, local := to.(*actorCell)
	if !local || c.node.viaNATS {
		if key, ok := to.(keyAddress); ok {
			return askKey(ctx, key, m, msg)
		}
		body, err := encode(nil, to, m.LocalOnly, msg)
		if err == nil {
			return &remoteAsk[R]{send(ctx, to, request{kind: kindAsk, method: m.Name, body: body}), to}
		}
		if local && !errors.Is(err, natsbus.ErrTooLarge) {
			err = c.node.flush(ctx)
		}
		if err != nil {
			return refused[R]{err}
		}
	}
	return askCell(ctx, c, m, msg, nil)
}

type refused[R any] struct{ err error }

func (r refused[R]) wait() (reply R, o outcome) { return reply, outcome{notRun, r.err} }

// markIfLate marks the error of a method that returned after its caller's context had ended. The caller
// might as well have left first, and gets the same answer about repeating the call either way.
func markIfLate(ctx context.Context, o outcome) outcome {
	if o.status == ran && o.err != nil && ctx.Err() != nil {
		o.err = fault.Also(o.err, ctx.Err(), ErrOutcomeUnknown)
	}
	return o
}

// A localAsk is both ends of an ask within a process.
type localAsk[A, M, R any] struct {
	call
	method  *method.Typed[A, M, R]
	message M

	yields  bool  // see park.Pace
	done    latch // opens when the two below are set
	reply   R
	outcome outcome
}

func askCell[A, M, R any](ctx context.Context, c *actorCell, m *method.Typed[A, M, R], msg M, part *participant) *localAsk[A, M, R] {
	a := &localAsk[A, M, R]{method: m, message: msg}
	a.payload, a.cell, a.asker, a.participant = a, c, ctx, part
	c.mu.Lock()
	a.yields = c.box.head == nil && c.pace.Request()
	if dropped := a.submitAndUnlock(); dropped != nil {
		dropped()
	}
	return a
}

func (a *localAsk[A, M, R]) invoke(ctx context.Context, inc *incarnation) {
	var reply R
	status := notRun
	actor, err := valueOf[A](inc)
	if err == nil {
		status = ran
		reply, err = a.method.Call(ctx, actor, a.message)
	}
	if a.returned(err) {
		a.reply, a.outcome = reply, outcome{status, err}
		a.done.open()
	}
}

func (a *localAsk[A, M, R]) respond(reply any, o outcome) {
	a.reply, a.outcome = deferredReply(a.method, reply, o)
	a.done.open()
}

func (a *localAsk[A, M, R]) wait() (R, outcome) {
	if a.yields {
		runtime.Gosched()
	}
	if spare := &a.cell.node.signals; a.done.register(spare) {
		if !a.done.signal.await(a.asker) {
			a.cancel(a.asker.Err()) // answers it, unless that is being done
			<-a.done.signal
		}
		spare.put(a.done.signal)
	}
	return a.reply, markIfLate(a.asker, a.outcome)
}

// A remoteAsk is the asker's end of an ask over a link.
type remoteAsk[R any] struct {
	exchange
	to address
}

func (a *remoteAsk[R]) wait() (R, outcome) { return replyOf[R](a.ctx, a.to, a.await()) }

func replyOf[R any](ctx context.Context, from address, response response) (reply R, o outcome) {
	if _, discarded := any(&reply).(*none); len(response.body) > 0 && !discarded {
		var err error
		decode := func(context.Context) { err = codec.Unmarshal(response.body, &reply) }
		if len(running.load()) > 1 { // see nodeForRef
			n := from.locate().via
			n.seat.Run(n.ctx, decode)
		} else {
			decode(ctx)
		}
		if err != nil {
			return reply, outcome{unknown, fmt.Errorf("the reply does not fit %s: %w", typeName[R](), err)}
		}
	}
	return reply, markIfLate(ctx, response.outcome)
}
