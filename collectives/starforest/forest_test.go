package starforest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestReuseWithRanksThatHaveNoRootsOrNoLeaves(t *testing.T) {
	// Ranks 0 and 3 only own, 1 and 4 only borrow, and 2 does neither. Nothing else keeps them in step.
	run(t, 5, func(ctx context.Context, c *topology.Comm) error {
		var (
			roots, leaves []int
			ghosts        []int
		)
		switch c.Rank() % 3 {
		case 0:
			roots = make([]int, 1)
		case 1:
			leaves, ghosts = make([]int, 2), []int{1, 0}
		}
		f, err := starforest.FromGlobal(ctx, c, len(roots), ghosts)
		for round := 0; round < testkit.Size(100, 1000) && err == nil; round++ {
			if round%2 == 0 {
				copy(roots, []int{round + c.Rank()})
				err = starforest.Broadcast(ctx, f, roots, leaves, collectives.Replace)
				err = same(err, "leaves", leaves, []int{round + 3, round}[:len(leaves)])
			} else {
				err = starforest.Reduce(ctx, f, leaves, roots, collectives.Sum)
				err = same(err, "roots", roots, []int{3 * (round - 1 + c.Rank())}[:len(roots)])
			}
		}
		return err
	})
}

func TestForestsRunBesideOtherCalls(t *testing.T) {
	run(t, 5, func(ctx context.Context, c *topology.Comm) error {
		var (
			wg   sync.WaitGroup
			errs [4]error
		)
		// Each rank makes this Dup at another point among its forests.
		var dup *topology.Comm
		for i := range 3 {
			if c.Rank()%3 == i {
				dup = c.Dup()
			}
			f, err := ring(ctx, c)
			if err != nil {
				return err
			}
			wg.Go(func() {
				for round := 0; round < 20 && errs[i] == nil; round++ {
					leaves, v := make([]int, 2), 100*i+round
					err := starforest.Broadcast(ctx, f, []int{v, -v}, leaves, collectives.Replace)
					errs[i] = same(err, "leaves", leaves, []int{v, -v})
				}
			})
		}
		for range 20 {
			errs[3] = errors.Join(errs[3], collectives.Barrier(ctx, c), collectives.Barrier(ctx, dup))
		}
		wg.Wait()
		return errors.Join(errs[:]...)
	})
}

func TestForestOnASplitUsesItsRanks(t *testing.T) {
	run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		c, err := world.Split(ctx, world.Rank()%2, -world.Rank())
		if err != nil {
			return err
		}
		f, err := ring(ctx, c)
		if err != nil {
			return err
		}
		c.Free()
		leaves, next := make([]int, 2), c.Translate((c.Rank()+1)%c.Size(), world)
		err = starforest.Broadcast(ctx, f, []int{world.Rank(), 0}, leaves, collectives.Replace)
		return same(err, "leaves", leaves, []int{next, 0})
	})
}

func TestRanksMayNameOneTypeDifferently(t *testing.T) {
	type (
		metres float64
		label  string
	)
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		if err != nil {
			return err
		}
		if c.Rank() == 1 {
			return errors.Join(echo[metres](ctx, f, 1.5), echo[label](ctx, f, "a"))
		}
		return errors.Join(echo(ctx, f, 1.5), echo(ctx, f, "a"))
	})
}

func echo[T any](ctx context.Context, f *starforest.Forest, v T) error {
	leaves := make([]T, 2)
	err := starforest.Broadcast(ctx, f, []T{v, v}, leaves, collectives.Replace)
	return same(err, fmt.Sprintf("%T", leaves), leaves, []T{v, v})
}

func TestValuesOfEveryForm(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		if err != nil {
			return err
		}
		return errors.Join(echo(ctx, f, true), echo(ctx, f, byte(7)), echo(ctx, f, 1+2i), echo(ctx, f, [3]int16{1, 2, 3}),
			echo(ctx, f, struct{}{}), echo(ctx, f, []float64{1, 2}), echo(ctx, f, []int(nil)), echo(ctx, f, map[string]int{"a": 1}))
	})
}

func TestLeavesOfOneRootGetCopiesOfTheirOwn(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		f, err := starforest.FromGlobal(ctx, c, 1, []int{1, 1})
		if err != nil {
			return err
		}
		roots, leaves := [][]int{{5}}, make([][]int, 2)
		if err := starforest.Broadcast(ctx, f, roots, leaves, collectives.Replace); err != nil {
			return err
		}
		leaves[0][0]++
		return same(nil, "roots and leaves", slices.Concat(roots, leaves), [][]int{{5}, {6}, {5}})
	})
}

func TestFetchAndOpOnInterleavedSlots(t *testing.T) {
	// Slots 0 and 2 are roots, and 1 and 3 are their leaves on the previous rank.
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		next := (c.Rank() + 1) % 3
		f, err := starforest.New(ctx, c, 4, []starforest.Leaf{link(1, next, 0), link(3, next, 2)})
		if err != nil {
			return err
		}
		all := []int{10, 1, 20, 2}
		err = starforest.FetchAndOp(ctx, f, all, all, all, collectives.Sum)
		return same(err, "slots", all, []int{11, 10, 22, 20})
	})
}
