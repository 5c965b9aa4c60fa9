package starforest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/conformance"
	"github.com/troupe/troupe/topology"
)

type petscCase struct {
	conformance.Header
	petscData
	Op            string
	Graph, Graph2 petscGraph
	Selected      [][]int
	Want          struct {
		petscData
		Degree   [][]int
		Gathered [][][]int
		Leaves   [][][3]int
	}
}

type petscData struct {
	RootData [][]int `json:"root_data"`
	LeafData [][]int `json:"leaf_data"`
}

type petscGraph struct {
	NRoots []int
	Leaves [][][3]int
}

func leavesOf(triples [][3]int) []starforest.Leaf {
	var leaves []starforest.Leaf
	for _, t := range triples {
		leaves = append(leaves, link(t[0], t[1], t[2]))
	}
	return leaves
}

func (g petscGraph) forest(ctx context.Context, c *topology.Comm) (*starforest.Forest, error) {
	return starforest.New(ctx, c, g.NRoots[c.Rank()], leavesOf(g.Leaves[c.Rank()]))
}

var petscOps = map[string]collectives.Op[int]{
	"sum": collectives.Sum[int], "max": collectives.Max[int], "min": collectives.Min[int], "replace": collectives.Replace[int],
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.BySize(t, conformance.Load[petscCase](t, "starforest.jsonl"), func(t *testing.T, size int, cases []petscCase) {
		troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
			for _, c := range cases {
				if err := c.run(ctx, world); err != nil {
					return fmt.Errorf("%s (%s): %w", c.ID, c.Kind, err)
				}
			}
			return nil
		})
	})
}

func (c *petscCase) run(ctx context.Context, world *topology.Comm) error {
	rank := world.Rank()
	var roots, leaves []int
	if c.RootData != nil {
		roots = slices.Clone(c.RootData[rank])
	}
	if c.LeafData != nil {
		leaves = slices.Clone(c.LeafData[rank])
	}
	f, err := c.Graph.forest(ctx, world)
	if err != nil {
		return err
	}
	switch c.Kind {
	case "bcast":
		err = starforest.Broadcast(ctx, f, roots, leaves, petscOps[c.Op])
		return same(err, "leaves", leaves, c.Want.LeafData[rank])
	case "reduce":
		err = starforest.Reduce(ctx, f, leaves, roots, petscOps[c.Op])
		return same(err, "roots", roots, c.Want.RootData[rank])
	case "fetch_and_op":
		err = starforest.FetchAndOp(ctx, f, leaves, roots, make([]int, len(leaves)), petscOps[c.Op])
		return same(err, "roots", roots, c.Want.RootData[rank])
	case "degree":
		return same(nil, "degrees", f.Degrees(), c.Want.Degree[rank])
	case "gather":
		gathered, err := starforest.Gather(ctx, f, leaves)
		for _, values := range gathered {
			slices.Sort(values)
		}
		return same(err, "gathered", gathered, c.Want.Gathered[rank])
	}

	if f, err = c.derive(ctx, world, f); err != nil {
		return err
	}
	err = starforest.Broadcast(ctx, f, roots, leaves, collectives.Replace)
	err = same(err, "links", f.Leaves(), leavesOf(c.Want.Leaves[rank]))
	return same(err, "leaves", leaves, c.Want.LeafData[rank])
}

func (c *petscCase) derive(ctx context.Context, world *topology.Comm, f *starforest.Forest) (*starforest.Forest, error) {
	switch c.Kind {
	case "compose":
		next, err := c.Graph2.forest(ctx, world)
		if err != nil {
			return nil, err
		}
		return f.Compose(ctx, next)
	case "embed_roots":
		return f.SelectRoots(ctx, c.Selected[world.Rank()])
	case "inverse":
		return f.Invert(ctx)
	default:
		return nil, fmt.Errorf("unknown kind %q", c.Kind)
	}
}
