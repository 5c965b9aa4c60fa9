package topology_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

const stray = "such a message has come on another communicator, "

func TestAReceiveInVainShowsTheWrongCommunicator(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		dup := world.Dup()
		reversed, err := world.Split(ctx, 0, -world.Rank())
		if err != nil {
			return err
		}
		defer reversed.Free() // or it could be collected, with its messages
		switch world.Rank() {
		case 1:
			return nil
		case 2:
			return errors.Join(topology.Send(ctx, reversed, 2, 1, 0), topology.Send(ctx, world, 0, 2, 0))
		}
		err = errors.Join(
			wantFailure(recvErr[int](ctx, world, 2, 1), topology.ErrFinished, "with tag 2, and "+stray+"world/split1"),
			wantFailure(recvErr[int](ctx, world, topology.AnySource, 1), topology.ErrFinished, stray+"world/split1"),
			wantFailure(recvErr[int](ctx, dup, 2, 2), topology.ErrFinished, "tag 2, and "+stray+"world"))
		for _, unlike := range []error{recvErr[int](ctx, world, 1, 1), recvErr[int](ctx, world, 2, 3)} {
			if unlike == nil || strings.Contains(unlike.Error(), stray) {
				t.Errorf("a receive from another rank, or with another tag, got %v", unlike)
			}
		}
		return err
	})
}

func TestAStallShowsTheWrongCommunicator(t *testing.T) {
	t.Parallel()
	onEachStage(t, func(t *testing.T, s stage) {
		errs := s.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) (err error) {
			dup := world.Dup()
			defer dup.Free()
			switch world.Rank() {
			case 0:
				err = topology.Send(ctx, dup, 2, 7, 1)
			case 2:
				err = recvErr[int](ctx, world, 0, 7)
			}
			return errors.Join(err, collectives.Barrier(ctx, world))
		}, topology.FailOnStall(50*time.Millisecond))
		for _, err := range errs {
			if wrong := wantFailure(err, topology.ErrStalled, "rank 2 waits in recv from rank 0, tag 7 (", "; "+stray+"world/dup1"); wrong != nil {
				t.Error(wrong)
			}
		}
	})
}
