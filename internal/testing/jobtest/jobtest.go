// Package jobtest runs jobs on a [troupetest.Cluster], for tests that place their ranks themselves,
// change the nodes' settings or expect the job to fail.
package jobtest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A Body is what each rank of a job runs.
type Body = func(ctx context.Context, world *topology.Comm) error

// A Cluster is a [troupetest.Cluster] that knows its size.
type Cluster struct {
	*troupetest.Cluster
	Nodes int
}

// NewCluster starts nodes that lose no other, however busy the machine, unless configure says so.
// If it turns direct links on, they are direct from the start.
func NewCluster(t testing.TB, nodes int, configure ...func(*natsbus.Config)) Cluster {
	t.Helper()
	patient := func(cfg *natsbus.Config) { cfg.DeadAfter = time.Minute }
	c := troupetest.NewCluster(t, nodes, append([]func(*natsbus.Config){patient}, configure...)...)
	linktest.Connect(t, nodes, func(node int) *natsbus.Bus { return c.System(node).Bus() })
	return Cluster{c, nodes}
}

// InLayout gives nodes the settings of the layout that [troupetest.Run] calls by that name.
func InLayout(name string) func(*natsbus.Config) {
	return func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.Direct = name == "nats", name == "direct" }
}

// Impatient is for the tests in which a node is to be lost.
func Impatient(cfg *natsbus.Config) { cfg.DeadAfter = time.Second }

// Run runs a job on all nodes, and returns each one's error. A stall fails it. opts come last, so they
// may rename the job or change that limit.
func (c Cluster) Run(ctx context.Context, size int, body Body, opts ...topology.Option) []error {
	errs := make([]error, c.Nodes)
	var wg sync.WaitGroup
	for node := range errs {
		base := []topology.Option{topology.Across("test", c.Nodes), topology.AsNode(node), topology.FailOnStall(20 * time.Second)}
		wg.Go(func() { errs[node] = topology.Run(ctx, c.System(node), size, body, append(base, opts...)...) })
	}
	wg.Wait()
	return errs
}

// RunPlaced is Run with rank r on node nodeOf[r].
func (c Cluster) RunPlaced(ctx context.Context, nodeOf []int, body Body, opts ...topology.Option) []error {
	return c.Run(ctx, len(nodeOf), body, append([]topology.Option{topology.Place(nodeOf)}, opts...)...)
}

// MustRun runs a job on a new cluster, with rank r on node nodeOf[r], and ends the test if it fails.
func MustRun(t testing.TB, nodeOf []int, body Body, configure ...func(*natsbus.Config)) {
	t.Helper()
	for _, err := range NewCluster(t, slices.Max(nodeOf)+1, configure...).RunPlaced(t.Context(), nodeOf, body) {
		if err != nil {
			t.Fatal(err)
		}
	}
}
