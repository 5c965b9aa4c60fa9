package testkit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Briefly returns a context with a deadline of d. That counts from when a call first asks for it or
// waits for it, so that a slow machine cannot turn a call that times out into one that never began.
func Briefly(parent context.Context, d time.Duration) context.Context {
	b := &brief{Context: parent}
	b.start = sync.OnceValue(func() context.Context {
		ctx, cancel := context.WithTimeout(parent, d)
		context.AfterFunc(ctx, cancel)
		b.started.Store(true)
		return ctx
	})
	return b
}

type brief struct {
	context.Context
	start   func() context.Context
	started atomic.Bool
}

func (b *brief) current() context.Context {
	if b.started.Load() {
		return b.start()
	}
	return b.Context
}

func (b *brief) Deadline() (time.Time, bool) { return b.start().Deadline() }
func (b *brief) Done() <-chan struct{}       { return b.start().Done() }
func (b *brief) Err() error                  { return b.current().Err() }
func (b *brief) Value(key any) any           { return b.current().Value(key) }
