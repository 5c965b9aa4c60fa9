package collectives_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// What goes up must arrive from below, also where both neighbours are one rank.
func TestNeighborsOnAGridKeepTheirDirection(t *testing.T) {
	run(t, 6, func(ctx context.Context, c *topology.Comm, k *checker) {
		for _, periodic := range [][]bool{{true, true, true, true}, {false, false, true, false}} {
			cart, err := topology.NewCart(ctx, c, []int{2, 1, 1, 3}, periodic)
			if err != nil {
				k.errorf("NewCart: %v", err)
				return
			}
			var want []string
			for dim := range periodic {
				below, above := cart.Shift(dim, 1)
				want = append(want,
					only(below != topology.NoRank, fmt.Sprint(below, " to ", 2*dim+1)),
					only(above != topology.NoRank, fmt.Sprint(above, " to ", 2*dim)))
			}
			each := table(len(want), func(i int) string { return fmt.Sprint(c.Rank(), " to ", i) })
			k.want("NeighborAllToAll", want)(collectives.NeighborAllToAll(ctx, cart.Graph(), each))
		}
	})
}

func TestNeighborsOnAGraph(t *testing.T) {
	destinations := [][]int{{3, 1, 3, 0}, {topology.NoRank, 3}, nil, {0}, {}}
	sources := [][]int{{0, 3}, {0}, {}, {0, 0, 1}, {}}
	edges := [][][]int{{{0, 3}, {3, 0}}, {{0, 1}}, {}, {{0, 0}, {0, 2}, {1, 1}}, {}}
	run(t, 5, func(ctx context.Context, c *topology.Comm, k *checker) {
		me := c.Rank()
		g, err := topology.NewGraph(ctx, c, destinations[me])
		if err != nil {
			k.errorf("NewGraph: %v", err)
			return
		}
		k.want("Sources and Destinations", true)(slices.Equal(g.Sources(), sources[me]) && slices.Equal(g.Destinations(), destinations[me]), nil)
		k.want("NeighborAllGather", sources[me])(collectives.NeighborAllGather(ctx, g, me))
		each := table(len(destinations[me]), func(i int) []int { return []int{me, i} })
		k.want("NeighborAllToAll", edges[me])(collectives.NeighborAllToAll(ctx, g, each))

		k.fails("a nil graph", errorOf(collectives.NeighborAllGather(ctx, nil, 1)), nil, "nil")
		k.fails("a nil graph", errorOf(collectives.NeighborAllToAll(ctx, nil, each)), nil, "nil")
		k.fails("too many values", errorOf(collectives.NeighborAllToAll(ctx, g, either(me == 1, make([][]int, 77), each))), nil, "77")
	})
}
