package topology_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"strings"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

// Six ranks form two rows that wrap around, and each hears from its neighbors.
func ExampleNewCart() {
	err := embedded.Run(context.Background(), 6, func(ctx context.Context, world *topology.Comm) error {
		cart, err := topology.NewCart(ctx, world, []int{2, 3}, []bool{false, true})
		if err != nil {
			return err
		}
		around, err := collectives.NeighborAllGather(ctx, cart.Graph(), cart.Coords(cart.Rank()))
		if err == nil && cart.Rank() == 0 {
			fmt.Println(around)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [[] [1 0] [0 2] [0 1]]
}

func TestCartBeyondItsEdges(t *testing.T) {
	const none = topology.NoRank
	troupetest.Run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		dims := []int{2, 3}
		cart, err := topology.NewCart(ctx, world, dims, []bool{false, true})
		if err != nil {
			return err
		}
		defer cart.Free()
		shift := func(dim, by int) string { return fmt.Sprint(cart.Shift(dim, by)) }
		if world.Rank() == 6 {
			_, err := cart.Sub(ctx, nil)
			return conforms("a rank beyond the grid",
				[]any{cart == nil, cart.Rank(), cart.Size(), cart.Dims(), cart.Coords(0), cart.RankAt(nil), shift(0, 1), cart.Graph().Sources(), err != nil},
				[]any{true, none, 0, "[]", "[]", none, "-2 -2", "[]", true})
		}
		dims[0], cart.Dims()[1] = 9, 9
		return errors.Join(
			conforms("Dims", cart.Dims(), []int{2, 3}),
			conforms("Coords", [][]int{cart.Coords(-1), cart.Coords(6), cart.Coords(5)}, [][]int{nil, nil, {1, 2}}),
			conforms("RankAt", []int{cart.RankAt([]int{1, -4}), cart.RankAt([]int{2, 0}), cart.RankAt([]int{0})}, []int{5, none, none}),
			conforms("Shift off the grid", []string{shift(2, 1), shift(-1, 1), shift(0, math.MaxInt), shift(0, math.MinInt)}, "[-2 -2 -2 -2 -2 -2 -2 -2]"),
			conforms("Shift far around", []string{shift(1, math.MaxInt), shift(1, math.MinInt)}, []string{shift(1, 1), shift(1, 1)}))
	})
}

func TestGraphMadeFromAGridIsNoGrid(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		cart, err := topology.NewCart(ctx, world, []int{2}, nil)
		if err != nil {
			return err
		}
		g, err := topology.NewGraph(ctx, cart.Comm, []int{1 - world.Rank(), 1 - world.Rank()})
		if err != nil {
			return err
		}
		got, err := collectives.NeighborAllToAll(ctx, g, []string{"first", "second"})
		return errors.Join(err, conforms("values", got, "[first second]"))
	})
}

func TestBadGridsAndGraphsFailOnEveryRank(t *testing.T) {
	type call func(context.Context, *topology.Cart) error
	grid := func(dims []int, periodic ...bool) call {
		return func(ctx context.Context, c *topology.Cart) error {
			_, err := topology.NewCart(ctx, c.Comm, dims, periodic)
			return err
		}
	}
	sub := func(keep ...bool) call {
		return func(ctx context.Context, c *topology.Cart) error {
			_, err := c.Sub(ctx, keep)
			return err
		}
	}
	graph := func(destinations ...int) call {
		return func(ctx context.Context, c *topology.Cart) error {
			_, err := topology.NewGraph(ctx, c.Comm, destinations)
			return err
		}
	}
	square := grid([]int{2, 2})
	cases := []struct {
		odd, others call
		want        string
	}{
		{grid([]int{2, 0}), square, "rank 1: dims[1] is 0"},
		{grid([]int{-2, -2}), grid([]int{-2, -2}), "rank 0: dims[0] is -2"},
		{grid([]int{5}), square, "more than the communicator's 4 ranks"},
		{grid([]int{4, math.MaxInt/2 + 1}), square, "more than the communicator's 4 ranks"},
		{grid([]int{2, 2}, true), square, "periodic has 1 value for 2"},
		{grid([]int{4, 1}), square, "rank 1 has dims [4 1]"},
		{grid([]int{2, 2}, true, false), square, "periodic [true false]"},
		{sub(true), sub(true, false), "keep has 1 value for 2"},
		{sub(false, true), sub(true, false), "rank 1 has keep [false true]"},
		{graph(0, 4, 1), graph(), "rank 1: destination 4 is out of range"},
		{graph(-1), graph(1), "destination -1"},
		{graph(), square, "rank 1 calls newgraph"},
	}
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		for _, c := range cases {
			cart, err := topology.NewCart(ctx, world, []int{2, 2}, nil)
			if err != nil {
				return err
			}
			f := c.others
			if world.Rank() == 1 {
				f = c.odd
			}
			if err := f(ctx, cart); !strings.Contains(fmt.Sprint(err), c.want) {
				return errors.Join(fmt.Errorf("want an error with %q", c.want), err)
			}
			if err := f(ctx, new(topology.Cart)); !strings.Contains(fmt.Sprint(err), "nil communicator") {
				return errors.Join(errors.New("want an error about the nil communicator"), err)
			}
		}
		return nil
	})
}
