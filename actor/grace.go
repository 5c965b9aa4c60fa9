package actor

import (
	"context"
	"sync/atomic"
	"time"
)

// longestGrace is how long an actor that stops or moves waits for its deferred replies.
const longestGrace = 2 * time.Second

// A grace is the time that one stop gives deferred replies. The zero value sets no limit.
type grace struct{ end atomic.Pointer[time.Time] }

// begin starts longestGrace for actors that stop one after another, or each would add its own.
func (g *grace) begin() { g.shorten(longestGrace) }

// fit leaves half of ctx's time for the rest of the stop.
func (g *grace) fit(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok {
		g.shorten(time.Until(deadline) / 2)
	}
}

func (g *grace) shorten(to time.Duration) { g.end.Store(new(time.Now().Add(g.limit(to)))) }

// limit shortens a wait to what is left of the grace.
func (g *grace) limit(wait time.Duration) time.Duration {
	if end := g.end.Load(); end != nil {
		return min(wait, time.Until(*end))
	}
	return wait
}

// graceLeft goes by the stops of the actor, its ancestors, their pools and its system. The caller holds no lock.
func (c *actorCell) graceLeft() time.Duration {
	left := c.node.grace.limit(longestGrace)
	for ; c != nil; c = c.parent {
		c.mu.Lock()
		left = c.ensureCold().grace.limit(left)
		c.mu.Unlock()
		if c.assignment != nil {
			left = c.assignment.member.grace.limit(left)
		} else if c.pool != nil {
			left = c.pool.grace.limit(left)
		}
	}
	return left
}

// awaitDeferred runs on the worker of an actor that has emptied its mailbox, while its children still live.
func (c *actorCell) awaitDeferred() {
	c.mu.Lock()
	r := c.ensureCold()
	if len(r.hooks[incarnationEnded]) == 0 {
		c.mu.Unlock()
		return
	}
	replied := make(chan struct{})
	r.replied = replied
	r.grace.begin()
	c.mu.Unlock()

	living, cancel := context.WithTimeout(c.incarnation, c.graceLeft())
	defer cancel()
	_ = await(living, replied) // the asks that are left fail as the actor ends
}
