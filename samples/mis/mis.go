package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

// A status is what is known of a vertex. A rank keeps one for each vertex and ghost of its block.
type status = byte

const (
	undecided status = iota
	selected
	deleted
)

// solve decides every vertex, and returns how many rounds that took. In a round each rank visits
// its undecided vertices in ascending order, and then the ghosts are refreshed.
func solve(ctx context.Context, world *topology.Comm, b *block.Block, state []status, ghosts refresher) (int, error) {
	clear(state) // all are undecided; a fresh page that was read first would cost two faults
	for round := 1; ; round++ {
		visit(b, state)
		waiting := bytes.Count(state[:b.Owned], []status{undecided})
		if err := ghosts.refresh(ctx); err != nil {
			return 0, err
		}
		left, err := collectives.AllReduce(ctx, world, waiting, collectives.Sum)
		if err != nil || left == 0 {
			return round, err
		}
	}
}

// visit applies the rule to each undecided vertex.
func visit(b *block.Block, state []status) {
	mine, higher := state[:b.Owned], b.Higher
vertices:
	for v := range mine {
		if mine[v] != undecided {
			continue
		}
		owned, ghosts := b.Split(v)
		wait := false
		for _, u := range ghosts {
			switch state[u] {
			case selected:
				// 1. If a neighbour is selected, the vertex is deleted. One on this rank saw to that in 3.
				mine[v] = deleted
				continue vertices
			case undecided:
				// 2. Else, if a neighbour on a higher rank is undecided, the vertex waits.
				wait = wait || u >= higher
			}
		}
		if !wait {
			// 3. Else it is selected, and its neighbours on this rank are deleted at once.
			mine[v] = selected
			for _, u := range owned {
				mine[u] = deleted
			}
		}
	}
}

// verify checks that the owned vertices are part of a maximal independent set: each is selected
// or has a selected neighbour, and never both. It fetches the ghosts afresh, to trust nothing.
func verify(ctx context.Context, b *block.Block, state []status, ghosts refresher) error {
	clear(state[b.Owned:])
	if err := ghosts.refresh(ctx); err != nil {
		return err
	}
	for v, s := range state[:b.Owned] {
		covered := slices.ContainsFunc(b.Neighbors(v), func(u int32) bool { return state[u] == selected })
		if s == selected && covered {
			return fmt.Errorf("the set is not independent: it has vertex %d and a neighbour", b.First+v)
		}
		if s != selected && !covered {
			return fmt.Errorf("the set is not maximal: vertex %d could join it", b.First+v)
		}
	}
	return nil
}
