package actor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/lease"
	"github.com/troupe/troupe/internal/placement"
	"github.com/troupe/troupe/natsbus"
)

// This file keeps a host's lease, and evicts the hosts that do not keep theirs. Package lease says
// why that is safe. A lease is as long as its holder's DeadAfter.

// What a host's key holds: a format version, and whether the lease may be renewed.
var (
	leaseValid   = []byte{1, 1}
	leaseRevoked = []byte{1, 0}
)

func leaseKey(host uint64) string { return fmt.Sprintf("lease/%016x", host) }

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
	for wait := h.interval(); pause(h.ctx, wait); {
		// A request that meets an election is never answered, so none gets long.
		ctx, cancel := context.WithTimeout(h.ctx, max(2*h.interval(), time.Second))
		err := h.renew(ctx)
		cancel()
		switch wait = h.checkPeriod(); {
		case err == nil:
			wait = h.interval()
		case errors.Is(err, errEvicted), errors.Is(err, natsbus.ErrClosed):
			h.end(err)
		case h.leaving.Load() && time.Since(*h.leaseEnd.Load()) > h.patience():
			h.end(fmt.Errorf("without the arbiter its ranks could not be handed over: %w", err))
		}
	}
}

func (h *host) renew(ctx context.Context) error {
	bus, key, length := h.node.bus, leaseKey(h.id), h.node.bus.Config().DeadAfter
	for {
		asked := time.Now()
		revision, err := bus.Swap(ctx, key, h.renewal.Load(), leaseValid)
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
	bus, key := h.node.bus, leaseKey(other.ID)
	switch watch.Next(other.Lease, *h.steady.Load(), time.Now()) {
	case lease.Wait:
		return false
	case lease.Revoke:
		if _, err := bus.Swap(ctx, key, watch.Revision, leaseRevoked); err == nil {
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

// expel takes a host whose lease is over out of the table, and then removes its key.
func (v *view) expel(ctx context.Context, host uint64) error {
	if err := v.update(ctx, func(t *placement.Table, _ uint64) *placement.Table { return t.Remove(host) }); err != nil {
		return err
	}
	return v.node.bus.Forget(ctx, leaseKey(host))
}
