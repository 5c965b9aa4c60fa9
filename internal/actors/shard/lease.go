package shard

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/natsbus"
)

// What a host's key holds: a format version, and whether the lease may be renewed.
var (
	leaseValid   = []byte{1, 1}
	leaseRevoked = []byte{1, 0}
)

// leasePrefix has a hash of the pool's name, since the arbiter cannot list long keys.
func leasePrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("lease/%x/", sum[:8])
}

func leaseKey(name string, host uint64) string {
	return fmt.Sprintf("%s%016x", leasePrefix(name), host)
}

// A leaseHolder keeps a member's lease. Package lease says why that is safe.
type leaseHolder struct {
	member   *Member
	enrolled atomic.Bool // it has asked for a lease, and so may have a key
	end      atomic.Pointer[time.Time]
	steady   atomic.Pointer[time.Time] // since when its renewals have been on time
	revision atomic.Uint64             // of its key
	paused   atomic.Bool               // something waits for the lease
}

func (l *leaseHolder) init(m *Member) {
	l.member = m
	l.end.Store(new(time.Time))
	l.steady.Store(new(time.Now()))
}

func (l *leaseHolder) interval() time.Duration { return lease.Interval(l.member.host.Lease) }

func (l *leaseHolder) checkPeriod() time.Duration { return min(l.interval()/2, 100*time.Millisecond) }

// attempt bounds one try at the arbiter. A request that meets an election is never answered, so none gets long.
func (l *leaseHolder) attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(2*l.interval(), time.Second))
}

func (l *leaseHolder) held() bool {
	return lease.Held(time.Now(), *l.end.Load()) && l.member.ctx.Err() == nil
}

// fresh reports whether half of the lease is left, so that the arbiter has answered lately.
func (l *leaseHolder) fresh() bool { return time.Until(*l.end.Load()) > l.member.host.Lease/2 }

// mayAct is held, but if it fails the next renewal resumes the ranks and the replies.
func (l *leaseHolder) mayAct() bool {
	if l.held() {
		return true
	}
	l.paused.Store(true)
	return l.held()
}

// acquire takes the lease, starts to renew it, and returns its first revision.
func (l *leaseHolder) acquire(ctx context.Context) (uint64, error) {
	l.enrolled.Store(true)
	if err := l.renew(ctx); err != nil {
		return 0, err
	}
	first := l.revision.Load()
	background.Go(l.keep)
	return first, nil
}

func (l *leaseHolder) keep() {
	m, c := l.member, l.member.client
	for wait, warned := l.interval(), false; background.Pause(m.ctx, wait); {
		ctx, cancel := l.attempt(m.ctx)
		err := l.renew(ctx)
		cancel()
		switch wait = l.checkPeriod(); {
		case err == nil:
			wait, warned = l.interval(), false
		case errors.Is(err, errEvicted), errors.Is(err, natsbus.ErrClosed), errors.Is(err, kv.ErrTwoArbiters):
			m.End(err)
		case m.leaving.Load() && time.Since(*l.end.Load()) > c.Patience():
			m.End(fmt.Errorf("without the arbiter its ranks could not be handed over: %w", err))
		case !warned && !l.held() && m.ctx.Err() == nil:
			warned = true
			c.cfg.Log.Warn("a pool is paused, since its host cannot renew its lease", "pool", c.cfg.Name, "error", err)
		}
	}
}

func (l *leaseHolder) renew(ctx context.Context) error {
	cfg := &l.member.client.cfg
	for key := leaseKey(cfg.Name, l.member.ID()); ; {
		asked := time.Now()
		revision, err := cfg.Bus.CompareAndSwap(ctx, key, l.revision.Load(), leaseValid)
		if err == nil {
			l.renewed(revision, asked)
		}
		if !errors.Is(err, natsbus.ErrConflict) {
			return err
		}
		value, revision, err := cfg.Bus.Load(ctx, key)
		if err != nil {
			return err
		}
		if !bytes.Equal(value, leaseValid) {
			return errEvicted
		}
		l.revision.Store(revision) // an earlier renewal, whose answer was lost
	}
}

func (l *leaseHolder) renewed(revision uint64, asked time.Time) {
	m := l.member
	l.revision.Store(revision)
	if now := time.Now(); l.end.Load().Sub(now) < m.host.Lease/4 {
		l.steady.Store(&now)
	}
	l.end.Store(new(lease.End(asked, m.host.Lease)))
	if m.beaconDue.Raise(); l.paused.Swap(false) {
		for _, r := range m.ranks.all() {
			r.Resume()
		}
		m.callers.resume()
	}
}

// resign takes what is left of a member that has ended out of the arbiter. If that fails, the others will.
func (l *leaseHolder) resign() {
	c := l.member.client
	ctx, cancel := context.WithTimeout(c.ctx, c.cfg.DeadAfter)
	defer cancel()
	if l.enrolled.Load() {
		_ = c.store.expel(ctx, l.member.ID())
	}
}
