package actor

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// This file creates a named pool's ranks, and deals with those that cannot be created.

// The pause after a create that failed doubles from the first to the last.
const (
	firstCreatePause = 50 * time.Millisecond
	lastCreatePause  = 2 * time.Second
)

// The phases of an assignment.
const (
	staying   int32 = iota // it stays, whatever becomes of create
	onTrial                // its host is starting, and it is not created yet
	withdrawn              // its host's start has failed, and it goes back as it came
)

// A createFailure is an unbroken series of calls of create that failed.
type createFailure struct {
	err   error // the latest
	since time.Time
	pause time.Duration
}

// create keeps the state that the rank was handed until it has succeeded.
func (a *assignment) create(ctx context.Context) (any, error) {
	value, err := a.restore(ctx)
	if err != nil || value == nil {
		return nil, err
	}
	if a.phase.CompareAndSwap(onTrial, staying); a.phase.Load() == withdrawn {
		return nil, errors.Join(errMoved, closeValue(value))
	}
	a.state = nil // a restart begins from create alone
	a.failure.Store(nil)
	return value, nil
}

func (a *assignment) restore(ctx context.Context) (any, error) {
	value, err := a.inner.create(ctx)
	restorer, ok := value.(encoding.BinaryUnmarshaler)
	if err != nil || !ok || a.state == nil {
		return value, err
	}
	if err = contain(func() error { return restorer.UnmarshalBinary(a.state) }); err == nil {
		return value, nil
	}
	err = errors.Join(fmt.Errorf("UnmarshalBinary: %w", err), closeValue(value)) // the value may be half restored
	if a.phase.Load() != staying {
		return nil, err
	}
	c := cellOf(ctx)
	c.node.log.Error("a rank that moved starts without its state", c.logAttrs(err)...)
	a.state = nil
	return a.inner.create(ctx)
}

// withdraw ends the rank unless it has been created.
func (a *assignment) withdraw(cause error) {
	if a.phase.CompareAndSwap(onTrial, withdrawn) {
		a.Kill(cause)
	}
}

// createFailed is fail for a named pool's rank that could not be created.
func (c *actorCell) createFailed(creating *creation, cause error) bool {
	c.mu.Lock()
	closed, moving := c.closed, errors.Is(c.ensureCold().reason, errMoved)
	c.mu.Unlock()
	if creating.failed != nil {
		creating.failed(&fault.RankError{Rank: int(c.rank), Node: c.node.bus.Self().Name, Err: cause})
	}
	if creating.failed != nil || moving { // its state and its messages go to the next host
		c.kill(fault.Also(stoppedBy(cause), errMoved))
		return true
	}

	f := createFailure{cause, time.Now(), firstCreatePause}
	if last := c.assignment.failure.Load(); last != nil {
		f.since, f.pause = last.since, min(2*last.pause, lastCreatePause)
	}
	c.assignment.failure.Store(&f)
	pause := f.pause - rand.N(f.pause/4) // so that the ranks of a host do not all try at once
	if closed || c.supervised {
		return c.applyPolicy(cause, false, pause, nil)
	}
	c.node.log.Warn("a rank cannot be created, and will try again", c.logAttrs(cause)...)
	if time.Since(f.since) >= c.node.bus.Config().DeadAfter {
		c.failWaitingAsks(fmt.Errorf("the rank cannot be created: %w", cause))
	}
	return c.restart(cause, pause, nil)
}

// failWaitingAsks leaves only told messages in the mailbox of a named pool's rank.
func (c *actorCell) failWaitingAsks(err error) {
	var asks []*servedAsk
	c.mu.Lock()
	for e := c.box.head; e != nil; e = e.next {
		if ask, ok := e.payload.(*servedAsk); ok {
			asks = append(asks, ask)
		}
	}
	c.mu.Unlock()
	for _, ask := range asks {
		ask.cancel(err)
	}
}
