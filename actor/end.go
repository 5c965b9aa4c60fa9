package actor

import (
	"context"
	"fmt"
	"io"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// stop lets the actor empty its mailbox and end.
func (c *cell) stop() {
	c.mu.Lock()
	c.closeMailbox()
	c.unlockAndWake()
	if c.node.viaNATS && c.exported.Load() { // senders wait for credit then, not in the mailbox
		c.locate().peer().credited(c.id, 0, c.refusal())
	}
}

// kill ends the actor and its descendants as soon as their running methods return, which it asks
// them to by their contexts. It does not wait.
func (c *cell) kill(reason error) {
	c.mu.Lock()
	r := c.extra()
	if r.finished || r.order == die {
		c.mu.Unlock()
		return
	}
	dropped := c.condemn(reason)
	if c.box.hand != nil {
		if k, ok := c.box.hand.letter.(asked); ok {
			dropped = append(dropped, k.abort(c, 0, stoppedBy(reason)))
		}
	}
	l := c.life
	c.unlockAndWake()

	l.ending.end(context.Background())
	callAll(dropped)
	for _, child := range c.node.members(&c.children, true) {
		child.kill(stoppedBy(reason))
	}
}

// condemn is the part of kill that is done under the lock.
func (c *cell) condemn(reason error) (dropped []func()) {
	r := c.extra()
	if r.order != die {
		r.order, r.reason = die, reason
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

// retire ends an actor that was stopped and has emptied its mailbox. Its children empty theirs.
func (c *cell) retire() {
	c.closing.Store(true)
	c.runHooks(lifeEnding, nil)
	_ = stopInTurn(context.Background(), c.node.members(&c.children, true)) // fails only by its context
	if c.tenure != nil {
		c.tenure.pack(c)
	}
	c.finish(c.endLife(nil, true, nil))
}

// endLife kills the children and then closes the actor, and returns Close's error.
func (c *cell) endLife(cause error, last bool, announce func()) error {
	l := c.life
	c.closing.Store(true)
	defer c.closing.Store(false)
	children := c.node.members(&c.children, last)
	c.runHooks(lifeEnding, cause)
	l.ending.end(context.Background())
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

	l.seat.Take()
	err := closeValue(l.value)
	l.value = nil
	c.runHooks(lifeEnded, cause)
	l.seat.Close()
	return err
}

func (c *cell) killAll(children []*cell, reason error) {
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
			*err = accident(recover())
		}
	}()
	*err = f()
	returned = true
}

// finish frees the rank, and tells all who wait that the actor has ended.
func (c *cell) finish(closeErr error) {
	n := c.node
	if c.unreported.Load() > 0 {
		<-n.chores.done()
	}
	if closeErr != nil {
		n.log.Warn("an actor's Close failed", c.logAttrs(closeErr)...)
	}

	c.mu.Lock()
	c.box.putDown()
	r := c.extra()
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
	unnamed := c.pool != nil && c.tenure == nil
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
	if born := c.life.birth.Swap(nil); born != nil && born.done != nil {
		if born.err = reason; born.failed != nil {
			born.failed(&fault.RankError{Rank: int(c.rank), Node: n.bus.Self().Name, Err: reason})
		}
		born.done.send()
	}
}

// ended returns a channel that is closed when the actor has ended.
func (c *cell) ended() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.extra()
	if r.done == nil {
		r.done = make(chan struct{})
	}
	return r.done
}

func (c *cell) reason() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.extra().reason
}
