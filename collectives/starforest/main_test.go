package starforest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func link(leaf, rank, root int) starforest.Leaf {
	return starforest.Leaf{Index: leaf, Root: starforest.Root{Rank: rank, Index: root}}
}

// same returns err, or else the first difference between two slices.
func same[T any](err error, what string, got, want []T) error {
	if err != nil {
		return err
	}
	if len(got) != len(want) {
		return fmt.Errorf("%s has length %d, want %d", what, len(got), len(want))
	}
	if len(got) == 0 || reflect.DeepEqual(got, want) {
		return nil
	}
	for i := range got {
		if !reflect.DeepEqual(got[i], want[i]) {
			return fmt.Errorf("%s[%d] is %v, want %v", what, i, got[i], want[i])
		}
	}
	return nil
}

// fails returns nil if err matches target, unless that is nil, and has all the words.
func fails(err, target error, words ...string) error {
	if err == nil || target != nil && !errors.Is(err, target) ||
		slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		return fmt.Errorf("got %v, want an error that matches %v and has %q", err, target, words) //nolint:errorlint // they are only shown
	}
	return nil
}

type body = func(ctx context.Context, c *topology.Comm) error

// run runs b in the three layouts, on a communicator that it may revoke. No rank returns before all
// are done, so none sees another as finished.
func run(t *testing.T, size int, b body) {
	t.Helper()
	troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
		if err := b(ctx, world.Dup()); err != nil {
			return err
		}
		return collectives.Barrier(ctx, world)
	}, topology.FailOnStall(20*time.Second))
}

func newCluster(t testing.TB, nodes int, configure ...func(*natsbus.Config)) *troupetest.Cluster {
	return troupetest.NewCluster(t, nodes, append(configure, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Minute })...)
}

// runOn runs b with rank r on node nodeOf[r].
func runOn(t testing.TB, cluster *troupetest.Cluster, nodeOf []int, b body) {
	t.Helper()
	errs := make([]error, slices.Max(nodeOf)+1)
	var wg sync.WaitGroup
	for node := range errs {
		wg.Go(func() {
			errs[node] = topology.Run(t.Context(), cluster.System(node), len(nodeOf), b,
				topology.Across("test", len(errs)), topology.AsNode(node), topology.Place(nodeOf), topology.FailOnStall(20*time.Second))
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// ring gives each rank two roots, and two leaves: of the next rank's root 0 and the previous one's root 1.
func ring(ctx context.Context, c *topology.Comm) (*starforest.Forest, error) {
	rank, size := c.Rank(), c.Size()
	return starforest.New(ctx, c, 2, []starforest.Leaf{link(0, (rank+1)%size, 0), link(1, (rank+size-1)%size, 1)})
}

// table returns f(0) to f(n-1).
func table[T any](n int, f func(int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}

// choose returns a if cond holds, and otherwise b.
func choose[T any](cond bool, a, b T) T {
	if cond {
		return a
	}
	return b
}
