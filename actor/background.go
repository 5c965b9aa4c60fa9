package actor

import (
	"context"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// This file has the means by which troupe's own goroutines start, wait and queue their work.

// await waits for done, and prefers it to the end of ctx.
func await(ctx context.Context, done <-chan struct{}) error {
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

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// A wakeup tells a goroutine that there is work. Several wakeups may count as one.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (p wakeup) raise() {
	select {
	case p <- struct{}{}:
	default:
	}
}

// background runs f on a goroutine that has no rank.
func background(f func()) {
	go func() {
		rankctx.Leave()
		f()
	}()
}

// pause sleeps, and reports whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A taskQueue runs, in order, the work that the bus's goroutine must not: whatever calls users' code.
type taskQueue struct {
	mu    sync.Mutex
	queue []func()
	busy  bool
}

func (c *taskQueue) add(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, f)
	if !c.busy {
		c.busy = true
		go c.run()
	}
}

func (c *taskQueue) run() {
	rankctx.Leave()
	for {
		c.mu.Lock()
		batch := c.queue
		c.queue, c.busy = nil, len(batch) > 0
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, f := range batch {
			f()
		}
	}
}

// done returns a channel that is closed once the tasks added so far are done.
func (c *taskQueue) done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.busy {
		return alreadyDone
	}
	done := make(chan struct{})
	c.queue = append(c.queue, func() { close(done) })
	return done
}
