package shard

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
)

// Leave starts to hand the host's ranks to the others. It goes on whether or not anyone waits.
func (m *Member) Leave() {
	if m.ranks.applied.Load() == 0 { // it has not joined yet
		m.End(ErrStopped)
	} else if !m.leaving.Swap(true) {
		background.Go(func() {
			if err := m.depart(); err != nil {
				m.End(fmt.Errorf("leave the pool: %w", err))
			}
			m.End(nil)
		})
	}
}

func (m *Member) depart() error {
	if err := m.runtime.Drain(m.ctx); err != nil {
		return err
	}
	// What this process has told goes first, since the pool may end with this host. But the ranks do not
	// wait long for that: it may be for a host that is absent, or for a rank that cannot be created.
	flushing, skipFlush := context.WithTimeout(m.ctx, m.host.Lease)
	defer skipFlush()
	if m.failure.Load() != nil {
		skipFlush()
	}
	giving, given := context.WithCancel(m.ctx)
	defer given()
	background.Go(func() { m.mover.bypassAbsentHosts(giving, skipFlush) })
	flushed := m.client.Flush(flushing) == nil

	err := m.mover.giveAll()
	if given(); err == nil && !flushed {
		err = m.client.Flush(m.ctx)
	}
	if err != nil {
		return err
	}
	return errors.Join(m.callers.awaitAnswers(), m.runtime.AwaitIdle(m.ctx))
}

// bypassAbsentHosts keeps a leave from waiting for an eviction. An absent host may be the one that
// should order the moves, or take the ranks. So once a host misses a roll call, this one gives its ranks
// to those that answered. It has no turn for that, but none begins while moves are due.
// It calls hurry if a host is absent, or if another stays and so the pool does not end.
func (v *mover) bypassAbsentHosts(ctx context.Context, hurry func()) {
	const moreCalls = 4
	m, c := v.member, v.member.client
	for wait, calls := m.lease.checkPeriod(), moreCalls; background.Pause(ctx, wait); wait = m.lease.interval() {
		absent := c.follower.callRoll(ctx, m.ID(), calls, m.lease.checkPeriod())
		if absent || c.Table().Leave(m.ID()).Staying() > 0 {
			hurry()
		}
		if !absent {
			continue
		}
		calls += moreCalls // a host that is only slow must be waited for in the end
		if c.until(ctx, func(t *TableSnapshot) bool { return !t.Stays(m.ID()) }) != nil {
			return
		}
		// What fails is tried again after the next roll call.
		_ = v.give(func(t *TableSnapshot) []placement.Move { return t.Evacuate(m.ID(), c.hosts.alive) })
	}
}

// giveAll marks the host as leaving, waits until its ranks have been moved, and takes it off the table.
func (v *mover) giveAll() error {
	m := v.member
	err := v.insist(func(t *placement.Table, _ uint64) *placement.Table { return t.Leave(m.ID()) })
	for out := false; err == nil && !out; {
		err = m.client.until(m.ctx, func(t *TableSnapshot) bool { return nothingToGive(t.Table, m.ID()) })
		if err == nil {
			out, err = v.stepOut()
		}
	}
	return err
}

// nothingToGive reports whether a host has no ranks, or no other host could take them.
func nothingToGive(t *placement.Table, host uint64) bool {
	return t.Staying() == 0 || len(t.Owned(host)) == 0
}

// stepOut stops the ranks that no host is left to take, and leaves the table unless one has come.
func (v *mover) stepOut() (out bool, err error) {
	m, c := v.member, v.member.client
	v.giving <- struct{}{}
	defer func() { <-v.giving }()
	if err := v.persist(c.store.refresh); err != nil {
		return false, err
	}
	t := c.Table()
	if !t.lists(m.ID()) {
		return false, errEvicted
	}
	if !nothingToGive(t.Table, m.ID()) {
		return false, nil
	}
	if err := c.until(m.ctx, func(*TableSnapshot) bool { return m.ranks.applied.Load() >= t.revision }); err != nil {
		return false, err
	}
	ranks := m.ranks.all()
	for _, r := range ranks {
		r.Vacate()
	}
	if err := awaitEnded(m.ctx, ranks); err != nil {
		return false, err
	}
	err = v.insist(func(t *placement.Table, _ uint64) *placement.Table {
		if out = nothingToGive(t, m.ID()); !out {
			return t
		}
		return t.Remove(m.ID())
	})
	return out, err
}
