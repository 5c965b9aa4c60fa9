// Package troupetest runs tests on real NATS servers inside the test's process. [Run] tries a job
// in every layout, and a [Cluster] has nodes that can be cut off or crashed.
package troupetest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

const stallAfter = 5 * time.Second

// spread repeats to place the ranks of the nodes layout. Two ranks are already apart, three have a
// shared node and an empty one, and from five on a node's ranks are not consecutive.
var spread = []int{0, 1, 1, 2, 0, 1, 1}

// Run runs body as a job of size ranks in four subtests, one after the other:
//
//   - memory: all ranks are in one node.
//   - nats: every message goes through NATS, as with [natsbus.Config.ViaNATS].
//   - nodes: the ranks are spread unevenly over three nodes, some of them sharing one.
//   - direct: as in nodes, but over direct links, as with [natsbus.Config.Direct].
//
// An error fails the subtest, and so do ranks that wait for each other for five seconds; pass
// [topology.FailOnStall] for another time. opts apply to every layout. They cannot move ranks between
// nodes: for that, use a [Cluster].
func Run(t *testing.T, size int, body func(ctx context.Context, world *topology.Comm) error, opts ...topology.Option) {
	t.Helper()
	opts = slices.Concat([]topology.Option{topology.FailOnStall(stallAfter)}, opts)
	layouts := []struct {
		name            string
		nodes           int
		viaNATS, direct bool
	}{
		{name: "memory", nodes: 1},
		{name: "nats", nodes: 1, viaNATS: true},
		{name: "nodes", nodes: slices.Max(spread) + 1},
		{name: "direct", nodes: slices.Max(spread) + 1, direct: true},
	}

	for _, layout := range layouts {
		t.Run(layout.name, func(t *testing.T) {
			t.Helper()
			c := NewCluster(t, layout.nodes, func(cfg *natsbus.Config) {
				cfg.ViaNATS, cfg.Direct = layout.viaNATS, layout.direct
				cfg.DeadAfter = time.Minute // no node is lost here, however busy the machine
			})
			linktest.Connect(t, layout.nodes, func(node int) *natsbus.Bus { return c.System(node).Bus() })
			errs := make([]error, layout.nodes)
			var wg sync.WaitGroup
			for node := range errs {
				opts := slices.Concat(opts, placement(size, node, layout.nodes))
				wg.Go(func() { errs[node] = topology.Run(t.Context(), c.System(node), size, body, opts...) })
			}
			wg.Wait()
			reported := map[string]bool{} // most errors reach every node
			for _, err := range errs {
				if err != nil && !reported[err.Error()] {
					reported[err.Error()] = true
					t.Error(err)
				}
			}
		})
	}
}

func placement(size, node, nodes int) []topology.Option {
	if nodes == 1 {
		return nil
	}
	nodeOf := make([]int, max(size, 0))
	for rank := range nodeOf {
		nodeOf[rank] = spread[rank%len(spread)]
	}
	return []topology.Option{topology.Across("test", nodes), topology.AsNode(node), topology.Place(nodeOf)}
}
