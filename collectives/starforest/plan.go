package starforest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// New makes a forest in which this rank owns that many roots and holds these leaves, in any order.
// A root may have any number of leaves, and no Index may be listed twice. Indices are below 2³¹-1.
//
// It is a collective call on c. If any rank names a rank or a root that does not exist, it fails on
// all of them and revokes c.
func New(ctx context.Context, c *topology.Comm, roots int, leaves []Leaf) (*Forest, error) {
	return build(ctx, (*comm.Comm)(c), &comm.Call{Kind: "newforest"}, roots, leaves)
}

// build makes a forest in two rounds. The first tells owners of their leaves, and the second tells
// all ranks whether those roots exist.
func build(ctx context.Context, c *comm.Comm, call *comm.Call, roots int, leaves []Leaf) (*Forest, error) {
	f := &Forest{roots: roots}
	var requests []comm.Item
	if call.Problem = cmp.Or(call.Problem, checkRoots(roots)); call.Problem == nil {
		requests, call.Problem = f.planLeaves(c, leaves)
	}
	var missing error
	err := c.Route(ctx, call, requests, func(request comm.Item) error {
		highest, err := f.planRoots(request)
		if highest >= roots && missing == nil {
			missing = fmt.Errorf("it owns %s, but leaf %d of rank %d names root %d", fault.Count(roots, "root"), request.Mark, request.From, highest)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	call.Problem = missing
	if err := c.Collect(ctx, call, nil, f, setUp); err != nil {
		return nil, err
	}
	return f, nil
}

func checkRoots(roots int) error {
	if roots < 0 || roots > maxIndex+1 {
		return fmt.Errorf("it cannot own %d roots: pass a number from 0 to %d", roots, maxIndex+1)
	}
	return nil
}

func byIndex(a, b Leaf) int { return cmp.Compare(a.Index, b.Index) }

// A bundle lists a rank's links to one owner.
type bundle struct{ leaves, roots []int32 }

// planLeaves makes the leaf side, and returns a request to each owner.
func (f *Forest) planLeaves(c *comm.Comm, leaves []Leaf) ([]comm.Item, error) {
	bundles, err := bundleByOwner(c, leaves)
	if err != nil {
		return nil, err
	}
	requests := make([]comm.Item, 0, len(bundles))
	for _, owner := range slices.Sorted(maps.Keys(bundles)) {
		b := bundles[owner]
		layers := b.layer()
		f.sides[asLeaf].add(end{rank: owner, links: len(b.leaves), pieces: appendPieces(nil, b.leaves), roots: b.roots})

		data := wire.AppendInts(make([]byte, 0, 3*len(b.roots)), layers)
		for _, root := range b.roots {
			data = wire.AppendInt(data, int(root))
		}
		// If the owner lacks any root it lacks the highest, and can then name its leaf.
		highest := slices.Index(b.roots, slices.Max(b.roots))
		requests = append(requests, comm.Item{To: owner, Mark: int(b.leaves[highest]), Data: data})
	}
	return requests, nil
}

// bundleByOwner checks the leaves, and lists those of each owner in order of index.
func bundleByOwner(c *comm.Comm, leaves []Leaf) (map[int]*bundle, error) {
	if !slices.IsSortedFunc(leaves, byIndex) {
		leaves = slices.Clone(leaves)
		slices.SortFunc(leaves, byIndex)
	}
	var (
		bundles = map[int]*bundle{}
		b       *bundle
	)
	for i, leaf := range leaves {
		switch {
		case leaf.Index < 0 || leaf.Index > maxIndex:
			return nil, fmt.Errorf("leaf %d is out of range: indices are 0 to %d", leaf.Index, maxIndex)
		case leaf.Root.Index < 0 || leaf.Root.Index > maxIndex:
			return nil, fmt.Errorf("leaf %d names root %d of rank %d: indices are 0 to %d", leaf.Index, leaf.Root.Index, leaf.Root.Rank, maxIndex)
		case i > 0 && leaf.Index == leaves[i-1].Index:
			return nil, fmt.Errorf("leaf %d is listed twice: a leaf has one root", leaf.Index)
		}
		if owner := leaf.Root.Rank; i == 0 || owner != leaves[i-1].Root.Rank {
			if b = bundles[owner]; b == nil {
				if err := c.CheckRank("rank", owner); err != nil {
					return nil, fmt.Errorf("leaf %d: %w", leaf.Index, err)
				}
				b = new(bundle)
				bundles[owner] = b
			}
		}
		b.leaves, b.roots = append(b.leaves, int32(leaf.Index)), append(b.roots, int32(leaf.Root.Index))
	}
	return bundles, nil
}

// layer puts the first leaf of every root before the second of any, and so on, and returns the size
// of each such layer. No root is in a layer twice, so an Op can take a layer at a time.
func (b *bundle) layer() []int {
	ascending := true
	for k := 1; k < len(b.roots) && ascending; k++ {
		ascending = b.roots[k-1] < b.roots[k]
	}
	if ascending {
		return []int{len(b.roots)}
	}

	// A key has a link's position in its low half, and what to sort by in its high half.
	keys := make([]int64, len(b.roots))
	for k, root := range b.roots {
		keys[k] = int64(root)<<32 | int64(k)
	}
	slices.Sort(keys)
	var sizes []int
	layer, previous := 0, int64(-1)
	for k, key := range keys {
		if layer++; key>>32 != previous {
			layer, previous = 0, key>>32
		}
		if layer == len(sizes) {
			sizes = append(sizes, 0)
		}
		sizes[layer]++
		keys[k] = int64(layer)<<32 | int64(uint32(key))
	}
	if len(sizes) > 1 {
		slices.Sort(keys)
		leaves, roots := make([]int32, len(keys)), make([]int32, len(keys))
		for k, key := range keys {
			leaves[k], roots[k] = b.leaves[uint32(key)], b.roots[uint32(key)]
		}
		b.leaves, b.roots = leaves, roots
	}
	return sizes
}

// planRoots adds the links of a request to the root side, and returns its highest root.
func (f *Forest) planRoots(request comm.Item) (highest int, err error) {
	in, e := wire.Read(request.Data), end{rank: request.From}
	layers := in.Ints(len(request.Data))
	for _, size := range layers {
		if e.links += size; e.links > in.Len() {
			return -1, comm.ErrGarbled
		}
	}
	roots := make([]int32, e.links)
	for k := range roots {
		root := in.Below(maxIndex + 1)
		roots[k], highest = int32(root), max(highest, root)
	}
	if in.Err() != nil || e.links == 0 {
		return -1, comm.ErrGarbled
	}
	for _, size := range layers {
		e.pieces, roots = appendPieces(e.pieces, roots[:size]), roots[size:]
	}
	f.sides[asRoot].add(e)
	return highest, nil
}
