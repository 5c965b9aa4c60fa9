package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/conformance"
	"github.com/troupe/troupe/topology"
)

// runCases runs each case on a Dup of the world, by the function that kinds has for it.
func runCases[C conformance.Case](t *testing.T, cases []C, header func(C) conformance.Header, kinds map[string]func(C, context.Context, *topology.Comm) error) {
	conformance.BySize(t, cases, func(t *testing.T, size int, cases []C) {
		troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
			for _, c := range cases {
				h := header(c)
				if kinds[h.Kind] == nil {
					return fmt.Errorf("%s: unknown kind %q", h.ID, h.Kind)
				}
				if err := kinds[h.Kind](c, ctx, world.Dup()); err != nil {
					return fmt.Errorf("%s: %w", h.ID, err)
				}
			}
			return nil
		})
	})
}

// conforms compares two values by how they print, in which nil and empty are alike.
func conforms(what string, got, want any) error {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// hasMembers checks that c consists of the given ranks of world, both by what it says and by who answers.
func hasMembers(ctx context.Context, c, world *topology.Comm, want []int) error {
	if c == nil || want == nil {
		return conforms("left out", c == nil, want == nil)
	}
	translated := make([]int, c.Size())
	for rank := range translated {
		translated[rank] = c.Translate(rank, world)
	}
	answered, err := collectives.AllGather(ctx, c, world.Rank())
	return errors.Join(err, conforms("rank", c.Rank(), slices.Index(want, world.Rank())),
		conforms("members", translated, want), conforms("members that answer", answered, want))
}

type splitCase struct {
	conformance.Header
	Color, Key, Color2, Key2, Ranks []int
	GroupA                          []int `json:"group_a"`
	GroupB                          []int `json:"group_b"`
	HighA                           bool  `json:"high_a"`
	HighB                           bool  `json:"high_b"`
	Want                            struct{ Members, Members2 [][]int }
}

var splitKinds = map[string]func(splitCase, context.Context, *topology.Comm) error{
	"split": splitCase.split, "split_nested": splitCase.split, "create": splitCase.create, "merge": splitCase.merge,
}

func TestSplitConformance(t *testing.T) {
	t.Parallel()
	cases := conformance.Load[splitCase](t, "split.jsonl")
	runCases(t, cases, func(c splitCase) conformance.Header { return c.Header }, splitKinds)
}

func (tc splitCase) split(ctx context.Context, world *topology.Comm) error {
	me := world.Rank()
	c, err := world.Split(ctx, tc.Color[me], tc.Key[me])
	if err != nil {
		return err
	}
	if err := hasMembers(ctx, c, world, tc.Want.Members[me]); err != nil || c == nil || tc.Kind == "split" {
		return err
	}
	if c, err = c.Split(ctx, tc.Color2[me], tc.Key2[me]); err != nil {
		return err
	}
	return hasMembers(ctx, c, world, tc.Want.Members2[me])
}

func (tc splitCase) create(ctx context.Context, world *topology.Comm) error {
	c, err := world.Create(ctx, tc.Ranks)
	if err != nil {
		return err
	}
	return hasMembers(ctx, c, world, tc.Want.Members[world.Rank()])
}

func (tc splitCase) merge(ctx context.Context, world *topology.Comm) error {
	half, err := world.Partition(ctx, 0, [][]int{tc.GroupA, tc.GroupB})
	if err != nil {
		return err
	}
	link, high := half.Connect, tc.HighB
	if slices.Contains(tc.GroupA, world.Rank()) {
		link, high = half.Accept, tc.HighA
	}
	inter, err := link(ctx, tc.ID)
	if err != nil {
		return err
	}
	c, err := inter.Merge(ctx, high)
	if err != nil {
		return err
	}
	return hasMembers(ctx, c, world, tc.Want.Members[world.Rank()])
}

type cartCase struct {
	conformance.Header
	NNodes, Fill    int
	Dims            []int
	Periods, Remain []bool
	Shifts          [][2]int
	Send            [][]int
	Want            struct {
		Dims            []int
		Periods         []bool
		Coords, Members [][]int
		SourceDest      [][][2]int `json:"source_dest"`
		Recv            [][][]int
	}
}

func TestCartConformance(t *testing.T) {
	t.Parallel()
	onGrid := func(f func(cartCase, context.Context, *topology.Comm, *topology.Cart) error) func(cartCase, context.Context, *topology.Comm) error {
		return func(tc cartCase, ctx context.Context, world *topology.Comm) error {
			cart, err := topology.NewCart(ctx, world, tc.Dims, tc.Periods)
			if err != nil {
				return err
			}
			return f(tc, ctx, world, cart)
		}
	}
	runCases(t, conformance.Load[cartCase](t, "cart.jsonl"), func(c cartCase) conformance.Header { return c.Header },
		map[string]func(cartCase, context.Context, *topology.Comm) error{
			"dims_create": cartCase.dims, "cart_coords": onGrid(cartCase.coords), "cart_shift": onGrid(cartCase.shift),
			"cart_sub": onGrid(cartCase.sub), "neighbor_allgather": onGrid(cartCase.neighbors),
		})
}

func (tc cartCase) dims(context.Context, *topology.Comm) error {
	got, err := topology.Dims(tc.NNodes, tc.Dims)
	if err != nil {
		return err
	}
	var ours, theirs []int // the free entries, last first
	product := 1
	for i, given := range slices.Backward(tc.Dims) {
		if product *= got[i]; given == 0 {
			ours, theirs = append(ours, got[i]), append(theirs, tc.Want.Dims[i])
		} else if got[i] != given {
			return fmt.Errorf("%v does not keep the entries of %v", got, tc.Dims)
		}
	}
	if product != tc.NNodes || !slices.IsSorted(ours) || len(ours) > 0 && slices.Max(ours)-ours[0] > slices.Max(theirs)-theirs[0] {
		return fmt.Errorf("got %v, want one as good as %v", got, tc.Want.Dims)
	}
	return nil
}

func (tc cartCase) coords(_ context.Context, world *topology.Comm, cart *topology.Cart) error {
	want := tc.Want.Coords[world.Rank()]
	if cart == nil || want == nil {
		return conforms("left out", cart == nil, want == nil)
	}
	return errors.Join(conforms("Coords", cart.Coords(cart.Rank()), want), conforms("RankAt", cart.RankAt(want), world.Rank()))
}

func (tc cartCase) shift(_ context.Context, world *topology.Comm, cart *topology.Cart) error {
	for i, s := range tc.Shifts {
		want := tc.Want.SourceDest[world.Rank()][i]
		for side := range want {
			if want[side] == -1 {
				want[side] = topology.NoRank
			}
		}
		if from, to := cart.Shift(s[0], s[1]); [2]int{from, to} != want {
			return fmt.Errorf("Shift%v: got %d and %d, want %v", s, from, to, want)
		}
	}
	return nil
}

func (tc cartCase) sub(ctx context.Context, world *topology.Comm, cart *topology.Cart) error {
	sub, err := cart.Sub(ctx, tc.Remain)
	if err != nil {
		return err
	}
	var periods []bool
	for dim, n := range sub.Dims() {
		_, around := sub.Shift(dim, n)
		periods = append(periods, around != topology.NoRank)
	}
	return errors.Join(hasMembers(ctx, sub.Comm, world, tc.Want.Members[world.Rank()]), conforms("Dims", sub.Dims(), tc.Want.Dims),
		conforms("periods", periods, tc.Want.Periods), conforms("Coords", sub.Coords(sub.Rank()), tc.Want.Coords[world.Rank()]))
}

func (tc cartCase) neighbors(ctx context.Context, world *topology.Comm, cart *topology.Cart) error {
	send, g := tc.Send[world.Rank()], cart.Graph()
	got, err := collectives.NeighborAllGather(ctx, g, send)
	if err != nil {
		return err
	}
	for i, source := range g.Sources() {
		if source == topology.NoRank && got[i] == nil {
			got[i] = slices.Repeat([]int{tc.Fill}, len(send))
		}
	}
	return conforms("blocks", got, tc.Want.Recv[world.Rank()])
}
