package inspect

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/natsbus"
)

const (
	// DefaultPatience is how long a node has to answer before it counts as silent.
	DefaultPatience = 2 * time.Second

	// remembered is how long a node that has answered before is shown as silent, if no other knows of
	// it. It may as well have ended.
	remembered = 30 * time.Second
)

// A Client asks the nodes of a namespace. It holds no resources between calls, and is safe for
// concurrent use.
type Client struct {
	bus      *natsbus.Bus
	patience time.Duration

	mu     sync.Mutex
	heard  map[snapshot.NodeID]time.Time
	silent map[snapshot.NodeID]bool // at the last look; the next does not wait for them
}

// NewClient returns a Client for the namespace of bus.
func NewClient(bus *natsbus.Bus, patience time.Duration) *Client {
	return &Client{bus: bus, patience: patience, heard: map[snapshot.NodeID]time.Time{}}
}

// Namespace returns the namespace that c looks at.
func (c *Client) Namespace() string { return c.bus.Config().Namespace }

// Connected reports false while the connection to the NATS server is known to be lost.
func (c *Client) Connected() bool { return c.bus.Conn().IsConnected() }

// Look asks every node to describe itself. With locate they also find the lines at which their ranks
// are running, for which each takes a goroutine profile.
//
// Nobody knows how many nodes there are. Look gives unknown ones a fifth of its patience, those that
// others know of all of it, and those that have said that they are answering five times that.
func (c *Client) Look(ctx context.Context, locate bool) (*snapshot.View, error) {
	expected, excused := c.recall()
	reports := map[snapshot.NodeID]*snapshot.Report{}
	q := question{Kind: askReport, ID: rand.Uint64(), Locate: locate}
	in, err := listen(c.bus, q.ID, func(from snapshot.NodeID, r *snapshot.Report) {
		r.Node, reports[from] = from, r
		for other := range r.Acquaintances {
			expected[other] = true
		}
	})
	if err != nil {
		return nil, fmt.Errorf("ask the nodes: %w", err)
	}
	began := time.Now()
	if err = announce(c.bus, q); err == nil {
		err = in.await(ctx, func() time.Time {
			wait := c.patience / 5
			for node := range expected {
				if reports[node] == nil && !excused[node] {
					wait = c.patience
				}
			}
			for node, s := range in.streams {
				if reports[node] == nil && !s.gaps {
					return began.Add(5 * c.patience)
				}
			}
			if len(reports) == 0 {
				wait = c.patience
			}
			return began.Add(wait)
		})
	}
	if in.close(); err != nil {
		return nil, fmt.Errorf("ask the nodes: %w", err)
	}
	for node := range in.streams {
		expected[node] = true
	}
	maps.DeleteFunc(expected, func(node snapshot.NodeID, _ bool) bool { return reports[node] != nil })
	c.remember(reports, expected)
	return snapshot.Merge(slices.Collect(maps.Values(reports)), slices.Collect(maps.Keys(expected))), nil
}

// await returns at the deadline, which it works out anew, with in.mu held, after each message.
func (in *inlet[T]) await(ctx context.Context, deadline func() time.Time) error {
	for {
		in.mu.Lock()
		left := time.Until(deadline())
		in.mu.Unlock()
		if left <= 0 {
			return nil
		}
		select {
		case <-in.changed:
		case <-time.After(left):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Client) recall() (expected, excused map[snapshot.NodeID]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.heard, func(_ snapshot.NodeID, at time.Time) bool { return time.Since(at) > remembered })
	expected = map[snapshot.NodeID]bool{}
	for node := range c.heard {
		expected[node] = true
	}
	return expected, c.silent
}

func (c *Client) remember(reports map[snapshot.NodeID]*snapshot.Report, silent map[snapshot.NodeID]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silent = silent
	for node := range reports {
		c.heard[node] = time.Now()
	}
}
