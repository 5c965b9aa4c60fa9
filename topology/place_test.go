package topology_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// On a direct link a large message is read into the slice that waits for it. A receive that gives up
// meanwhile, or that wants another message, must leave it whole.
func TestLargeMessagesOutlastReceivesThatGiveUp(t *testing.T) {
	// A short message may always come between two receives. Rounds are then added whose message is longer
	// than a link's window, and so cannot come in one piece.
	const rounds, long = 12, 5 << 17
	size := testkit.Size(1<<15, 1<<18)
	numbered := func(round int) []int64 {
		values := make([]int64, size-round)
		if round >= rounds {
			values = make([]int64, long)
		}
		for i := range values {
			values[i] = int64(i*100 + round)
		}
		return values
	}
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		for world.Rank() == 0 {
			round, _, err := topology.Recv[int](ctx, world, 1, 0)
			if err != nil || round < 0 {
				return err
			}
			want := numbered(round)
			if err := errors.Join(topology.Send(ctx, world, 1, 1, want), topology.Send(ctx, world, 1, 2, want[:round])); err != nil {
				return err
			}
		}
		random, in := rand.New(rand.NewPCG(1, 1)), make([]int64, size)
		direct, midway := actor.SystemOf(ctx).Bus().Config().Direct, 0
		for round := 0; round < rounds || direct && midway == 0; round++ {
			switch round {
			case rounds:
				in = make([]int64, long)
			case 200:
				return errors.New("no receive gave up with a part of its message, so this tests nothing")
			}
			want := numbered(round)
			if err := topology.Send(ctx, world, 0, 0, round); err != nil {
				return err
			}
			tags := []int{1, 2}
			if round%4 == 3 {
				slices.Reverse(tags)
			}
			for _, tag := range tags {
				err := context.DeadlineExceeded
				for patience := 50 * time.Microsecond; errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil; patience += patience / 2 {
					clear(in[:cap(in)])
					brief, cancel := context.WithTimeout(ctx, time.Duration(random.Int64N(int64(patience))))
					_, err = topology.RecvInto(brief, world, 0, tag, &in)
					if cancel(); err != nil && in[:size][1] != 0 {
						midway++
					}
				}
				if err != nil || !slices.Equal(in, want[:[]int{1: len(want), 2: round}[tag]]) {
					return fmt.Errorf("message %d of round %d is damaged: %w", tag, round, err)
				}
			}
		}
		t.Logf("%d receives gave up with a part of their message", midway)
		return topology.Send(ctx, world, 0, 0, -1)
	})
}
