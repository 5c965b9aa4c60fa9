package actor

import (
	"context"
	"fmt"
	"io"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// stop lets the actor empty its mailbox and end.
func (c *actorCell) stop() {
	c.mu.Lock()
	c.closeMailbox()
	c.unlockAndWake()
	if c.node.viaNATS && c.exported.Load() { // senders wait for credit then, not in the mailbox
		c.locate().peer().credited(c.id, 0, c.refusal())
	}
}

// kill ends the actor and its descendants as soon as their running methods return, which it asks
// them to by their contexts. It does not wait.
func (c *actorCell) kill(reason error) {
	c.mu.Lock()
	r := c.ensureCold()
	if r.finished || r.directive == mustEnd {
		c.mu.Unlock()
		return
	}
	dropped := c.markKilled(reason)
	if c.box.current != nil {
		if k, ok := c.box.current.payload.(asked); ok {
			dropped = append(dropped, k.abort(c, 0, stoppedBy(reason)))
		}
	}
	inc := c.incarnation
	c.unlockAndWake()

	inc.ending.end(context.Background())
	callAll(dropped)
	for _, child := range c.node.childrenIn(&c.children, true) {
		child.kill(stoppedBy(reason))
	}
}

// markKilled is the part of kill that is done under the lock.
func (c *actorCell) markKilled(reason error) (dropped []func()) {
	r := c.ensureCold()
	if r.directive != mustEnd {
		r.directive, r.reason = mustEnd, reason
	}
	c.closeMailbox()
	c.box.interrupt()
	return c.empty(stoppedBy(r.reason))
}

func callAll(all []func()) {
	for _, f := range all {
		f()
	}
}

// From here to finish, the functions run on the worker.

// finishStop ends an actor that was stopped and has emptied its mailbox. Its children empty theirs.
func (c *actorCell) finishStop() {
	c.closing.Store(true)
	c.awaitDeferred()
	c.runHooks(incarnationEnding, nil)
	if children := c.node.childrenIn(&c.children, true); len(children) > 0 {
		c.cold.grace.begin()                            // awaitDeferred has made cold
		_ = stopInOrder(context.Background(), children) // fails only by its context
	}
	if c.assignment != nil {
		c.assignment.pack(c)
	} else if c.key != nil {
		c.key.pack()
	}
	c.finish(c.endIncarnation(nil, true, nil))
}

// endIncarnation kills the children and then closes the actor, and returns Close's error.
func (c *actorCell) endIncarnation(cause error, last bool, announce func()) error {
	inc := c.incarnation
	c.closing.Store(true)
	defer c.closing.Store(false)
	children := c.node.childrenIn(&c.children, last)
	c.runHooks(incarnationEnding, cause)
	inc.ending.end(context.Background())
	if len(children) > 0 {
		// They may be waiting for this actor, which answers nothing now, so they cannot be left to
		// empty their mailboxes.
		reason := fmt.Errorf("%w: its parent %v ended: %w", ErrStopped, c.locate(), stoppedBy(cause))
		for _, child := range children {
			child.kill(reason)
		}
	}
	if announce != nil {
		announce()
	}
	_ = awaitAll(context.Background(), children) // fails only by its context

	inc.seat.Take()
	err := closeValue(inc.value)
	inc.value = nil
	c.runHooks(incarnationEnded, cause)
	inc.seat.Close()
	return err
}

func (c *actorCell) killAll(children []*actorCell, reason error) {
	for _, child := range children {
		child.kill(reason)
	}
	_ = awaitAll(context.Background(), children) // fails only by its context
}

func closeValue(value any) error {
	if closer, ok := value.(io.Closer); ok {
		if err := contain(closer.Close); err != nil {
			return fmt.Errorf("close: %w", err)
		}
	}
	return nil
}

// contain runs the actor's code on a goroutine of its own, to turn a Goexit into an error as well as a panic.
func contain(f func() error) (err error) {
	done := make(chan struct{})
	if !rankctx.Inherited {
		if seat, plain := rankctx.Taken(), f; seat != nil {
			defer seat.Take()
			f = func() error { seat.Take(); return plain() }
		}
	}
	go runContained(f, &err, done)
	<-done
	return err
}

// runContained has a name so that onWorker can find it.
func runContained(f func() error, err *error, done chan<- struct{}) {
	returned := false
	defer close(done)
	defer func() {
		if !returned {
			*err = panicError(recover())
		}
	}()
	*err = f()
	returned = true
}

// finish frees the rank, and tells all who wait that the actor has ended.
func (c *actorCell) finish(closeErr error) {
	n := c.node
	if c.unreported.Load() > 0 {
		<-n.tasks.done()
	}
	if closeErr != nil {
		n.log.Warn("an actor's Close failed", c.logAttrs(closeErr)...)
	}

	c.mu.Lock()
	c.box.endCurrent()
	r := c.ensureCold()
	if r.reason == nil {
		r.reason = closeErr
	}
	r.finished = true
	reason := r.reason
	c.mu.Unlock()

	if reason != nil && c.exported.Load() {
		n.exports.rememberFailure(c)
	}
	if c.pool == nil {
		n.tree.Lock()
		n.ranks.Free(int(c.rank) - 1)
		n.tree.Unlock()
	}
	c.runHooks(actorEnded, reason)

	// Only now may its parent miss it, or Shutdown could close the bus before watchers are told.
	n.tree.Lock()
	c.siblings().remove(c)
	unnamed := c.pool != nil && c.assignment == nil && c.key == nil
	if unnamed {
		c.pool.ended = append(c.pool.ended, c)
	}
	n.tree.Unlock()
	if unnamed {
		c.pool.rankEnded()
	}

	c.mu.Lock()
	if r.done != nil {
		close(r.done)
	}
	r.done = alreadyDone
	c.mu.Unlock()
	if creating := c.incarnation.creation.Swap(nil); creating != nil && creating.done != nil {
		if creating.err = reason; creating.failed != nil {
			creating.failed(&fault.RankError{Rank: int(c.rank), Node: n.bus.Self().Name, Err: reason})
		}
		creating.done.send()
	}
}

// ended returns a channel that is closed when the actor has ended.
func (c *actorCell) ended() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.ensureCold()
	if r.done == nil {
		r.done = make(chan struct{})
	}
	return r.done
}

func (c *actorCell) reason() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ensureCold().reason
}
