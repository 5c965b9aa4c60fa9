package actor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/report/tap"
)

// direct gives the worker a directive, unless it has a graver one.
func (c *actorCell) direct(o directive, why error) {
	c.mu.Lock()
	if r := c.ensureCold(); o > r.directive {
		r.directive, r.why = o, why
		c.box.interrupt()
	}
	c.unlockAndWake()
}

// The functions below run on the worker. Those that return a bool say whether the actor lives on.

func (c *actorCell) applyDirective(o directive, why error) bool {
	switch o {
	case mustRestart:
		return c.restart(why, 0, nil)
	case mustFail:
		return c.fail(why, nil)
	}
	c.finish(c.endIncarnation(c.reason(), true, nil))
	return false
}

// fail applies the policy. It calls announce, if not nil, once the failure has had all its effects
// but for the waiting: so whoever hears of it can no longer reach the old incarnation, or a sibling's.
func (c *actorCell) fail(cause error, announce func()) bool {
	creating := c.incarnation.creation.Load()
	if creating != nil && c.assignment != nil {
		return c.createFailed(creating, cause)
	}
	return c.applyPolicy(cause, creating != nil && creating.done != nil, 0, announce)
}

// applyPolicy restarts the actor after at least the pause, or ends it. While spawning, Spawn reports the failure.
func (c *actorCell) applyPolicy(cause error, spawning bool, pause time.Duration, announce func()) bool {
	c.mu.Lock()
	killed := c.ensureCold().directive == mustEnd
	if !killed && !spawning {
		if delay, ok := c.countRestart(); ok {
			c.mu.Unlock()
			c.node.log.Warn("restarting an actor", c.logAttrs(cause)...)
			c.restartSiblings(cause)
			return c.restart(cause, max(delay, pause), announce)
		}
	}
	dropped := c.markKilled(cause)
	c.mu.Unlock()

	switch {
	case killed || spawning:
	case c.parent != nil && !c.policy.SpareParent:
		c.parent.direct(mustFail, fmt.Errorf("its child %v failed: %w", c.locate(), cause))
	default:
		c.node.log.Error("an actor failed, and will not be restarted", c.logAttrs(cause)...)
	}
	c.finish(c.endIncarnation(cause, true, func() {
		if announce != nil {
			announce()
		}
		callAll(dropped)
	}))
	return false
}

func (c *actorCell) logAttrs(err error) []any {
	attrs := []any{"group", c.group, "rank", c.rank, "error", err}
	if c.key != nil {
		attrs = append(attrs, "key", c.key.key)
	}
	if p, ok := errors.AsType[*PanicError](err); ok {
		attrs = append(attrs, "stack", p.Stack)
	}
	return attrs
}

// countRestart says whether the policy allows one more, and after what delay. The caller holds the lock.
func (c *actorCell) countRestart() (delay time.Duration, ok bool) {
	r, p, now := c.ensureCold(), c.policy, time.Now()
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

func (c *actorCell) restartSiblings(cause error) {
	if c.policy.Scope == OneForOne {
		return
	}
	why := fmt.Errorf("its sibling %v failed: %w", c.locate(), cause)
	for _, sibling := range c.node.childrenIn(c.siblings(), false) {
		switch {
		case sibling == c && c.policy.Scope == RestForOne:
			return
		case sibling != c && sibling.keyed == nil && (c.pool == nil || sibling.pool == c.pool):
			sibling.direct(mustRestart, why)
		}
	}
}

// restart ends the present incarnation and, after the delay, starts the next.
func (c *actorCell) restart(cause error, delay time.Duration, announce func()) bool {
	if err := c.endIncarnation(cause, false, announce); err != nil {
		c.node.log.Warn("an actor's Close failed before its restart", c.logAttrs(err)...)
	}
	c.backOff(delay)

	c.mu.Lock()
	c.box.endCurrent()
	if r := c.ensureCold(); r.directive != mustEnd && (!c.closed || c.box.head != nil) {
		r.directive, r.why = noDirective, nil // what was directed until now concerned the old incarnation
		c.incarnation = newIncarnation(c, &creation{})
		r.totalRestarts++
		c.mu.Unlock()
		if c.restartCounts(cause) {
			c.record(tap.Restart, "restart", tap.Now())
		}
		return true
	}
	c.mu.Unlock()
	c.killAll(c.node.childrenIn(&c.children, true), ErrStopped) // spawned between two incarnations
	c.finish(nil)
	return false
}

// backOff sleeps, unless the actor is asked to stop: that should not take longer than its mailbox does.
func (c *actorCell) backOff(delay time.Duration) {
	c.mu.Lock()
	if delay == 0 || c.closed {
		c.mu.Unlock()
		return
	}
	endBackoff := make(chan struct{})
	c.ensureCold().endBackoff = endBackoff
	c.mu.Unlock()

	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-endBackoff:
	}
}
