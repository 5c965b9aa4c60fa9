package actor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

type (
	cellKey  struct{} // the *cell that a context belongs to
	frameKey struct{} // what the context stands for in a chain of calls: see waiting
)

func cellOf(ctx context.Context) *cell {
	c, _ := ctx.Value(cellKey{}).(*cell)
	return c
}

// A life lasts from one call of create to the next restart or the end. It is create's context.
type life struct {
	cell   *cell
	seat   rankctx.Seat
	self   context.Context // the life itself, for the seat to point at
	birth  atomic.Pointer[birth]
	ending lazyCancel

	// Only the worker uses these.
	value  any
	frames *frames // nil until it is told something
}

func newLife(c *cell, born *birth) *life {
	size := 0
	if c.pool != nil {
		size = c.pool.size
	}
	l := &life{cell: c}
	l.self = l
	l.seat.Open(c.group, int(c.rank), size)
	l.seat.SetHome(&l.self)
	l.birth.Store(born)
	return l
}

func (l *life) Deadline() (time.Time, bool) { return time.Time{}, false }
func (l *life) Done() <-chan struct{}       { return l.ending.get(context.Background()).Done() }
func (l *life) Err() error                  { return l.ending.err(context.Background()) }

func (l *life) Value(key any) any {
	switch key {
	case frameKey{}:
		return l
	case cellKey{}:
		return l.cell
	case cancelKey:
		return l.ending.get(context.Background()).Value(key)
	}
	if v := l.seat.Value(key); v != nil {
		return v
	}
	return l.cell.node.ctx.Value(key)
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
	spy := &keySpy{Context: cancelled}
	_ = context.Cause(spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}
