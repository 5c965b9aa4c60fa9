package actor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/report/tap"
)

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
