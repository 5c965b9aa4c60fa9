package main

import (
	"context"
	"math"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

const (
	damping   = 0.85  // the chance that a walker follows an edge, rather than jumps anywhere
	tolerance = 1e-11 // of the scores' total change in a step

	// A step shrinks the change by the damping at least, so this many reach the tolerance,
	// unless rounding in a very large graph holds the change above it.
	maxSteps = 200
)

// pageRank returns the scores of the owned vertices, and how many steps they took.
func pageRank(ctx context.Context, world *topology.Comm, b *block.Block) ([]float64, int, error) {
	forest, err := b.Forest(ctx, world)
	if err != nil {
		return nil, 0, err
	}
	defer forest.Free()

	n := float64(b.Vertices)
	scores := make([]float64, b.Owned)
	for v := range scores {
		scores[v] = 1 / n
	}
	inflow := make([]float64, b.Len())
	for step := 1; ; step++ {
		// Each vertex shares its score among its neighbours. One without any shares it among all.
		clear(inflow)
		stranded := 0.0
		for v, score := range scores {
			neighbors := b.Neighbors(v)
			if len(neighbors) == 0 {
				stranded += score
				continue
			}
			share := score / float64(len(neighbors))
			for _, u := range neighbors {
				inflow[u] += share
			}
		}
		// What flowed into a ghost goes on to its owner.
		if err := starforest.Reduce(ctx, forest, inflow[b.Owned:], inflow[:b.Owned], collectives.Sum); err != nil {
			return nil, 0, err
		}
		if stranded, err = collectives.AllReduce(ctx, world, stranded, collectives.Sum); err != nil {
			return nil, 0, err
		}

		change := 0.0
		jumps := (1 - damping + damping*stranded) / n
		for v, old := range scores {
			scores[v] = jumps + damping*inflow[v]
			change += math.Abs(scores[v] - old)
		}
		change, err = collectives.AllReduce(ctx, world, change, collectives.Sum)
		if err != nil || change < tolerance || step == maxSteps {
			return scores, step, err
		}
	}
}
