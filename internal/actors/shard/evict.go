package shard

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/internal/actors/placement"
)

// An evictor takes the hosts that do not keep their leases out of the arbiter. Every member has one.
type evictor struct{ member *Member }

func (e evictor) run() {
	for m := e.member; background.Pause(m.ctx, m.lease.checkPeriod()); {
		e.check(m.ctx)
	}
}

// check looks at the other hosts' leases. What fails is tried again the next time.
func (e evictor) check(ctx context.Context) {
	m, c := e.member, e.member.client
	ctx, cancel := m.lease.attempt(ctx)
	defer cancel()
	for _, other := range c.Table().Hosts {
		if other.ID != m.ID() && m.lease.held() && e.revoked(ctx, other) && c.store.expel(ctx, other.ID) == nil {
			c.cfg.Log.Warn("a pool goes on without a host whose lease ran out", "pool", c.cfg.Name, "host", other.Node)
		}
	}
}

// revoked takes the next step for another host's lease, and reports whether that is over for good.
func (e evictor) revoked(ctx context.Context, other placement.Host) bool {
	c := e.member.client
	c.mu.Lock()
	watch := c.hosts.of(other.ID).lease
	c.mu.Unlock()
	fresh := e.member.lease.fresh() // before steady, which a renewal moves first
	step := watch.Next(other.Lease, *e.member.lease.steady.Load(), time.Now())
	if step == lease.Wait {
		return false
	}
	key := leaseKey(c.cfg.Name, other.ID)
	// A revocation that is sent in an outage could arrive at its end, ahead of a living host's renewal.
	if step == lease.Revoke && fresh {
		if _, err := c.cfg.Bus.CompareAndSwap(ctx, key, watch.Revision, leaseRevoked); err == nil {
			return true
		}
	}
	value, revision, err := c.cfg.Bus.Load(ctx, key)
	if err != nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts.of(other.ID).lease.Read(revision, time.Now())
	return bytes.Equal(value, leaseRevoked)
}

// removeStrayKeys removes the keys of hosts that crashed as they joined or left, and so are not in the
// table. Each host does it once, which is enough to keep them from piling up; what fails is left to the next.
//
// It is safe even if the holder lives: that cannot renew a key which is gone, and others count a whole
// lease from when they find it so.
func (e evictor) removeStrayKeys() {
	c := e.member.client
	keys, _ := c.cfg.Bus.Keys(c.ctx, leasePrefix(c.cfg.Name))
	strays := map[string]uint64{} // revisions
	for _, key := range e.unlisted(keys) {
		if _, revision, err := c.cfg.Bus.Load(c.ctx, key); err == nil && revision > 0 {
			strays[key] = revision
		}
	}
	if len(strays) == 0 || !background.Pause(c.ctx, c.cfg.DeadAfter) || c.store.refresh(c.ctx) != nil {
		return
	}
	for _, key := range e.unlisted(slices.Collect(maps.Keys(strays))) {
		_ = c.cfg.Bus.CompareAndForget(c.ctx, key, strays[key])
	}
}

// unlisted returns those of the keys whose hosts are not in the table.
func (e evictor) unlisted(keys []string) []string {
	c, listed := e.member.client, map[string]bool{}
	for _, h := range c.Table().Hosts {
		listed[leaseKey(c.cfg.Name, h.ID)] = true
	}
	return slices.DeleteFunc(keys, func(key string) bool { return listed[key] })
}
