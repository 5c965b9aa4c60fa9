package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/natsbus"
)

const (
	// strayWait is how long a key that belongs to no pool must stay as it is. Hosts renew their leases
	// every second, and a decision is removed by the call that made it.
	strayWait = 3 * time.Second

	pollInterval = 200 * time.Millisecond
)

// An entry is a key as it was read.
type entry struct {
	key      string
	revision uint64
	value    []byte
}

// A group is an item's keys, in the order in which to remove them. It is unused once none has been
// written for the time of wait.
type group struct {
	*Item
	entries []entry
	wait    time.Duration
}

func arbiterItems(ctx context.Context, q Query) ([]*Item, error) {
	if !mayHaveBucket(ctx, q.Bus) {
		return nil, nil
	}
	keys, err := q.Bus.Keys(ctx, "")
	if err != nil {
		return nil, err
	}
	if table, _ := shard.KeysOf(q.Name); q.Name != "" && !slices.Contains(keys, table) {
		keys = append(keys, table) // a long one is not listed
	}
	var entries []entry
	for _, key := range keys {
		value, revision, err := q.Bus.Load(ctx, key)
		if err != nil {
			return nil, err
		}
		if value != nil {
			entries = append(entries, entry{key, revision, value})
		}
	}
	groups := slices.DeleteFunc(groupsOf(entries, q), func(g *group) bool { return q.Name != "" && g.Name != q.Name })
	var items []*Item
	for _, g := range groups {
		for _, e := range g.entries {
			g.Messages, g.Bytes = g.Messages+1, g.Bytes+len(e.value)
		}
		g.remove = func(ctx context.Context) (bool, error) { return g.forget(ctx, q.Bus) }
		items = append(items, g.Item)
	}
	return items, watch(ctx, q, groups)
}

// mayHaveBucket keeps a look at the arbiter from making it. The arbiter's own calls explain any trouble.
func mayHaveBucket(ctx context.Context, bus *natsbus.Bus) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	js, err := stream.NewClient(stream.Config{Conn: bus.Conn, Domain: bus.Config().JetStreamDomain, Warn: bus.Config().Logger.Warn}).JetStream()
	if err == nil {
		_, err = js.Stream(ctx, "KV_"+bus.Bucket())
	}
	return !errors.Is(err, jetstream.ErrStreamNotFound)
}

// groupsOf returns the pools, and then each key that is no pool's.
func groupsOf(entries []entry, q Query) (groups []*group) {
	taken := map[string]bool{}
	for _, e := range entries {
		if name, ok := shard.PoolOfKey(e.key); ok {
			g := poolGroup(name, e, entries, q)
			for _, e := range g.entries {
				taken[e.key] = true
			}
			groups = append(groups, g)
		}
	}
	for _, e := range entries {
		g := &group{Item: &Item{Kind: "key", Name: e.key, State: Kept}, entries: []entry{e}, wait: strayWait}
		switch {
		case taken[e.key]:
			continue
		case shard.IsLease(e.key):
			g.Kind, g.State = "lease", Silent
		case strings.HasPrefix(e.key, agree.KeyPrefix):
			if g.Kind, g.State = "decision", Silent; q.JobsRunning {
				g.State, g.Detail = Kept, "while a job runs"
			}
		case e.key == agree.RegisterKey:
			g.Kind, g.Detail = "evictions", "stops an evicted node that wakes"
		default:
			g.Detail = "a program's own"
		}
		groups = append(groups, g)
	}
	return groups
}

// poolGroup waits as long as a host would before it evicted the others. By then every lease is over,
// so a new pool of that name can start at once. The table goes last: it says how long that is.
func poolGroup(name string, table entry, entries []entry, q Query) *group {
	g := &group{Item: &Item{Kind: "pool", Name: name, State: Silent}}
	if slices.Contains(q.Hosted, name) {
		g.State = InUse
	}
	_, leases := shard.KeysOf(name)
	for _, e := range entries {
		if strings.HasPrefix(e.key, leases) {
			g.entries = append(g.entries, e)
		}
	}
	g.entries = append(g.entries, table)
	t, err := placement.Decode(table.value)
	if err != nil {
		if g.Detail, g.wait = "its record cannot be read, so it is removed only by name", q.Bus.Config().DeadAfter; q.Name == "" {
			g.State = Kept
		}
		return g
	}
	var nodes []string
	for _, h := range t.Hosts {
		nodes, g.wait = append(nodes, h.Node), max(g.wait, h.Lease)
	}
	if g.Detail = fault.Count(t.Size, "rank"); len(nodes) > 3 {
		g.Detail += " on " + fault.Count(len(nodes), "host")
	} else if len(nodes) > 0 {
		g.Detail += " on " + strings.Join(nodes, ", ")
	}
	return g
}

// watch finds out which of the silent groups are in use, and which are unused.
func watch(ctx context.Context, q Query, groups []*group) error {
	for began := time.Now(); ; {
		waited, undecided := time.Since(began), false
		for _, g := range groups {
			if g.State != Silent {
				continue
			}
			switch written, err := g.written(ctx, q.Bus); {
			case err != nil:
				return err
			case written:
				g.State = InUse
			case waited >= g.wait:
				g.State = Unused
			default:
				undecided = true
			}
		}
		if !undecided || q.Patience > 0 && waited >= q.Patience {
			return nil
		}
		if !background.Pause(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

func (g *group) written(ctx context.Context, bus *natsbus.Bus) (bool, error) {
	for _, e := range g.entries {
		if _, revision, err := bus.Load(ctx, e.key); err != nil || revision > e.revision {
			return true, err
		}
	}
	return false, nil
}

// forget stops at a key that has been written after all, as by a host that has just woken.
func (g *group) forget(ctx context.Context, bus *natsbus.Bus) (removed bool, err error) {
	for _, e := range g.entries {
		var left []byte
		if err = bus.CompareAndForget(ctx, e.key, e.revision); err == nil {
			left, _, err = bus.Load(ctx, e.key)
		}
		if err != nil {
			return false, fmt.Errorf("remove the %s %q: %w", g.Kind, g.Name, err)
		}
		if left != nil {
			return false, nil
		}
	}
	return true, nil
}
