package starforest

import (
	"context"
	"fmt"
	"sort"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// FromGlobal is [New] for roots that have global numbers: rank 0's count from 0, and each further
// rank's follow on. It ties leaf i to the root numbered ghosts[i].
func FromGlobal(ctx context.Context, c *topology.Comm, roots int, ghosts []int) (*Forest, error) {
	insides, own := (*comm.Comm)(c), &numbering{roots: roots}
	call := &comm.Call{Kind: "fromglobal", Problem: checkRoots(roots)}
	if err := insides.Collect(ctx, call, nil, own, number); err != nil {
		return nil, err
	}
	var leaves []Leaf
	leaves, call.Problem = own.locate(ghosts)
	return build(ctx, insides, call, roots, leaves)
}

// A numbering is one rank's part in counting all roots.
type numbering struct {
	roots  int
	starts []int // the number of each rank's first root, and then the total; a process shares one
}

func number(r *comm.Round) error {
	var counts []byte
	for pos := range r.Ranks() {
		counts = wire.AppendInt(counts, r.Value(pos).(*numbering).roots)
	}
	items, err := r.Open([]comm.Item{{From: r.Ranks()[0], To: comm.Everyone, Data: counts}}, nil)
	if err != nil {
		return err
	}
	starts := make([]int, r.Size()+1)
	for _, item := range items {
		in := wire.Read(item.Data)
		for _, rank := range r.RanksAt(r.ProcOf(item.From)) {
			starts[rank+1] = in.Int()
		}
		if in.Err() != nil {
			return comm.ErrGarbled
		}
	}
	for rank := range r.Size() {
		starts[rank+1] += starts[rank]
	}
	for pos := range r.Ranks() {
		r.Value(pos).(*numbering).starts = starts
	}
	return nil
}

func (n *numbering) locate(ghosts []int) ([]Leaf, error) {
	starts, total := n.starts, n.starts[len(n.starts)-1]
	leaves, owner := make([]Leaf, len(ghosts)), 0
	for i, ghost := range ghosts {
		if ghost < 0 || ghost >= total {
			return nil, fmt.Errorf("ghosts[%d] is %d, but the ranks own %s in all, numbered from 0", i, ghost, fault.Count(total, "root"))
		}
		if ghost < starts[owner] || ghost >= starts[owner+1] {
			owner = sort.SearchInts(starts, ghost+1) - 1
		}
		leaves[i] = Leaf{i, Root{owner, ghost - starts[owner]}}
	}
	return leaves, nil
}
