package actor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/report/tap"
)

// An asked is a payload that someone waits for: a call, with the types or the bytes of its message.
type asked interface {
	payload

	// invoke runs the method. Unless that defers its reply, it then answers with it.
	invoke(ctx context.Context, inc *incarnation)

	// respond passes on the end of the call. It is called once, and reply is nil unless it was deferred.
	respond(reply any, o outcome)
}

// A call is an ask at the actor's end, from the mailbox to the answer. It is the method's context.
type call struct {
	mailboxEntry
	cell        *actorCell
	incarnation *incarnation // set when it starts
	asker       context.Context
	participant *participant // nil unless it is part of an AskTogether
	ending      lazyCancel

	deferred atomic.Pointer[hook]        // set by Defer
	span     atomic.Pointer[func(error)] // ends it, if the call is followed
	started  atomic.Bool
	running  atomic.Bool
	answered atomic.Bool
}

func (k *call) Deadline() (time.Time, bool) { return k.asker.Deadline() }
func (k *call) Done() <-chan struct{}       { return k.ending.get(k.asker).Done() }
func (k *call) Err() error                  { return k.ending.err(k.asker) }

func (k *call) Value(key any) any {
	switch key {
	case chainKey{}:
		return k
	case cancelKey:
		return k.ending.get(k.asker).Value(key)
	}
	return k.incarnation.Value(key)
}

// submit puts the call in the mailbox, or answers it. In a full one it waits for room by itself.
func (k *call) submit() (dropped func()) {
	k.cell.mu.Lock()
	return k.submitAndUnlock()
}

func (k *call) submitAndUnlock() (dropped func()) {
	dropped, err := k.cell.postAndUnlock(&k.mailboxEntry)
	if err != nil {
		k.fail(err)
	}
	return dropped
}

func (k *call) deliver(inc *incarnation, _ int) {
	if err := k.asker.Err(); err != nil {
		k.fail(err)
		return
	}
	k.incarnation = inc
	k.started.Store(true)
	if k.answered.Load() { // by a kill that found it not started, and said so
		k.participant.leave(ErrStopped)
		return
	}
	k.running.Store(true)
	defer k.running.Store(false)
	ctx := k.participant.context(k)
	if tap.Following() {
		ctx = k.follow(ctx)
	}
	k.payload.(asked).invoke(ctx, inc)
}

// returned is called by invoke with the method's error, and reports whether to answer with its results.
func (k *call) returned(err error) bool {
	k.running.Store(false)
	if k.deferred.Load() != nil {
		k.participant.leave(nil)
		return false
	}
	k.participant.leave(err)
	return k.claimAnswer(err)
}

// claimAnswer reports whether its caller is the one to answer, which it will do with err.
func (k *call) claimAnswer(err error) bool {
	if k.answered.Swap(true) {
		return false
	}
	k.endSpan(err)
	k.ending.end(k.asker)
	return true
}

// conclude sends the answer that was claimed. Only then may an actor that waits for a deferred reply end.
func (k *call) conclude(reply any, o outcome) {
	h := k.deferred.Load()
	if k.payload.(asked).respond(reply, o); h != nil {
		h.detach()
	}
}

// fail answers with an error of troupe's.
func (k *call) fail(err error) {
	first := k.claimAnswer(err)
	status := notRun
	if k.started.Load() { // read after answered is set, as deliver does the reverse
		status = unknown
	}
	if !k.running.Load() {
		k.participant.leave(err)
	}
	if first {
		k.conclude(nil, outcome{status, err})
	}
}

func (k *call) abort(_ *actorCell, _ int, err error) func() { return func() { k.fail(err) } }

func (k *call) release() {}

// cancel ends the call for an asker that has given up.
func (k *call) cancel(err error) {
	k.cell.withdraw(&k.mailboxEntry)
	k.fail(err)
}

// Defer lets an asked method, whose context it takes, return without answering. What the method
// returns is discarded, and the actor goes on to its next message. The first call of reply, from
// any goroutine, answers instead.
//
// An actor that stops or moves waits up to 2 s for such replies, and no more than half the time that
// [Pool.Stop] or [System.Shutdown] has. It takes no messages meanwhile. After that, or if it restarts,
// the ask fails.
//
// R is the type of the method's reply; for [Do] any will serve. In a told method nobody waits, and
// reply does no more than log an error.
func Defer[R any](ctx context.Context) (reply func(R, error)) {
	k, ok := ctx.Value(chainKey{}).(*call)
	if !ok {
		return func(_ R, err error) {
			if c := cellOf(ctx); c != nil && err != nil {
				c.node.log.Warn("nobody waits for a deferred reply", c.logAttrs(err)...)
			}
		}
	}
	h := &hook{cell: k.cell, when: incarnationEnded, call: func(reason error) {
		k.fail(fmt.Errorf("its life ended before it replied: %w", stoppedBy(reason)))
	}}
	if k.deferred.CompareAndSwap(nil, h) {
		if h.attach(); k.answered.Load() {
			h.detach()
		}
	}
	return func(reply R, err error) {
		if k.claimAnswer(err) {
			k.conclude(reply, outcome{ran, err})
		}
	}
}

// deferredReply gives what a call's respond has got the type of the method's reply.
func deferredReply[A, M, R any](m *method.Typed[A, M, R], reply any, o outcome) (R, outcome) {
	typed, ok := reply.(R)
	if !ok && reply != nil && m.Ask != nil {
		o = wrongReply(reply, typeName[R]())
	}
	return typed, o
}

func wrongReply(reply any, want string) outcome {
	return outcome{unknown, fmt.Errorf("the method's reply is of type %s, but the deferred one is of type %T", want, reply)}
}
