package actor

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// This file has the means by which troupe's own goroutines wait, and queue their work.

// await waits for done, and prefers it to the end of ctx.
func await(ctx context.Context, done <-chan struct{}) error { return background.Await(ctx, done) }

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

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
