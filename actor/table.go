package actor

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/natsbus"
)

// This file keeps a named pool's table in the arbiter.

func tableKey(name string) string { return "pool/" + name }

// loadTable returns the zero table if the pool does not exist.
func loadTable(ctx context.Context, bus *natsbus.Bus, name string) (*placement.Table, uint64, error) {
	data, revision, err := bus.Load(ctx, tableKey(name))
	if err != nil || data == nil {
		return new(placement.Table), revision, err
	}
	t, err := placement.Decode(data)
	return t, revision, err
}

func (v *view) refresh(ctx context.Context) error {
	_, _, err := v.load(ctx)
	return err
}

func (v *view) load(ctx context.Context) (*placement.Table, uint64, error) {
	for {
		before := v.chart.Load()
		t, revision, err := loadTable(ctx, v.node.bus, v.name)
		if err != nil || v.adopt(before, t, revision) {
			return t, revision, err
		}
	}
}

// adopt takes a table that was read after the chart was before, unless it knows a later one. It
// reports false if it cannot tell: the revision of a table that was removed is 0 again.
func (v *view) adopt(before *chart, t *placement.Table, revision uint64) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch now := v.chart.Load(); {
	case revision > now.revision:
	case t.ID == now.ID:
		if v.outdated {
			v.outdated = false
			v.react()
		}
		return true
	case now != before:
		return false
	}
	v.chart.Store(&chart{t, revision, t.Staying(), t.Plan()})
	v.silence, v.outdated = 0, false
	v.react()
	return true
}

// A change returns the table that is to replace t, or t itself. Ranks that it moves get the epoch.
type change func(t *placement.Table, epoch uint64) *placement.Table

// update applies a change to the arbiter's table, finds owners for ranks that have none, and removes
// the table with its last host.
//
// The epoch is the revision that is replaced. Revisions grow over all keys and outlast them, so epochs
// never go back; but an unused key has none, and so a new table gets its owners in a second write.
func (v *view) update(ctx context.Context, apply change) error {
	bus, key := v.node.bus, tableKey(v.name)
	for conflicts := 0; ; {
		t, revision, err := v.load(ctx)
		if err != nil {
			return err
		}
		next := apply(t, revision)
		if revision > 0 {
			next = next.Adopt(revision)
		}
		if next != t {
			before, fresh := v.chart.Load(), revision == 0
			revision, err = bus.CompareAndSwap(ctx, key, revision, next.Append(nil))
			if errors.Is(err, natsbus.ErrConflict) {
				conflicts++
				pause(ctx, rand.N(time.Millisecond<<min(conflicts, 7)))
				continue
			}
			if err != nil {
				return err
			}
			v.adopt(before, next, revision)
			if fresh {
				continue
			}
			v.announce(beacon{table: revision})
		}
		if len(next.Hosts) == 0 && revision > 0 {
			return bus.CompareAndForget(ctx, key, revision)
		}
		return nil
	}
}
