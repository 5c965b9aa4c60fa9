package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// If any of these cost the square of the number of ranks, it would take minutes.
func TestTroubleInALargeJob(t *testing.T) {
	s, size := newStage(t, 1), testkit.UnderRace(500, testkit.Full(3000, 30_000))

	s.mustRun(size, func(ctx context.Context, world *topology.Comm) error {
		alone, err := world.Split(ctx, world.Rank(), 0)
		if alone.Revoke(); err != nil {
			return err
		}
		if err := collectives.Barrier(ctx, world); err != nil {
			return err
		}
		if world.Rank() == 7 {
			_, err = collectives.Scan(ctx, world, 1, collectives.Sum)
		} else {
			err = collectives.Barrier(ctx, world)
		}
		return wantFailure(err, topology.ErrMismatch, "rank 7 calls scan")
	})

	// Each rank fails because another has, and the last must be told of the one that it waits for.
	errFirst := errors.New("first")
	var last error
	errs := s.Run(t.Context(), size, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 0 {
			return errFirst
		}
		err := collectives.Barrier(ctx, world.Dup())
		if world.Rank() == size-1 {
			last = recvErr[int](ctx, world, size-2, 0)
		}
		return err
	}, topology.Survive())
	if failed, ok := errors.AsType[*topology.FailedError](last); !errors.Is(errs[0], errFirst) || !ok || !slices.Contains(failed.Ranks, size-2) {
		t.Errorf("the job ended with %v, and the last rank's receive with %v", errs[0], last)
	}
}

func TestPinCountsTheRanksOfTheBusiestNode(t *testing.T) {
	const size = 12_000 // as threads, they would end the process
	err := topology.Run(t.Context(), newStage(t, 1).System(0), size, func(context.Context, *topology.Comm) error { return nil },
		topology.Across("test", 3), topology.Place(make([]int, size)), topology.Pin())
	if err := wantFailure(err, nil, fmt.Sprint(size, " ranks are too many to pin")); err != nil {
		t.Error(err)
	}
}
