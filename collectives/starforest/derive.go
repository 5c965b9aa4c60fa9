package starforest

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// Each call here starts with a planned exchange, and only then involves all ranks. So a rank that
// makes another call on the forest is caught by its neighbours, who would otherwise wait for it.
// A bad argument waits for the second step, so that every rank fails.

// SelectRoots returns a forest with only the links of the listed roots, which each rank lists among
// its own. Nothing is renumbered.
func (f *Forest) SelectRoots(ctx context.Context, roots []int) (*Forest, error) {
	call := &comm.Call{Kind: "selectroots"}
	if f.isNil() {
		return nil, fmt.Errorf("%s: %w", call.Kind, errNoForest)
	}
	selected, kept := make([]bool, f.roots), make([]bool, f.sides[asLeaf].hi)
	for _, root := range roots {
		if root < 0 || root >= f.roots {
			call.Problem = fmt.Errorf("it owns %s, but selects root %d", fault.Count(f.roots, "root"), root)
			break
		}
		selected[root] = true
	}
	if err := broadcast(ctx, f, call.Kind, selected, kept, collectives.Replace); err != nil {
		return nil, err
	}
	return f.keep(ctx, call, kept)
}

// SelectLeaves returns a forest with only the links of the leaves that have the listed indices. A
// slot that is not a leaf has none. Nothing is renumbered.
func (f *Forest) SelectLeaves(ctx context.Context, leaves []int) (*Forest, error) {
	call := &comm.Call{Kind: "selectleaves"}
	if err := f.greet(ctx, call.Kind); err != nil {
		return nil, err
	}
	kept := make([]bool, f.sides[asLeaf].hi)
	for _, leaf := range leaves {
		if leaf < 0 {
			call.Problem = fmt.Errorf("it selects leaf %d, but indices count from 0", leaf)
			break
		}
		if leaf < len(kept) {
			kept[leaf] = true
		}
	}
	return f.keep(ctx, call, kept)
}

func (f *Forest) keep(ctx context.Context, call *comm.Call, kept []bool) (*Forest, error) {
	leaves := slices.DeleteFunc(f.Leaves(), func(leaf Leaf) bool { return !kept[leaf.Index] })
	return build(ctx, f.comm, call, f.roots, leaves)
}

// Compose returns a forest with the roots of f and the leaves of next, whose roots stand for the
// slots of f's leaf data. A leaf of next is dropped if its slot is not a leaf of f. The two must have
// the same ranks in the same order. It is a call on both.
func (f *Forest) Compose(ctx context.Context, next *Forest) (*Forest, error) {
	call := &comm.Call{Kind: "compose"}
	if err := f.greet(ctx, call.Kind); err != nil {
		return nil, err
	}
	if call.Problem = f.needSameRanks(next); call.Problem == nil {
		call.Terms = "the next forest " + next.comm.Ancestry()
	}
	if err := f.comm.Agreed(ctx, call); err != nil {
		return nil, err
	}

	none := []Root{{Rank: comm.NoRank}}
	middle, reached := slices.Repeat(none, next.roots), make([]Root, next.sides[asLeaf].hi)
	for _, leaf := range f.Leaves() {
		if leaf.Index < len(middle) {
			middle[leaf.Index] = leaf.Root
		}
	}
	// This may fail on some ranks only, and the others go on to wait for them on f.
	call.Problem = broadcast(ctx, next, call.Kind, middle, reached, collectives.Replace)
	var leaves []Leaf
	for _, leaf := range next.Leaves() {
		if root := reached[leaf.Index]; root != none[0] {
			leaves = append(leaves, Leaf{leaf.Index, root})
		}
	}
	return build(ctx, f.comm, call, f.roots, leaves)
}

// needSameRanks checks this rank and the one after it. Between them, the ranks check all.
func (f *Forest) needSameRanks(next *Forest) error {
	if next.isNil() {
		return errNoForest
	}
	a, b := f.comm, next.comm
	if after := (a.Rank() + 1) % a.Size(); a.Size() != b.Size() || a.Rank() != b.Rank() || a.Translate(after, b) != after {
		return fmt.Errorf("the next forest, %s, does not have the same ranks in the same order", b.Name())
	}
	return nil
}

// Invert returns a forest in which f's roots are leaves and its leaves are roots. No root may have
// two leaves. A rank then owns one root for each slot up to its highest leaf in f.
func (f *Forest) Invert(ctx context.Context) (*Forest, error) {
	call := &comm.Call{Kind: "invert"}
	if f.isNil() {
		return nil, fmt.Errorf("%s: %w", call.Kind, errNoForest)
	}
	slots := make([]Root, f.sides[asLeaf].hi)
	for index := range slots {
		slots[index] = Root{f.comm.Rank(), index}
	}
	perRoot, err := gather(ctx, f, call.Kind, slots)
	if err != nil {
		return nil, err
	}
	var leaves []Leaf
	for root, its := range perRoot {
		if len(its) == 1 {
			leaves = append(leaves, Leaf{root, its[0]})
		} else if len(its) > 1 {
			call.Problem = fmt.Errorf("root %d has leaf %d of rank %d and leaf %d of rank %d, but may have only one",
				root, its[0].Index, its[0].Rank, its[1].Index, its[1].Rank)
			break
		}
	}
	return build(ctx, f.comm, call, len(slots), leaves)
}

// greet checks that the neighbours make the same kind of call.
func (f *Forest) greet(ctx context.Context, kind string) error {
	if f.isNil() {
		return fmt.Errorf("%s: %w", kind, errNoForest)
	}
	return f.comm.Collect(ctx, &comm.Call{Kind: kind, Planned: true}, nil, nil, f.proc.greet)
}
