package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A tap is a plain NATS subscriber.
type tap struct {
	conn *nats.Conn
	sub  *nats.Subscription
}

func newTap(url, subject string) (*tap, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	sub, err := conn.SubscribeSync(subject)
	return &tap{conn, sub}, errors.Join(err, conn.Flush())
}

// close returns what the server has routed so far.
func (t *tap) close() (seen []*nats.Msg) {
	defer t.conn.Close()
	_ = t.conn.Flush()
	for {
		m, err := t.sub.NextMsg(0)
		if err != nil {
			return seen
		}
		seen = append(seen, m)
	}
}

func TestSubjectShowsACommunicatorAndItsChildren(t *testing.T) {
	s := newStage(t, 2)
	var (
		seen     []*nats.Msg
		subjects [3]string
	)
	s.mustRun(2, func(ctx context.Context, world *topology.Comm) error {
		watched, sibling := world.Dup(), world.Dup()
		child, err := watched.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			subjects = [3]string{watched.Subject(), child.Subject(), sibling.Subject()}
			tap, err := newTap(s.URL(), watched.Subject())
			if err != nil {
				return err
			}
			defer func() { seen = tap.close() }()
		}
		return errors.Join(collectives.Barrier(ctx, world),
			collectives.Barrier(ctx, watched), collectives.Barrier(ctx, sibling), collectives.Barrier(ctx, child),
			collectives.Barrier(ctx, world))
	})

	var under [3]int
	requests := 0
	for _, m := range seen {
		for i, subject := range subjects {
			if strings.Contains(m.Subject, strings.TrimSuffix(strings.TrimPrefix(subject, "troupe.node.*"), ">")) {
				under[i]++
			}
		}
		if m.Reply != "" {
			requests++
			if !slices.ContainsFunc(seen, func(answer *nats.Msg) bool { return answer.Subject == m.Reply }) {
				t.Errorf("the request to %s has no reply on %s", m.Subject, m.Reply)
			}
		}
	}
	if under[1] < 2 || under[0] < under[1]+2 || under[2] > 0 || requests < 2 {
		t.Errorf("saw %v messages under %q, of which %d requests", under, subjects, requests)
	}
}

// allReduceTraffic returns the messages of a few 8-byte AllReduce calls, by sending node.
func allReduceTraffic(t *testing.T, size, nodes, calls int) map[uint64]int {
	s := newStage(t, nodes)
	var seen []*nats.Msg
	s.mustRun(size, func(ctx context.Context, world *topology.Comm) error {
		c := world.Dup()
		if world.Rank() == 0 {
			tap, err := newTap(s.URL(), c.Subject())
			if err != nil {
				return err
			}
			defer func() { seen = tap.close() }()
		}
		for range calls {
			// The barrier keeps the messages of successive calls from sharing a frame.
			if err := collectives.Barrier(ctx, world); err != nil {
				return err
			}
			if sum, err := collectives.AllReduce(ctx, c, 1.0, collectives.Sum); err != nil || sum != float64(size) {
				return fmt.Errorf("sum %v: %w", sum, err)
			}
		}
		return collectives.Barrier(ctx, world)
	})
	return countBySender(t, seen)
}

func TestAllReduceTrafficGrowsWithNodesNotRanks(t *testing.T) {
	const calls = 5
	for _, size := range []int{2, testkit.Size(16, 64)} {
		for node, sent := range allReduceTraffic(t, size, 2, calls) {
			if sent != calls {
				t.Errorf("with %d ranks, node %x sent %d messages in %d calls", size, node, sent, calls)
			}
		}
	}
	nodes := testkit.Size(12, 64) // either way too many to talk each to each
	traffic := allReduceTraffic(t, nodes, nodes, calls)
	for node, sent := range traffic {
		if sent > 16*calls || len(traffic) != nodes {
			t.Errorf("of %d nodes, %x sent %d messages in %d calls", len(traffic), node, sent, calls)
		}
	}
}

func TestSplitsAddNoSubscriptions(t *testing.T) {
	server := natstest.Server(t)
	var wg sync.WaitGroup
	for range 2 {
		sys, err := actor.Start(t.Context(), natstest.Connect(t, server), natsbus.Config{DeadAfter: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		wg.Go(func() {
			err := topology.Run(t.Context(), sys, 2, func(ctx context.Context, world *topology.Comm) error {
				err := collectives.Barrier(ctx, world)
				before := server.NumSubscriptions()
				var kept []*topology.Comm
				for err == nil && len(kept) < testkit.Size(100, 1000) {
					var c *topology.Comm
					c, err = world.Split(ctx, 0, 0)
					kept = append(kept, c)
				}
				if after := server.NumSubscriptions(); after != before {
					return fmt.Errorf("%d subscriptions, then %d", before, after)
				}
				return errors.Join(err, collectives.Barrier(ctx, kept[0]))
			}, topology.Across("splits", 2))
			if err := errors.Join(err, sys.Shutdown(t.Context())); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

// countBySender counts a frame that a link has sent again only once.
func countBySender(t *testing.T, seen []*nats.Msg) map[uint64]int {
	counts, counted := map[uint64]int{}, map[[3]uint64]bool{}
	for _, m := range seen {
		var f frame.Frame
		if err := f.Decode(m.Data); err != nil {
			t.Fatal(err)
		}
		if key := [3]uint64{f.Node, f.From, f.Seq}; !counted[key] {
			counted[key] = true
			counts[f.Node]++
		}
	}
	if len(counts) == 0 {
		t.Fatal("no traffic")
	}
	return counts
}
