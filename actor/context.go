package actor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

type (
	cellKey  struct{} // the *actorCell that a context belongs to
	chainKey struct{} // what the context stands for in a chain of calls: see waiting
)

func cellOf(ctx context.Context) *actorCell {
	c, _ := ctx.Value(cellKey{}).(*actorCell)
	return c
}

// An incarnation lasts from one call of create to the next restart or the end. It is create's context.
type incarnation struct {
	cell     *actorCell
	seat     rankctx.Seat
	self     context.Context // the incarnation itself, for the seat to point at
	creation atomic.Pointer[creation]
	ending   lazyCancel

	// Only the worker uses these.
	value        any
	tellContexts *tellContexts // nil until it is told something
}

func newIncarnation(c *actorCell, creating *creation) *incarnation {
	size := 0
	if c.pool != nil {
		size = c.pool.size
	}
	inc := &incarnation{cell: c}
	inc.self = inc
	inc.seat.Open(c.group, int(c.rank), size)
	inc.seat.SetHome(&inc.self)
	inc.creation.Store(creating)
	return inc
}

func (inc *incarnation) Deadline() (time.Time, bool) { return time.Time{}, false }
func (inc *incarnation) Done() <-chan struct{}       { return inc.ending.get(context.Background()).Done() }
func (inc *incarnation) Err() error                  { return inc.ending.err(context.Background()) }

func (inc *incarnation) Value(key any) any {
	switch key {
	case chainKey{}:
		return inc
	case cellKey{}:
		return inc.cell
	case cancelKey:
		return inc.ending.get(context.Background()).Value(key)
	}
	if v := inc.seat.Value(key); v != nil {
		return v
	}
	return inc.cell.node.ctx.Value(key)
}

// A lazyCancel is context.WithCancel(parent), but made only if someone waits for it: most methods
// never do. All calls must name the same parent.
type lazyCancel struct{ made atomic.Pointer[cancelable] }

type cancelable struct {
	context.Context
	cancel context.CancelFunc
}

func newCancelable(parent context.Context) *cancelable {
	ctx, cancel := context.WithCancel(parent)
	return &cancelable{ctx, cancel}
}

var cancelled = func() *cancelable {
	c := newCancelable(context.Background())
	c.cancel()
	return c
}()

func (z *lazyCancel) get(parent context.Context) context.Context {
	if z.made.Load() == nil {
		if c := newCancelable(parent); !z.made.CompareAndSwap(nil, c) {
			c.cancel()
		}
	}
	return z.made.Load().Context
}

func (z *lazyCancel) err(parent context.Context) error {
	if z.made.Load() == nil && parent.Err() == nil {
		return nil
	}
	return z.get(parent).Err()
}

func (z *lazyCancel) end(parent context.Context) {
	// A parent that has ended passes on its own error, which may be a deadline's.
	if parent.Err() == nil && !z.made.CompareAndSwap(nil, cancelled) {
		z.made.Load().cancel()
	}
}

// cancelKey is the key by which package context looks for a context's canceller. Passing it on, alone
// of all the asker's keys, gives a method the asker's cause, and spares derived contexts a goroutine.
var cancelKey = func() any {
	probe := &keyProbe{Context: cancelled}
	_ = context.Cause(probe)
	return probe.key
}()

type keyProbe struct {
	context.Context
	key any
}

func (s *keyProbe) Value(key any) any {
	s.key = key
	return nil
}
