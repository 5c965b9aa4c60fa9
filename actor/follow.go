package actor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/natsbus"
)

// This file keeps a view up to date while it is in use. One that nothing has needed for DeadAfter goes
// to sleep: it then has no goroutine, subscription or session, and is freed with the last Pool or Ref.

// use wakes the view, or keeps it awake. The caller holds the lock.
func (v *view) use() {
	if v.unused = 0; v.sleep != nil {
		return
	}
	unsubscribe, err := v.node.bus.Subscribe(poolTopic(v.token), func(_ natsbus.Node, data []byte) {
		if b, ok := readBeacon(data); ok {
			v.hear(b)
		}
	})
	v.outdated, v.unread = true, err
	// Silence adds up from one waking to the next, but hosts that have come back get time to answer.
	v.silence = min(v.silence, v.patience()-v.node.bus.Config().DeadAfter/2)
	if err != nil {
		return
	}
	awake, sleep := context.WithCancel(v.ctx)
	context.AfterFunc(awake, unsubscribe)
	v.sleep = sleep
	clear(v.sightings)
	v.announce(beacon{})
	background(func() { v.follow(awake) })
	background(func() { v.keepTime(awake) })
}

// follow reads the table, and again whenever there is a later one.
func (v *view) follow(awake context.Context) {
	for {
		err := v.refresh(awake)
		if awake.Err() != nil {
			v.stale.raise() // it may have taken the prompt of its successor
			return
		}
		if err == nil {
			if await(awake, v.stale) != nil {
				return
			}
			continue
		}
		v.mu.Lock()
		v.unread = err
		v.react()
		v.mu.Unlock()
		if errors.Is(err, natsbus.ErrClosed) || !pause(awake, time.Second) {
			return
		}
	}
}

func (v *view) keepTime(awake context.Context) {
	deadAfter := v.node.bus.Config().DeadAfter
	for period := min(deadAfter/4, 250*time.Millisecond); pause(awake, period); {
		v.mu.Lock()
		v.noticeSilence(period)
		if v.unused += period; v.unused >= deadAfter {
			v.sleepUnlessNeeded()
		}
		v.mu.Unlock()
	}
}

// noticeSilence only holds calls back: it takes the arbiter to move a rank.
func (v *view) noticeSilence(period time.Duration) {
	c, now, deadAfter := v.chart.Load(), time.Now(), v.node.bus.Config().DeadAfter
	news := v.silence < v.patience() && v.silence+period >= v.patience()
	v.silence += period
	for id, s := range v.sightings {
		switch h, listed := c.Host(id); {
		case !listed && now.Sub(s.at) > deadAfter:
			delete(v.sightings, id)
		case listed && s.alive && now.Sub(s.at) > 3*lease.Interval(h.Lease):
			s.alive, news = false, true
			v.stale.raise() // the beacon that said goodbye may have been lost
		}
	}
	for id, s := range v.sessions {
		if _, listed := c.Host(id); !listed {
			if s.unlisted += period; s.unlisted > deadAfter { // it is linked, but does not know that it is out
				s.end(outcome{lost, fmt.Errorf("%w: %v: the pool went on without it", natsbus.ErrNodeLost, s.node)})
				news = true
			}
		}
	}
	if news {
		v.react()
	}
}

func (v *view) sleepUnlessNeeded() {
	v.unused = 0
	if h := v.host.Load(); v.waiters > 0 || h != nil && h.ctx.Err() == nil {
		return
	}
	for _, r := range v.routes {
		if !r.outbox.Empty() {
			return
		}
	}
	v.routes = map[int]*route{}
	for _, s := range v.sessions {
		s.end(outcome{unknown, errHostGone}) // only a host that has ended can have calls left
	}
	v.sleep()
	v.sleep = nil
}
