package collectives_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// Splits shuffle the ranks, so a node's share of a communicator takes every shape.
func TestRandomProgramsOnRandomPlacements(t *testing.T) {
	t.Parallel()
	for seed := range uint64(testkit.Size(2, 12)) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			nodes := 1 + rng.IntN(9)
			nodeOf := table(1+rng.IntN(33), func(int) int { return rng.IntN(nodes) })
			runPlaced(t, nodeOf, func(ctx context.Context, world *topology.Comm, k *checker) {
				randomProgram(ctx, world, k, rand.New(rand.NewPCG(seed, 1)))
			})
		})
	}
}

// randomProgram draws the same numbers on every rank, and so knows what each of them does.
func randomProgram(ctx context.Context, world *topology.Comm, k *checker, rng *rand.Rand) {
	me, everyone := world.Rank(), table(world.Size(), func(rank int) int { return rank })
	c, members := world, everyone
	for range testkit.Size(2, 5) {
		if rng.IntN(3) == 0 {
			c, members = world, everyone
		}
		colors := 1 + rng.IntN(2)
		color := table(len(everyone), func(int) int { return rng.IntN(colors) })
		key := table(len(everyone), func(int) int { return rng.IntN(5) })
		var err error
		if c, err = c.Split(ctx, color[me], key[me]); err != nil {
			k.errorf("Split: %v", err)
			return
		}
		members = slices.DeleteFunc(slices.Clone(members), func(rank int) bool { return color[rank] != color[me] })
		slices.SortStableFunc(members, func(a, b int) int { return key[a] - key[b] })

		// A message waits in each mailbox while the collectives run.
		size, root := c.Size(), rng.IntN(1000)%c.Size()
		k.want("Send", nil)(nil, topology.Send(ctx, c, (c.Rank()+root)%size, 0, me))
		k.want("members", members)(collectives.AllGather(ctx, c, me))
		switch rng.IntN(4) {
		case 0:
			lists.all(ctx, c, k, root)
		case 1:
			matrices.vectors(ctx, c, k, root, 1000+rng.IntN(1000))
		default:
			matrices.all(ctx, c, k, root)
		}
		from, _, err := topology.Recv[int](ctx, c, topology.AnySource, 0)
		k.want("Recv", members[(c.Rank()+size-root)%size])(from, err)
	}
}
