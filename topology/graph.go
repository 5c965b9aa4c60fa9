package topology

import (
	"context"
	"slices"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// A Graph is a communicator in which each rank has a list of ranks that it sends to, and one of
// those that it receives from. The Neighbor collectives move values along these edges.
type Graph struct {
	*Comm
	sources, destinations []int
}

// NewGraph makes a communicator with the ranks of c, and an edge from this rank to each of
// destinations. No rank need know who lists it. A destination may be the rank itself, be listed
// more than once, or be [NoRank]. It is collective.
func NewGraph(ctx context.Context, c *Comm, destinations []int) (*Graph, error) {
	call := &comm.Call{Kind: "newgraph"}
	var edges []comm.Item
	for _, to := range destinations {
		if to != NoRank && call.Problem == nil {
			call.Problem = c.insides().CheckRank("destination", to)
			edges = append(edges, comm.Item{To: to})
		}
	}
	g := &Graph{destinations: slices.Clone(destinations)}
	err := c.insides().Route(ctx, call, edges, func(edge comm.Item) error {
		g.sources = append(g.sources, edge.From)
		return nil
	})
	if err == nil {
		g.Comm, err = public(c.insides().Split(ctx, call, 0, 0))
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

// Sources returns the rank at the start of each edge that ends here. After [NewGraph] they are in
// ascending order, and edges from one rank are in the order in which it listed them.
func (g *Graph) Sources() []int {
	if g == nil {
		return nil
	}
	return slices.Clone(g.sources)
}

// Destinations returns the rank at the end of each edge that starts here.
func (g *Graph) Destinations() []int {
	if g == nil {
		return nil
	}
	return slices.Clone(g.destinations)
}
