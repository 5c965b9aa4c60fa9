package actor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/fault"
	"github.com/troupe/troupe/internal/tap"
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

// command gives the worker an order, unless it has a graver one.
func (c *cell) command(o order, why error) {
	c.mu.Lock()
	if r := c.extra(); o > r.order {
		r.order, r.why = o, why
		c.box.interrupt()
	}
	c.unlockAndWake()
}

// The functions below run on the worker. Those that return a bool say whether the actor lives on.

func (c *cell) obey(o order, why error) bool {
	switch o {
	case restart:
		return c.revive(why, 0, nil)
	case fail:
		return c.fail(why, nil)
	}
	c.finish(c.endLife(c.reason(), true, nil))
	return false
}

// fail applies the policy. It calls announce, if not nil, once the failure has had all its effects
// but for the waiting: so whoever hears of it can no longer reach the old life, or a sibling's.
func (c *cell) fail(cause error, announce func()) bool {
	born := c.life.birth.Load()
	spawning := born != nil && born.done != nil // then Spawn reports the failure

	c.mu.Lock()
	doomed := c.extra().order == die
	if !doomed && !spawning {
		if delay, ok := c.countRestart(); ok {
			c.mu.Unlock()
			c.node.log.Warn("restarting an actor", c.logAttrs(cause)...)
			c.restartSiblings(cause)
			return c.revive(cause, delay, announce)
		}
	}
	dropped := c.condemn(cause)
	c.mu.Unlock()

	switch {
	case doomed || spawning:
	case c.parent != nil:
		c.parent.command(fail, fmt.Errorf("its child %v failed: %w", c.locate(), cause))
	default:
		c.node.log.Error("an actor failed, and will not be restarted", c.logAttrs(cause)...)
	}
	c.finish(c.endLife(cause, true, func() {
		if announce != nil {
			announce()
		}
		callAll(dropped)
	}))
	return false
}

func (c *cell) logAttrs(err error) []any {
	attrs := []any{"group", c.group, "rank", c.rank, "error", err}
	if p, ok := errors.AsType[*PanicError](err); ok {
		attrs = append(attrs, "stack", p.Stack)
	}
	return attrs
}

// countRestart says whether the policy allows one more, and after what delay. The caller holds the lock.
func (c *cell) countRestart() (delay time.Duration, ok bool) {
	r, p, now := c.extra(), c.policy, time.Now()
	if p.Within > 0 {
		recent, _ := slices.BinarySearchFunc(r.restarts, now.Add(-p.Within), time.Time.Compare)
		r.restarts = r.restarts[recent:]
	}
	earlier := len(r.restarts)
	if earlier >= p.Restarts {
		return 0, false
	}
	r.restarts = append(r.restarts, now)
	if p.Backoff > math.MaxInt64>>earlier {
		return math.MaxInt64, true
	}
	return p.Backoff << earlier, true
}

func (c *cell) restartSiblings(cause error) {
	if c.policy.Scope == OneForOne {
		return
	}
	why := fmt.Errorf("its sibling %v failed: %w", c.locate(), cause)
	for _, sibling := range c.node.members(c.siblings(), false) {
		switch {
		case sibling == c && c.policy.Scope == RestForOne:
			return
		case sibling != c && (c.pool == nil || sibling.pool == c.pool):
			sibling.command(restart, why)
		}
	}
}

// revive ends the present life and, after the delay, starts the next.
func (c *cell) revive(cause error, delay time.Duration, announce func()) bool {
	if err := c.endLife(cause, false, announce); err != nil {
		c.node.log.Warn("an actor's Close failed before its restart", c.logAttrs(err)...)
	}
	c.backOff(delay)

	c.mu.Lock()
	c.box.putDown()
	if r := c.extra(); r.order != die && (!c.closed || c.box.head != nil) {
		r.order, r.why = carryOn, nil // what was ordered until now concerned the old life
		c.life = newLife(c, &birth{})
		r.revivals++
		c.mu.Unlock()
		c.record(tap.Restart, "restart", tap.Now())
		return true
	}
	c.mu.Unlock()
	c.killAll(c.node.members(&c.children, true), ErrStopped) // spawned between two lives
	c.finish(nil)
	return false
}

// backOff sleeps, unless the actor is asked to stop: that should not take longer than its mailbox does.
func (c *cell) backOff(delay time.Duration) {
	c.mu.Lock()
	if delay == 0 || c.closed {
		c.mu.Unlock()
		return
	}
	nudge := make(chan struct{})
	c.extra().nudge = nudge
	c.mu.Unlock()

	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-nudge:
	}
}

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

// closeValue gives Close a goroutine of its own, to contain a Goexit as well as a panic.
func closeValue(value any) (err error) {
	closer, ok := value.(io.Closer)
	if !ok {
		return nil
	}
	done := make(chan struct{})
	go runClose(closer, &err, done)
	<-done
	if err != nil {
		return fmt.Errorf("close: %w", err)
	}
	return nil
}

func runClose(closer io.Closer, err *error, done chan<- struct{}) {
	returned := false
	defer close(done)
	defer func() {
		if !returned {
			*err = accident(recover())
		}
	}()
	*err = closer.Close()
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
	n.tree.Unlock()
	if c.pool != nil && c.tenure == nil {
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
