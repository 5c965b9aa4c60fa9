package starforest

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// Broadcast pulls: it folds each root's value into its leaves, which are op's acc. With
// [collectives.Replace], that refreshes ghosts.
//
// Here and in the other exchanges, roots has a slot for each root that the rank owns, and leaves
// reaches its highest leaf. Either may be longer.
func Broadcast[T any](ctx context.Context, f *Forest, roots, leaves []T, op collectives.Op[T]) error {
	return broadcast(ctx, f, "broadcast", roots, leaves, op)
}

func broadcast[T any](ctx context.Context, f *Forest, kind string, roots, leaves []T, op collectives.Op[T]) error {
	t, err := begin[T](f, kind)
	if err != nil {
		return err
	}
	defer t.finish()
	t.object(f.needRoots("roots", len(roots)))
	t.object(f.needLeaves("leaves", len(leaves)))
	t.into(leaves, op)
	return t.run(ctx, asRoot, roots, false)
}

// Reduce pushes: it folds each leaf's value into its root, which is op's acc. A root takes its
// leaves one after another, in order of rank and then of index, so op need not be associative.
func Reduce[T any](ctx context.Context, f *Forest, leaves, roots []T, op collectives.Op[T]) error {
	t, err := begin[T](f, "reduce")
	if err != nil {
		return err
	}
	defer t.finish()
	t.object(f.needRoots("roots", len(roots)))
	t.object(f.needLeaves("leaves", len(leaves)))
	t.into(roots, op)
	return t.run(ctx, asLeaf, leaves, false)
}

// FetchAndOp is [Reduce], and leaves in fetched, at each leaf's index, what the root held just
// before it took that leaf's value. fetched may be leaves, but may not use the slot of a root that
// has leaves. It costs two exchanges.
func FetchAndOp[T any](ctx context.Context, f *Forest, leaves, roots, fetched []T, op collectives.Op[T]) error {
	t, err := begin[T](f, "fetchandop")
	if err != nil {
		return err
	}
	defer t.finish()
	t.object(f.needRoots("roots", len(roots)))
	t.object(f.needLeaves("leaves", len(leaves)))
	t.object(f.needLeaves("fetched", len(fetched)))
	if t.into(roots, op); t.call.Problem == nil {
		t.object(needApart(f, roots, fetched))
	}
	t.fetching, t.perLink = true, t.perLink[:0]
	if err := t.run(ctx, asLeaf, leaves, false); err != nil {
		return err
	}
	t.fetching = false
	t.into(fetched, t.replace)
	return t.run(ctx, asRoot, t.perLink, true)
}

// Gather returns, for each of this rank's roots, the values of its leaves, in order of rank and then
// of index.
func Gather[T any](ctx context.Context, f *Forest, leaves []T) ([][]T, error) {
	return gather(ctx, f, "gather", leaves)
}

func gather[T any](ctx context.Context, f *Forest, kind string, leaves []T) ([][]T, error) {
	t, err := begin[T](f, kind)
	if err != nil {
		return nil, err
	}
	defer t.finish()
	t.object(f.needLeaves("leaves", len(leaves)))
	t.gathered = make([][]T, f.roots)
	room := make([]T, f.sides[asRoot].links)
	for root, degree := range f.sharedDegrees() {
		t.gathered[root], room = room[:0:degree], room[degree:]
	}
	if err := t.run(ctx, asLeaf, leaves, false); err != nil {
		return nil, err
	}
	return t.gathered, nil
}

// Scatter is the inverse of [Gather]: perRoot has, for each of this rank's roots, one value for each
// of its leaves.
func Scatter[T any](ctx context.Context, f *Forest, perRoot [][]T, leaves []T) error {
	t, err := begin[T](f, "scatter")
	if err != nil {
		return err
	}
	defer t.finish()
	t.object(f.needLeaves("leaves", len(leaves)))
	if t.object(f.needRoots("perRoot", len(perRoot))); t.call.Problem == nil {
		t.object(t.lineUp(perRoot))
	}
	t.into(leaves, t.replace)
	return t.run(ctx, asRoot, t.perLink, true)
}

// lineUp fills perLink with the values of each root.
func (t *transfer[T]) lineUp(perRoot [][]T) error {
	f := t.forest
	for root, degree := range f.sharedDegrees() {
		if len(perRoot[root]) != degree {
			return fmt.Errorf("perRoot[%d] has %s, but that root's degree is %d: pass one for each leaf", root, fault.Count(len(perRoot[root]), "value"), degree)
		}
	}
	if t.taken == nil {
		t.taken = make([]int, f.sides[asRoot].hi)
	}
	clear(t.taken)
	t.perLink = t.perLink[:0]
	for root := range f.sides[asRoot].indices {
		t.perLink = append(t.perLink, perRoot[root][t.taken[root]])
		t.taken[root]++
	}
	return nil
}

var errNoOp = errors.New("the Op is nil")

func (t *transfer[T]) into(dst []T, op collectives.Op[T]) {
	if t.dst, t.op = dst, op; op == nil {
		t.object(errNoOp)
	}
}

func (f *Forest) needRoots(name string, length int) error {
	if length < f.roots {
		return fmt.Errorf("%s has length %d, but the rank's roots go up to index %d", name, length, f.roots-1)
	}
	return nil
}

func (f *Forest) needLeaves(name string, length int) error {
	if need := f.sides[asLeaf].hi; length < need {
		return fmt.Errorf("%s has length %d, but the rank's leaves go up to index %d", name, length, need-1)
	}
	return nil
}

// needApart refuses a slot that would get two results.
func needApart[T any](f *Forest, roots, fetched []T) error {
	size := int(unsafe.Sizeof(roots[0]))
	if size == 0 || !codec.Overlap(within(roots, &f.sides[asRoot]), within(fetched, &f.sides[asLeaf])) {
		return nil
	}
	shift, degrees := int(address(&fetched[0])-address(&roots[0]))/size, f.sharedDegrees()
	for leaf := range f.sides[asLeaf].indices {
		if root := leaf + shift; root >= 0 && root < f.roots && degrees[root] > 0 {
			return fmt.Errorf("fetched[%d] and roots[%d] overlap, and both would get a result: pass separate slices", leaf, root)
		}
	}
	return nil
}
