// Package background starts the goroutines that actors' nodes run for themselves, and lets them wait.
// It imports only rankctx.
package background

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// Go runs f on a goroutine that has no rank.
func Go(f func()) {
	go func() {
		rankctx.Leave()
		f()
	}()
}

// Call runs f as [Go] does, and returns its error, or that of ctx if f has not returned by its end.
// It suits a call on a NATS connection, which may block, and whose callbacks inherit the goroutine's rank.
func Call(ctx context.Context, f func() error) error {
	var err error
	done := make(chan struct{})
	Go(func() {
		defer close(done)
		err = f()
	})
	if late := Await(ctx, done); late != nil {
		return late
	}
	return err
}

// Await waits for done, and prefers it to the end of ctx.
func Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pause sleeps, and reports whether ctx has lasted.
func Pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A Wakeup tells a goroutine that there is work. Several wakeups may count as one.
type Wakeup chan struct{}

// NewWakeup returns one that is not raised.
func NewWakeup() Wakeup { return make(Wakeup, 1) }

// Raise never blocks.
func (w Wakeup) Raise() {
	select {
	case w <- struct{}{}:
	default:
	}
}
