package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// holdsLength sends slices around the length of a halo, and checks that only the right one changes the grid.
func holdsLength[T comparable](ctx context.Context, c *topology.Comm, n int, v T) error {
	for round := range 40 { // enough for the fast ring, and for either rank to come first
		for _, length := range []int{n + 1, n - 1, 0, n} {
			if c.Rank() == 0 {
				if err := topology.Send(ctx, c, 1, 7, slices.Repeat([]T{v}, length)); err != nil {
					return err
				}
				continue
			}
			grid, want := make([]T, 3*n), make([]T, 3*n)
			status, err := topology.RecvSlice(ctx, c, topology.AnySource, topology.AnyTag, grid[n:2*n])
			if length == n {
				copy(want[n:], slices.Repeat([]T{v}, n))
			} else {
				err = wantFailure(err, topology.ErrMismatch, fmt.Sprint("rank 0 sent ", length), fmt.Sprint("has length ", n), "slice_test.go:")
			}
			if err != nil || !slices.Equal(grid, want) || status != (topology.Status{Source: 0, Tag: 7}) {
				return errors.Join(err, fmt.Errorf("round %d: %d for %d gave %v and %.100s", round, length, n, status, fmt.Sprint(grid)))
			}
		}
		if err := collectives.Barrier(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func TestRecvSliceHoldsItsLength(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		for _, n := range []int{2, 20, 600} {
			if err := holdsLength(ctx, c, n, 1.5); err != nil {
				return err
			}
		}
		return holdsLength(ctx, c, 3, "x")
	})
}

func TestRecvSliceLeavesAnotherType(t *testing.T) {
	troupetest.Run(t, 1, func(ctx context.Context, c *topology.Comm) error {
		err := topology.SendRecv(ctx, c, 0, []int32{1}, topology.NoRank, nil, 0)
		_, wrong := topology.RecvSlice(ctx, c, 0, 0, []int64{0})
		return errors.Join(err, wantFailure(wrong, topology.ErrType), recvErr[[]int32](ctx, c, 0, 0))
	})
}

func TestSendRecvShiftsPastFullMailboxes(t *testing.T) {
	const size, share = 4, 4 << 10
	onEachStage(t, func(t *testing.T, s stage) {
		s.mustRun(size, func(ctx context.Context, c *topology.Comm) error {
			right, left := (c.Rank()+1)%size, (c.Rank()+size-1)%size
			if err := topology.Send(ctx, c, right, 1, make([]byte, size*share)); err != nil {
				return err
			}
			for _, n := range []int{0, 1, 50, share} {
				for step := range 20 {
					out, in := slices.Repeat([]int{step*size + c.Rank()}, n), make([]int, n)
					if step%2 == 1 {
						in = out
					}
					if err := topology.SendRecv(ctx, c, right, out, left, in, 2); err != nil {
						return err
					}
					if !slices.Equal(in, slices.Repeat([]int{step*size + left}, n)) {
						return fmt.Errorf("step %d of %d values: got %.50s", step, n, fmt.Sprint(in))
					}
				}
			}
			return recvErr[[]byte](ctx, c, left, 1)
		})
	}, func(cfg *natsbus.Config) { cfg.MailboxBytes = size * share })
}

func TestSendRecvChecksBeforeItSends(t *testing.T) {
	troupetest.Run(t, 1, func(ctx context.Context, c *topology.Comm) error {
		in := []string{"kept"}
		errs := []error{
			wantFailure(topology.SendRecv(ctx, c, 0, in, 1, in, 0), nil, "rank 1 is out of range"),
			wantFailure(topology.SendRecv(ctx, nil, 0, in, 0, in, 0), nil, "nil communicator"),
			topology.SendRecv(ctx, c, topology.NoRank, nil, topology.NoRank, in, 0),
			wantFailure(topology.SendRecv(ctx, c, 0, make([]int, 999), 0, make([]int, 1000), 0), topology.ErrMismatch, "999 values", "1000"),
		}
		if in[0] != "kept" {
			errs = append(errs, fmt.Errorf("from NoRank came %q", in))
		}
		return errors.Join(errs...)
	})
}

func TestExchangesDoNotAllocate(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	newStage(t, 1).mustRun(2, func(ctx context.Context, c *topology.Comm) (err error) {
		other := 1 - c.Rank()
		for _, n := range []int{1, 64, 1 << 16} {
			out, in := make([]float64, n), make([]float64, n)
			step := func() {
				first, second := topology.SendRecv(ctx, c, other, out, other, in, 0), topology.Send(ctx, c, other, 1, out)
				_, third := topology.RecvSlice(ctx, c, other, 1, in)
				err = errors.Join(err, first, second, third)
			}
			testkit.Allocs(false, step) // fills most of the fast ring, whose slots are made when first used
			if allocs := testkit.Allocs(c.Rank() == 0, step); allocs > 0 {
				t.Errorf("%v allocations for %d values", allocs, n)
			}
		}
		return err
	})
}
