package actor

import (
	"errors"
	"fmt"
	"time"
)

// This file drops keys that are idle, in three steps: the value, the entity's record, and the cell.

// A key that is busy is looked at again after reviewSoon, or after reviewLater if it is waiting.
const (
	reviewSoon  = 2 * time.Millisecond
	reviewLater = time.Second
)

var errIdle = fmt.Errorf("%w: its key was idle", ErrStopped)

func (a *activation) reviewIn(d time.Duration) {
	a.cell.mu.Lock()
	defer a.cell.mu.Unlock()
	a.setReview(d)
}

// setReview is called with the lock held.
func (a *activation) setReview(d time.Duration) {
	switch {
	case a.retired || d == neverIdle:
	case a.review == nil:
		a.review = time.AfterFunc(d, a.dropIfIdle)
	default:
		a.review.Reset(d)
	}
}

// patience returns for how long the key is to be left as it is. The caller holds the lock.
func (a *activation) patience(idle time.Duration) time.Duration {
	c := a.cell
	var deferred, timers bool
	if r := c.cold; r != nil {
		deferred, timers = len(r.hooks[incarnationEnded]) > 0, len(r.hooks[incarnationEnding]) > 0
	}
	var left time.Duration
	switch {
	case !a.made && !timers && a.handed == nil:
		left = time.Until(a.keep)
	case idle == neverIdle:
		return neverIdle
	default:
		left = idle - time.Since(a.used)
	}
	switch {
	case left > 0:
		return left
	case deferred, c.active, c.box.head != nil, a.users.Load() > 0, a.entity != nil && !a.entity.Saved():
		if a.made && idle > 0 && (c.active || deferred) {
			a.used = time.Now() // its idleness has yet to begin
			return idle
		}
		return min(reviewSoon+time.Since(a.used)/4, reviewLater)
	}
	return 0
}

func (a *activation) dropIfIdle() {
	c, idle := a.cell, a.shard.host.idle
	if a.entity != nil {
		c.mu.Lock()
		called := a.called
		c.mu.Unlock()
		if a.entity.InTheWay(called) {
			idle = 0
		}
	}
	c.mu.Lock()
	switch wait := a.patience(idle); {
	case c.closed:
	case wait > 0:
		a.setReview(wait)
	case a.made:
		if r := c.ensureCold(); r.directive == noDirective {
			r.directive, r.why = mustRestart, errIdle
		}
		c.unlockAndWake()
		return
	default:
		c.mu.Unlock()
		if a.entity != nil {
			a.entity.Rest() // Dormant says when that is done
		}
		a.remove()
		return
	}
	c.mu.Unlock()
}

// remove ends the cell of a key that holds nothing.
func (a *activation) remove() {
	s, c := a.shard, a.cell
	s.mu.Lock()
	c.mu.Lock()
	wait := a.patience(s.host.idle)
	removed := wait == 0 && !a.made && s.keys[a.key] == a && (a.entity == nil || a.entity.Dormant())
	if removed {
		delete(s.keys, a.key)
	} else if wait > 0 {
		a.setReview(wait)
	} else if !c.closed {
		a.setReview(reviewLater) // it has work to do, which a hint may add to
	}
	c.mu.Unlock()
	s.mu.Unlock()
	if removed {
		a.retire(errIdle)
		c.stop()
	}
}

// restartCounts reports whether the end of an incarnation is one to tell tools about.
func (c *actorCell) restartCounts(cause error) bool {
	return c.key == nil || cause != nil && !errors.Is(cause, errIdle)
}
