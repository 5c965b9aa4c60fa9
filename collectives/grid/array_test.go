package grid_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestBlock(t *testing.T) {
	var got []int
	for part := range 4 {
		lo, hi := grid.Block(10, 4, part)
		got = append(got, lo, hi)
	}
	if want := []int{0, 3, 3, 6, 6, 8, 8, 10}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, hi := grid.Block(math.MaxInt, 7, 6); hi != math.MaxInt {
		t.Errorf("the last block of MaxInt ends at %d", hi)
	}
}

func TestNewCutsWhereTilesAreLongest(t *testing.T) {
	t.Parallel()
	jobtest.MustRun(t, make([]int, 12), func(ctx context.Context, c *topology.Comm) error {
		for _, tc := range []struct{ shape, tile []int }{
			{[]int{24, 24}, []int{8, 6}},
			{[]int{3, 1200}, []int{3, 100}},
			{[]int{12, 12, 12}, []int{4, 6, 6}},
		} {
			a, err := grid.New[bool](ctx, c, tc.shape)
			if err != nil {
				return err
			}
			for dim, want := range tc.tile {
				if lo, hi := a.Owned(dim); hi-lo != want {
					return fmt.Errorf("shape %v: %d cells along dimension %d, want %d", a.Shape(), hi-lo, dim, want)
				}
			}
		}
		return nil
	})
}

func TestCutsPlaceTheTiles(t *testing.T) {
	t.Parallel()
	jobtest.MustRun(t, make([]int, 6), func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[bool](ctx, c, []int{10, 4}, grid.Cuts(0, 5), grid.Cuts(0, 1, 1))
		if err != nil {
			return err
		}
		top, bottom := a.Owned(0)
		left, right := a.Owned(1)
		want := [][]int{{0, 1, 0, 2}, {0, 1, 2, 4}, {1, 1, 0, 2}, {1, 1, 2, 4}, {1, 10, 0, 2}, {1, 10, 2, 4}}[c.Rank()]
		if got := []int{top, bottom, left, right}; !slices.Equal(got, want) {
			return fmt.Errorf("got the tile %v, want %v", got, want)
		}
		return nil
	})
}

func TestBadArgumentsFailOnEveryRank(t *testing.T) {
	t.Parallel()
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		var failures []error
		want := func(err, target error, words ...string) {
			failures = append(failures, testkit.WantError(err, target, words...))
		}
		build := func(shape []int, opts ...grid.Option) error {
			_, err := grid.New[float64](ctx, c.Dup(), shape, opts...)
			return err
		}
		want(build(nil), nil, "shape is empty", "array_test.go")
		want(build([]int{4, -1}), nil, "[4 -1]", "negative")
		want(build([]int{math.MaxInt, 0, math.MaxInt}), nil, "more cells")
		want(build([]int{4}, grid.Halo(-1)), nil, "Halo(-1)")
		want(build([]int{4}, grid.Halo(math.MaxInt)), nil, "too large")
		want(build([]int{4}, grid.Periodic(1)), nil, "Periodic(1)", "0 to 0")
		want(build([]int{4, 4}, grid.Periodic(1, 1)), nil, "dimension 1 twice", "Periodic(0, 1)")
		want(build([]int{4}, grid.Ranks(3, 1)), nil, "2 counts for 1 dimension")
		want(build([]int{4, 4}, grid.Ranks(2, 0)), nil, "[2 0]", "3 ranks")
		want(build([]int{4, 4}, grid.Ranks(1, 1)), nil, "[1 1]", "3 ranks")
		want(build([]int{4, 4}, grid.Ranks(-3, 0)), nil, "[-3 0]")
		want(build([]int{4}, grid.Cuts(1, 2, 3)), nil, "Cuts(1", "0 to 0")
		want(build([]int{4}, grid.Cuts(0, 3, 2)), nil, "[3 2]", "not decrease")
		want(build([]int{4}, grid.Cuts(0, 3, 5)), nil, "[3 5]", "0 to 4")
		want(build([]int{4}, grid.Cuts(0, 2)), nil, "2 tiles", "3 ranks")
		want(build([]int{4, 4}, grid.Cuts(0, 1, 2), grid.Ranks(1, 3)), nil, "3 tiles", "Ranks has 1")
		want(build([]int{4}, grid.Cuts(0, c.Rank(), 3)), topology.ErrMismatch, "[0 0 3 4]", "[0 1 3 4]")
		want(build([]int{4 + c.Rank()/2}), topology.ErrMismatch, "shape [4]", "shape [5]")
		want(build([]int{4}, grid.Halo(c.Rank())), topology.ErrMismatch, "halo 0", "halo 1")
		_, err := grid.New[string](ctx, c.Dup(), []int{4})
		want(err, nil, "string is not plain")
		_, err = grid.New[int](ctx, nil, []int{4})
		want(err, nil, "nil communicator")

		array := func(c *topology.Comm, n int) *grid.Array[int] {
			a, err := grid.New[int](ctx, c, []int{n})
			failures = append(failures, err)
			return a
		}
		want(array(c, 4).Scatter(ctx, 1, make([]int, 5)), nil, "5 values", "pass 4")
		_, err = array(c, 4).Gather(ctx, 3)
		want(err, nil, "root 3")
		_, err = array(c, 4).Gather(ctx, c.Rank())
		want(err, topology.ErrMismatch, "root 0", "root 1")
		want(grid.Copy(ctx, array(c, 4), array(c, 5)), nil, "[4]", "[5]")
		want(grid.Copy(ctx, array(c, 4), nil), nil, "nil array")
		want(grid.Copy(ctx, nil, array(c, 4)), nil, "nil array")
		want((*grid.Array[int])(nil).Exchange(ctx), nil, "nil array")
		reversed, err := c.Split(ctx, 0, -c.Rank())
		if err != nil {
			return err
		}
		want(grid.Copy(ctx, array(c, 4), array(reversed, 4)), nil, "different ranks")
		return errors.Join(failures...)
	})
}

func TestIndexNamesCoordinateAndTile(t *testing.T) {
	t.Parallel()
	jobtest.MustRun(t, make([]int, 3), func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int](ctx, c, []int{2, 5}, grid.Halo(1), grid.Ranks(3, 1))
		if err != nil {
			return err
		}
		tile := []string{"[0:1 0:5], and its halo of 1", "[1:2 0:5], and its halo of 1", "[2:2 0:5], which is empty"}[c.Rank()]
		for _, at := range [][]int{{c.Rank(), 6}, {c.Rank() - 2, 0}, {c.Rank()}, {c.Rank(), 0, 0}} {
			got := func() (cause any) {
				defer func() { cause = recover() }()
				return a.Index(at...)
			}()
			if want := fmt.Sprintf("grid: %v is outside rank %d's tile, %s", at, c.Rank(), tile); got != want {
				return fmt.Errorf("got %v, want the panic %q", got, want)
			}
		}
		return nil
	})
}

func TestExchangeWaitsOnlyForNeighbours(t *testing.T) {
	t.Parallel()
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int](ctx, c, []int{6}, grid.Halo(1))
		if err == nil && c.Rank() == 2 {
			_, _, err = topology.Recv[bool](ctx, c, 0, 0)
		}
		if err == nil {
			err = a.Exchange(ctx)
		}
		if err == nil && c.Rank() == 0 {
			err = topology.Send(ctx, c, 2, 0, true)
		}
		return err
	})
}

func TestCancelledExchangeFreesTheNeighbours(t *testing.T) {
	t.Parallel()
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int](ctx, c, []int{6}, grid.Halo(1), grid.Periodic(0))
		if err != nil {
			return err
		}
		want := topology.ErrRevoked
		if c.Rank() == 1 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(ctx)
			cancel()
			want = context.Canceled
		}
		return testkit.WantError(a.Exchange(ctx), want, "grid exchange")
	})
}

// quietAllocs is testkit.Allocs for a step that may allocate only when one rank is ahead of another. It takes the
// lowest tenth of the counts, since on a slow machine most steps also overlap the heartbeats, which allocate.
func quietAllocs(measures bool, step func()) uint64 {
	counts := make([]uint64, 101)
	var before, after runtime.MemStats
	for i := range counts {
		if !measures {
			step()
			continue
		}
		runtime.ReadMemStats(&before)
		step()
		runtime.ReadMemStats(&after)
		counts[i] = after.Mallocs - before.Mallocs
	}
	slices.Sort(counts)
	return counts[len(counts)/10]
}

func TestExchangeAndIndexAllocateNothing(t *testing.T) {
	testkit.SkipUnderRace(t)
	body := func(ctx context.Context, c *topology.Comm) error {
		for _, shape := range [][]int{{1027, 1025}, {129, 131, 140}} {
			a, err := grid.New[float64](ctx, c, shape, grid.Halo(1), grid.Corners(), grid.Periodic(0, 1))
			if err != nil {
				return err
			}
			i, _ := a.Owned(0)
			j, _ := a.Owned(1)
			allocs := quietAllocs(c.Rank() == 0, func() {
				if err = errors.Join(err, a.Exchange(ctx)); len(shape) == 2 {
					a.Data()[a.Index(i, j)]++
				}
			})
			if err == nil && allocs > 0 {
				err = fmt.Errorf("shape %v: %v allocations", shape, allocs)
			}
			if err := errors.Join(err, collectives.Barrier(ctx, c)); err != nil {
				return err
			}
		}
		return nil
	}
	jobtest.MustRun(t, make([]int, 4), body)
	jobtest.MustRun(t, []int{0, 1, 1, 0}, body, jobtest.InLayout("direct"))
}
