package topology_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

type rankBody = jobtest.Body

// A stage runs jobs in one layout, for tests that need Run's own error or a changed Config.
type stage struct {
	jobtest.Cluster
	t *testing.T
}

func newStage(t *testing.T, nodes int, configure ...func(*natsbus.Config)) stage {
	return stage{jobtest.NewCluster(t, nodes, configure...), t}
}

func onEachStage(t *testing.T, test func(t *testing.T, s stage), configure ...func(*natsbus.Config)) {
	t.Run("memory", func(t *testing.T) { test(t, newStage(t, 1, configure...)) })
	t.Run("nats", func(t *testing.T) {
		test(t, newStage(t, 1, append(configure, func(cfg *natsbus.Config) { cfg.ViaNATS = true })...))
	})
	t.Run("nodes", func(t *testing.T) { test(t, newStage(t, 3, configure...)) })
	t.Run("direct", func(t *testing.T) { test(t, newStage(t, 3, append(configure, linktest.Direct)...)) })
}

// onBothPaths runs a test in which a node is to be lost, over NATS and over direct links.
func onBothPaths(t *testing.T, nodes int, test func(t *testing.T, s stage)) {
	t.Parallel()
	for _, layout := range []string{"nodes", "direct"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			test(t, newStage(t, nodes, jobtest.Impatient, jobtest.InLayout(layout)))
		})
	}
}

func (s stage) mustRun(size int, body rankBody, opts ...topology.Option) {
	s.t.Helper()
	if err := errors.Join(s.Run(s.t.Context(), size, body, opts...)...); err != nil {
		s.t.Fatal(err)
	}
}

var wantFailure = testkit.WantError

func recvErr[T any](ctx context.Context, c *topology.Comm, from, tag int) error {
	_, _, err := topology.Recv[T](ctx, c, from, tag)
	return err
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
