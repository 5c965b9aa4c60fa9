package actor

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/natsbus"
)

// This file keeps a host's lease, and evicts the hosts that do not keep theirs. Package lease says
// why that is safe. A lease is as long as its holder's DeadAfter.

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

func (v *view) leaseKey(host uint64) string { return fmt.Sprintf("%s%016x", leasePrefix(v.name), host) }

func (h *host) interval() time.Duration { return lease.Interval(h.node.bus.Config().DeadAfter) }

func (h *host) checkPeriod() time.Duration { return min(h.interval()/2, 100*time.Millisecond) }

func (h *host) leased() bool { return lease.Held(time.Now(), *h.leaseEnd.Load()) && h.ctx.Err() == nil }

// mayAct reports whether the host may start a method or reply. If not, the next renewal calls resume.
func (h *host) mayAct() bool {
	if h.leased() {
		return true
	}
	h.paused.Store(true)
	return h.leased()
}

func (h *host) resume() {
	for _, c := range h.allCells() {
		c.mu.Lock()
		c.unlockAndWake()
	}
	h.state.Lock()
	withheld := h.withheld
	h.withheld = nil
	h.state.Unlock()
	callAll(withheld)
}

func (h *host) keepLease() {
	for wait, warned := h.interval(), false; pause(h.ctx, wait); {
		// A request that meets an election is never answered, so none gets long.
		ctx, cancel := context.WithTimeout(h.ctx, max(2*h.interval(), time.Second))
		err := h.renew(ctx)
		cancel()
		switch wait = h.checkPeriod(); {
		case err == nil:
			wait, warned = h.interval(), false
		case errors.Is(err, errEvicted), errors.Is(err, natsbus.ErrClosed):
			h.end(err)
		case h.leaving.Load() && time.Since(*h.leaseEnd.Load()) > h.patience():
			h.end(fmt.Errorf("without the arbiter its ranks could not be handed over: %w", err))
		case !warned && !h.leased() && h.ctx.Err() == nil:
			warned = true
			h.node.log.Warn("a pool is paused, since its host cannot renew its lease", "pool", h.name, "error", err)
		}
	}
}

func (h *host) renew(ctx context.Context) error {
	bus, key, length := h.node.bus, h.leaseKey(h.id), h.node.bus.Config().DeadAfter
	for {
		asked := time.Now()
		revision, err := bus.CompareAndSwap(ctx, key, h.renewal.Load(), leaseValid)
		if err == nil {
			h.renewal.Store(revision)
			if now, last := time.Now(), h.leaseEnd.Swap(new(lease.End(asked, length))); last.Sub(now) < length/4 {
				h.steady.Store(&now)
			}
			if h.speak.raise(); h.paused.Swap(false) {
				h.resume()
			}
		}
		if !errors.Is(err, natsbus.ErrConflict) {
			return err
		}
		value, revision, err := bus.Load(ctx, key)
		if err != nil {
			return err
		}
		if !bytes.Equal(value, leaseValid) {
			return errEvicted
		}
		h.renewal.Store(revision) // an earlier renewal, whose answer was lost
	}
}

func (h *host) evictSilent() {
	for pause(h.ctx, h.checkPeriod()) {
		h.evictOnce(h.ctx)
	}
}

// evictOnce looks at the other hosts' leases. What fails is tried again the next time.
func (h *host) evictOnce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, max(2*h.interval(), time.Second))
	defer cancel()
	for _, other := range h.chart.Load().Hosts {
		if other.ID != h.id && h.leased() && h.revoked(ctx, other) && h.expel(ctx, other.ID) == nil {
			h.node.log.Warn("a pool goes on without a host whose lease ran out", "pool", h.name, "host", other.Node)
		}
	}
}

// revoked takes the next step for another host's lease, and reports whether that is over for good.
func (h *host) revoked(ctx context.Context, other placement.Host) bool {
	h.mu.Lock()
	watch := h.sighting(other.ID).lease
	h.mu.Unlock()
	bus, key := h.node.bus, h.leaseKey(other.ID)
	switch watch.Next(other.Lease, *h.steady.Load(), time.Now()) {
	case lease.Wait:
		return false
	case lease.Revoke:
		if _, err := bus.CompareAndSwap(ctx, key, watch.Revision, leaseRevoked); err == nil {
			return true
		}
	}
	value, revision, err := bus.Load(ctx, key)
	if err != nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sighting(other.ID).lease.Read(revision, time.Now())
	return bytes.Equal(value, leaseRevoked)
}

// expel takes a host whose lease is over out of the table, and then removes its key. It goes on if
// ctx ends, since nobody looks at the key of a host that is not listed.
func (v *view) expel(ctx context.Context, host uint64) error {
	result := make(chan error, 1)
	background(func() {
		err := v.update(v.ctx, func(t *placement.Table, _ uint64) *placement.Table { return t.Remove(host) })
		if err == nil {
			err = v.node.bus.Forget(v.ctx, v.leaseKey(host))
		}
		result <- err
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sweep removes the keys of hosts that crashed as they joined or left, and so are not in the table.
// Each host does it once, which is enough to keep them from piling up; what fails is left to the next.
//
// It is safe even if the holder lives: that cannot renew a key which is gone, and others count a whole
// lease from when they find it so.
func (v *view) sweep() {
	bus := v.node.bus
	keys, _ := bus.Keys(v.ctx, leasePrefix(v.name))
	strays := map[string]uint64{} // revisions
	for _, key := range v.unlisted(keys) {
		if _, revision, err := bus.Load(v.ctx, key); err == nil && revision > 0 {
			strays[key] = revision
		}
	}
	if len(strays) == 0 || !pause(v.ctx, bus.Config().DeadAfter) || v.refresh(v.ctx) != nil {
		return
	}
	for _, key := range v.unlisted(slices.Collect(maps.Keys(strays))) {
		_ = bus.CompareAndForget(v.ctx, key, strays[key])
	}
}

// unlisted returns those of the keys whose hosts are not in the table.
func (v *view) unlisted(keys []string) []string {
	listed := map[string]bool{}
	for _, h := range v.chart.Load().Hosts {
		listed[v.leaseKey(h.ID)] = true
	}
	return slices.DeleteFunc(keys, func(key string) bool { return listed[key] })
}
