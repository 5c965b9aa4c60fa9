package collectives

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// NeighborAllGather sends v to each of g.Destinations(), and returns a value for each of
// g.Sources(): the zero value for [topology.NoRank].
func NeighborAllGather[T any](ctx context.Context, g *topology.Graph, v T) ([]T, error) {
	k := newCall[T](commOf(g), "neighborallgather", comm.OneValue)
	data, err := codec.EncodeWithin(k.Type, &v, k.c.MaxMessage())
	k.object(err)
	var out []comm.Item
	for edge, to := range g.Destinations() {
		if to != topology.NoRank {
			out = append(out, comm.Item{To: to, Mark: edge, Data: data})
		}
	}
	return alongEdges[T](ctx, &k, g, out)
}

// NeighborAllToAll is [NeighborAllGather] with a value of its own for each of g.Destinations().
func NeighborAllToAll[T any](ctx context.Context, g *topology.Graph, each []T) ([]T, error) {
	k := newCall[T](commOf(g), "neighboralltoall", comm.OneValue)
	destinations := g.Destinations()
	if len(each) != len(destinations) {
		k.object(fmt.Errorf("%s for %s: pass one for each", fault.Count(len(each), "value"), fault.Count(len(destinations), "destination")))
		return nil, k.refuse(ctx)
	}
	out := make([]comm.Item, 0, len(each))
	for edge, to := range destinations {
		if to != topology.NoRank {
			data, err := codec.EncodeWithin(k.Type, &each[edge], k.c.MaxMessage())
			k.object(err)
			out = append(out, comm.Item{To: to, Mark: edge, Data: data})
		}
	}
	return alongEdges[T](ctx, &k, g, out)
}

func commOf(g *topology.Graph) *topology.Comm {
	if g == nil {
		return nil
	}
	return g.Comm
}

// alongEdges delivers items, each marked with its place among the sender's destinations.
func alongEdges[T any](ctx context.Context, k *call, g *topology.Graph, out []comm.Item) ([]T, error) {
	t, sources := k.Type, g.Sources()
	_, isGrid := k.c.Value(comm.Grid{})
	got, edge := make([]T, len(sources)), -1
	return all(got, k.c.Route(ctx, &k.Call, out, func(item comm.Item) error {
		// Items come in the order of a NewGraph's sources. On a grid, up arrives from below.
		if edge++; isGrid {
			edge = item.Mark ^ 1
		}
		if edge < 0 || edge >= len(sources) || sources[edge] != item.From {
			return comm.ErrGarbled
		}
		return codec.Decode(t, item.Data, &got[edge])
	}))
}
