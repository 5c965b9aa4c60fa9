package topology_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

type rankBody = func(ctx context.Context, world *topology.Comm) error

// A stage runs jobs in one layout, for tests that need Run's own error or a changed Config.
type stage struct {
	*troupetest.Cluster
	t     *testing.T
	nodes int
}

func newStage(t *testing.T, nodes int, configure ...func(*natsbus.Config)) stage {
	patient := func(cfg *natsbus.Config) { cfg.DeadAfter = time.Minute }
	return stage{troupetest.NewCluster(t, nodes, append([]func(*natsbus.Config){patient}, configure...)...), t, nodes}
}

func onEachStage(t *testing.T, test func(t *testing.T, s stage), configure ...func(*natsbus.Config)) {
	t.Run("memory", func(t *testing.T) { test(t, newStage(t, 1, configure...)) })
	t.Run("nats", func(t *testing.T) {
		test(t, newStage(t, 1, append(configure, func(cfg *natsbus.Config) { cfg.ViaNATS = true })...))
	})
	t.Run("nodes", func(t *testing.T) { test(t, newStage(t, 3, configure...)) })
}

// run returns each node's error.
func (s stage) run(ctx context.Context, size int, body rankBody, opts ...topology.Option) []error {
	errs := make([]error, s.nodes)
	var wg sync.WaitGroup
	for node := range errs {
		base := []topology.Option{topology.Across("test", s.nodes), topology.AsNode(node), topology.FailOnStall(20 * time.Second)}
		wg.Go(func() { errs[node] = topology.Run(ctx, s.System(node), size, body, append(base, opts...)...) })
	}
	wg.Wait()
	return errs
}

func (s stage) mustRun(size int, body rankBody, opts ...topology.Option) {
	s.t.Helper()
	if err := errors.Join(s.run(s.t.Context(), size, body, opts...)...); err != nil {
		s.t.Fatal(err)
	}
}

// wantFailure returns nil if err matches target, unless that is nil, and has all the words.
func wantFailure(err, target error, words ...string) error {
	if err == nil || target != nil && !errors.Is(err, target) ||
		slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		_, file, line, _ := runtime.Caller(1)
		return fmt.Errorf("%s:%d: got %s, want an error that matches %s and has %q", file, line, fmt.Sprint(err), fmt.Sprint(target), words)
	}
	return nil
}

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

func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// many returns n, or a twentieth of it under the race detector, which is about that much slower.
func many(n int) int {
	if racing() {
		return n / 20
	}
	return n
}
