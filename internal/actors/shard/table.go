package shard

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/natsbus"
)

// A TableSnapshot is a pool's table as read from the arbiter. It is never modified.
type TableSnapshot struct {
	*placement.Table
	revision uint64
	staying  int
	moves    []placement.Move
}

func noTable() *TableSnapshot { return &TableSnapshot{Table: new(placement.Table)} }

// RanksByOwner lists each host's ranks, in order.
func (t *TableSnapshot) RanksByOwner() map[uint64][]int {
	ranks := map[uint64][]int{}
	for _, span := range t.Spans {
		for rank := span.Start; rank < span.End; rank++ {
			ranks[span.Owner] = append(ranks[span.Owner], rank)
		}
	}
	return ranks
}

func (t *TableSnapshot) lists(host uint64) bool {
	_, listed := t.Host(host)
	return listed
}

func tableKey(name string) string { return "pool/" + name }

// loadTable returns the zero table if the pool does not exist.
func loadTable(ctx context.Context, bus Bus, name string) (*placement.Table, uint64, error) {
	data, revision, err := bus.Load(ctx, tableKey(name))
	if err != nil || data == nil {
		return new(placement.Table), revision, err
	}
	t, err := placement.Decode(data)
	return t, revision, err
}

// A tableStore reads and changes a pool's table in the arbiter, and gives its client what it learns.
type tableStore struct{ client *Client }

func (s tableStore) refresh(ctx context.Context) error {
	_, _, err := s.load(ctx)
	return err
}

func (s tableStore) load(ctx context.Context) (*placement.Table, uint64, error) {
	for c := s.client; ; {
		before := c.Table()
		t, revision, err := loadTable(ctx, c.cfg.Bus, c.cfg.Name)
		if err != nil || s.adopt(before, t, revision) {
			return t, revision, err
		}
	}
}

// adopt takes a table that was read after the snapshot was before, unless the client knows a later one.
// It reports false if it cannot tell: the revision of a table that was removed is 0 again.
func (s tableStore) adopt(before *TableSnapshot, t *placement.Table, revision uint64) bool {
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch now := c.Table(); {
	case revision > now.revision:
	case t.ID == now.ID:
		if c.follower.outdated {
			c.follower.outdated = false
			c.react()
		}
		return true
	case now != before:
		return false
	}
	c.table.Store(&TableSnapshot{t, revision, t.Staying(), t.Plan()})
	c.follower.silence, c.follower.outdated = 0, false
	c.sessions.endReplaced(t)
	c.react()
	return true
}

// A change returns the table that is to replace t, or t itself. Ranks that it moves get the epoch.
type change func(t *placement.Table, epoch uint64) *placement.Table

// update applies a change to the arbiter's table, finds owners for ranks that have none, and removes
// the table with its last host.
//
// The epoch is the revision that is replaced. Revisions grow over all keys and outlast them, so epochs
// never go back; but an unused key has none, and so a new table gets its owners in a second write.
func (s tableStore) update(ctx context.Context, apply change) error {
	c := s.client
	bus, key := c.cfg.Bus, tableKey(c.cfg.Name)
	for conflicts := 0; ; {
		t, revision, err := s.load(ctx)
		if err != nil {
			return err
		}
		next := apply(t, revision)
		if revision > 0 {
			next = next.Adopt(revision)
		}
		if next != t {
			before, fresh := c.Table(), revision == 0
			revision, err = bus.CompareAndSwap(ctx, key, revision, next.Append(nil))
			if errors.Is(err, natsbus.ErrConflict) {
				conflicts++
				background.Pause(ctx, rand.N(time.Millisecond<<min(conflicts, 7)))
				continue
			}
			if err != nil {
				return err
			}
			s.adopt(before, next, revision)
			if fresh {
				continue
			}
			c.follower.announce(beacon{table: revision})
		}
		if len(next.Hosts) == 0 && revision > 0 {
			return bus.CompareAndForget(ctx, key, revision)
		}
		return nil
	}
}

// expel takes a host whose lease is over out of the table, and then removes its key. It goes on if
// ctx ends, since nobody looks at the key of a host that is not listed.
func (s tableStore) expel(ctx context.Context, host uint64) error {
	c, result := s.client, make(chan error, 1)
	background.Go(func() {
		err := s.update(c.ctx, func(t *placement.Table, _ uint64) *placement.Table { return t.Remove(host) })
		if err == nil {
			err = c.cfg.Bus.Forget(c.ctx, leaseKey(c.cfg.Name, host))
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
