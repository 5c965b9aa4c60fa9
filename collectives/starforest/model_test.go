package starforest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// A model is a whole forest, of which every rank makes the same copy.
type model struct {
	roots, slots []int               // by rank
	leaves       [][]starforest.Leaf // by rank, in order of index
}

// randomModel mixes runs, scattered links, crowded roots, gaps and empty ranks. roots may be nil.
func randomModel(rng *rand.Rand, size, scale int, roots []int) model {
	some := func(int) int { return rng.IntN(scale) * min(rng.IntN(5), 1) }
	m := model{roots: roots, slots: table(size, some), leaves: make([][]starforest.Leaf, size)}
	if roots == nil {
		m.roots = table(size, some)
	}
	for rank, slots := range m.slots {
		for slot := 0; slot < slots; {
			owner, shape := rng.IntN(size), rng.IntN(5)
			root, stop := rng.IntN(max(m.roots[owner], 1)), min(slots, slot+1+rng.IntN(scale/2))
			for ; slot < stop; slot++ {
				if m.roots[owner] == 0 || shape == 0 && rng.IntN(2) == 0 {
					continue
				}
				root = []int{root + 1, root + 1, root + 3, rng.IntN(scale), root + rng.IntN(2)}[shape] % m.roots[owner]
				m.leaves[rank] = append(m.leaves[rank], link(slot, owner, root))
			}
		}
	}
	return m
}

// links yields every leaf and its rank, in the order in which values meet.
func (m model) links(yield func(int, starforest.Leaf) bool) {
	for rank, leaves := range m.leaves {
		for _, leaf := range leaves {
			if !yield(rank, leaf) {
				return
			}
		}
	}
}

func (m model) forest(ctx context.Context, c *topology.Comm) (*starforest.Forest, error) {
	leaves := slices.Clone(m.leaves[c.Rank()])
	rand.New(rand.NewPCG(0, 0)).Shuffle(len(leaves), func(i, j int) { leaves[i], leaves[j] = leaves[j], leaves[i] })
	return starforest.New(ctx, c, m.roots[c.Rank()], leaves)
}

// An algebra has values of one type, and an Op on them that neither commutes nor associates.
type algebra[T any] struct {
	value func(n int) T
	op    collectives.Op[T]
	clone func(T) T
}

var numbers = algebra[int32]{
	value: func(n int) int32 { return int32(n) },
	op:    collectives.Combine(func(a, b int32) int32 { return 31*a + b }),
	clone: func(v int32) int32 { return v },
}

type record struct {
	Name string
	Sum  *int
}

// The Op of records writes through pointers, which shows any that two slots share.
var records = algebra[record]{
	value: func(n int) record { return record{fmt.Sprint(n), &n} },
	op: func(acc, in []record) {
		for i, v := range in {
			acc[i].Name, *acc[i].Sum = v.Name, 31**acc[i].Sum+*v.Sum
		}
	},
	clone: func(v record) record { return record{v.Name, new(*v.Sum)} },
}

func (a algebra[T]) fill(lengths []int, salt int) [][]T {
	return table(len(lengths), func(rank int) []T {
		return table(lengths[rank], func(i int) T { return a.value(salt + 7*rank + 100*i) })
	})
}

// check compares every exchange with a loop over the links.
func (a algebra[T]) check(ctx context.Context, f *starforest.Forest, m model, me int) error {
	roots, leaves, fetched := a.fill(m.roots, 1)[me], a.fill(m.slots, 2)[me], a.fill(m.slots, 3)[me]
	wantRoots, wantLeaves, wantFetched := a.fill(m.roots, 1), a.fill(m.slots, 2), a.fill(m.slots, 3)
	compare := func(call string, err error) error {
		err = same(err, call+": roots", roots, wantRoots[me])
		err = same(err, call+": leaves", leaves, wantLeaves[me])
		return same(err, call+": fetched", fetched, wantFetched[me])
	}
	one := func(all [][]T, rank, index int) []T { return all[rank][index : index+1] }

	for rank, l := range m.links {
		a.op(one(wantLeaves, rank, l.Index), one(wantRoots, l.Root.Rank, l.Root.Index))
	}
	if err := compare("Broadcast", starforest.Broadcast(ctx, f, roots, leaves, a.op)); err != nil {
		return err
	}
	for rank, l := range m.links {
		wantFetched[rank][l.Index] = a.clone(wantRoots[l.Root.Rank][l.Root.Index])
		a.op(one(wantRoots, l.Root.Rank, l.Root.Index), one(wantLeaves, rank, l.Index))
	}
	if err := compare("FetchAndOp", starforest.FetchAndOp(ctx, f, leaves, roots, fetched, a.op)); err != nil {
		return err
	}
	wantGathered := make([][]T, m.roots[me])
	for rank, l := range m.links {
		if l.Root.Rank == me {
			wantGathered[l.Root.Index] = append(wantGathered[l.Root.Index], wantLeaves[rank][l.Index])
		}
		wantFetched[rank][l.Index] = wantLeaves[rank][l.Index]
	}
	gathered, err := starforest.Gather(ctx, f, leaves)
	err = same(err, "degrees", f.Degrees(), table(len(gathered), func(root int) int { return len(gathered[root]) }))
	for root := range wantGathered {
		if err == nil {
			err = same(nil, fmt.Sprintf("gathered[%d]", root), gathered[root], wantGathered[root])
		}
	}
	if err != nil {
		return err
	}
	if err := compare("Scatter", starforest.Scatter(ctx, f, gathered, fetched)); err != nil {
		return err
	}
	for rank, l := range m.links {
		a.op(one(wantRoots, l.Root.Rank, l.Root.Index), one(wantLeaves, rank, l.Index))
	}
	return compare("Reduce", starforest.Reduce(ctx, f, leaves, roots, a.op))
}

// seeded runs a property for several seeds and numbers of ranks. The first model is large enough
// for many batches and for cores to share.
func seeded(t *testing.T, property func(ctx context.Context, c *topology.Comm, rng *rand.Rand, scale int) error) {
	t.Parallel()
	for _, size := range []int{1, 3, 7} {
		t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
			run(t, size, func(ctx context.Context, c *topology.Comm) error {
				for seed := range testkit.Size(2, 16) {
					scale := choose(seed == 0 && size == 3, testkit.Size(5000, 20_000), choose(seed%2 == 0, testkit.Size(60, 200), 8))
					if err := property(ctx, c, rand.New(rand.NewPCG(uint64(seed), uint64(size))), scale); err != nil {
						return fmt.Errorf("seed %d: %w", seed, err)
					}
				}
				return nil
			})
		})
	}
}

func TestExchangesMatchASequentialModel(t *testing.T) {
	seeded(t, func(ctx context.Context, c *topology.Comm, rng *rand.Rand, scale int) error {
		m := randomModel(rng, c.Size(), scale, nil)
		f, err := m.forest(ctx, c)
		if err := same(err, "links", f.Leaves(), m.leaves[c.Rank()]); err != nil {
			return err
		}
		if scale <= 200 {
			if err := records.check(ctx, f, m, c.Rank()); err != nil {
				return err
			}
		}
		return numbers.check(ctx, f, m, c.Rank())
	})
}

func TestOverlappingSlicesGiveTheResultOfSeparateOnes(t *testing.T) {
	seeded(t, func(ctx context.Context, c *topology.Comm, rng *rand.Rand, scale int) error {
		m, me := randomModel(rng, c.Size(), scale, nil), c.Rank()
		f, err := m.forest(ctx, c)
		if err != nil {
			return err
		}
		// Roots and leaves start together, or a little apart, or one where the other ends.
		for _, at := range [][2]int{{0, 0}, {1, 0}, {0, 3}, {0, m.roots[me]}} {
			whole := table(2*scale+3, func(i int) int32 { return int32(i*c.Size() + me) })
			roots, leaves := whole[at[0]:][:m.roots[me]], whole[at[1]:][:m.slots[me]]

			wantLeaves := slices.Clone(leaves)
			err = errors.Join(starforest.Broadcast(ctx, f, slices.Clone(roots), wantLeaves, numbers.op),
				starforest.Broadcast(ctx, f, roots, leaves, numbers.op))
			if err := same(err, "Broadcast: leaves", leaves, wantLeaves); err != nil {
				return err
			}
			wantRoots := slices.Clone(roots)
			err = errors.Join(starforest.Reduce(ctx, f, slices.Clone(leaves), wantRoots, numbers.op),
				starforest.Reduce(ctx, f, leaves, roots, numbers.op))
			if err := same(err, "Reduce: roots", roots, wantRoots); err != nil {
				return err
			}
			want, inPlace := slices.Clone(leaves), slices.Clone(leaves)
			err = errors.Join(starforest.FetchAndOp(ctx, f, leaves, slices.Clone(roots), want, numbers.op),
				starforest.FetchAndOp(ctx, f, inPlace, roots, inPlace, numbers.op))
			if err := same(err, "FetchAndOp: fetched", inPlace, want); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestFromGlobalNumbersRootsInRankOrder(t *testing.T) {
	seeded(t, func(ctx context.Context, c *topology.Comm, rng *rand.Rand, scale int) error {
		m, starts := randomModel(rng, c.Size(), scale, nil), []int{0}
		for rank, roots := range m.roots {
			starts = append(starts, starts[rank]+roots)
		}
		want, ghosts := m.leaves[c.Rank()], []int(nil)
		for i, l := range want {
			want[i].Index, ghosts = i, append(ghosts, starts[l.Root.Rank]+l.Root.Index)
		}
		f, err := starforest.FromGlobal(ctx, c, m.roots[c.Rank()], ghosts)
		return same(err, "links", f.Leaves(), want)
	})
}

// derived returns the model whose links are what change makes of m's. It may drop them.
func (m model) derived(roots, slots []int, change func(rank int, l starforest.Leaf) (int, starforest.Leaf, bool)) model {
	d := model{roots, slots, make([][]starforest.Leaf, len(roots))}
	for rank, l := range m.links {
		if rank, l, kept := change(rank, l); kept {
			d.leaves[rank] = append(d.leaves[rank], l)
		}
	}
	for _, leaves := range d.leaves {
		slices.SortFunc(leaves, func(a, b starforest.Leaf) int { return a.Index - b.Index })
	}
	return d
}

func TestDerivedForestsMatchASequentialModel(t *testing.T) {
	seeded(t, func(ctx context.Context, c *topology.Comm, rng *rand.Rand, scale int) error {
		me, scale := c.Rank(), min(scale, 200)
		m := randomModel(rng, c.Size(), scale, nil)
		next := randomModel(rng, c.Size(), scale, m.slots)
		f, err := m.forest(ctx, c)
		g, errNext := next.forest(ctx, c.Dup())
		err = errors.Join(err, errNext)
		check := func(call string, want model) func(*starforest.Forest, error) *starforest.Forest {
			return func(got *starforest.Forest, failure error) *starforest.Forest {
				if failure = same(failure, "links", got.Leaves(), want.leaves[me]); failure == nil {
					failure = numbers.check(ctx, got, want, me)
				}
				if err == nil && failure != nil {
					err = fmt.Errorf("%s: %w", call, failure)
					c.Revoke()
				}
				return got
			}
		}

		chosen := table(c.Size(), func(rank int) []int { return table(m.roots[rank], func(int) int { return rng.IntN(m.roots[rank]) }) })
		check("SelectRoots", m.derived(m.roots, m.slots, func(rank int, l starforest.Leaf) (int, starforest.Leaf, bool) {
			return rank, l, slices.Contains(chosen[l.Root.Rank], l.Root.Index)
		}))(f.SelectRoots(ctx, chosen[me]))

		check("Compose", next.derived(m.roots, next.slots, func(rank int, l starforest.Leaf) (int, starforest.Leaf, bool) {
			middle := m.leaves[l.Root.Rank]
			i := slices.IndexFunc(middle, func(via starforest.Leaf) bool { return via.Index == l.Root.Index })
			if i >= 0 {
				l.Root = middle[i].Root
			}
			return rank, l, i >= 0
		}))(f.Compose(ctx, g))

		// The first leaf of each root, which makes a forest that has an inverse.
		taken, firsts, reach := map[starforest.Root]bool{}, []int{scale}, make([]int, c.Size())
		single := m.derived(m.roots, m.slots, func(rank int, l starforest.Leaf) (int, starforest.Leaf, bool) {
			if taken[l.Root] {
				return 0, l, false
			}
			if taken[l.Root], reach[rank] = true, l.Index+1; rank == me {
				firsts = append(firsts, l.Index)
			}
			return rank, l, true
		})
		selected := check("SelectLeaves", single)(f.SelectLeaves(ctx, firsts))
		f.Free()
		check("Invert", single.derived(reach, m.roots, func(rank int, l starforest.Leaf) (int, starforest.Leaf, bool) {
			return l.Root.Rank, link(l.Root.Index, rank, l.Index), true
		}))(selected.Invert(ctx))
		return err
	})
}
