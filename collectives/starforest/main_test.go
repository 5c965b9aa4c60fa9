package starforest_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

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
	if len(got) == 0 || testkit.Equal(got, want) {
		return nil
	}
	for i := range got {
		if !reflect.DeepEqual(got[i], want[i]) {
			return fmt.Errorf("%s[%d] is %v, want %v", what, i, got[i], want[i])
		}
	}
	return nil
}

var fails = testkit.WantError

// run runs b in every layout, on a communicator that it may revoke. No rank returns before all
// are done, so none sees another as finished.
func run(t *testing.T, size int, b jobtest.Body) {
	t.Helper()
	troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
		if err := b(ctx, world.Dup()); err != nil {
			return err
		}
		return collectives.Barrier(ctx, world)
	}, topology.FailOnStall(20*time.Second))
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
