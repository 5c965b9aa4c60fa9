package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

// A status is what is known of a vertex. A rank keeps one for each vertex and ghost of its block.
type status uint8

const (
	undecided status = iota
	selected
	deleted
)

// solve decides every vertex, and returns how many rounds that took. In a round each rank visits
// its undecided vertices in ascending order, and then the ghosts are refreshed.
func solve(ctx context.Context, world *topology.Comm, b *block.Block, state []status, ghosts refresher) (int, error) {
	waiting := make([]int32, 0, b.Boundary)
	for v, s := range state[:b.Owned] {
		if s == undecided && visit(b, state, v) == undecided {
			waiting = append(waiting, int32(v))
		}
	}
	for round := 1; ; round++ {
		waiting = stillUndecided(waiting, state)
		if err := ghosts.refresh(ctx); err != nil {
			return 0, err
		}
		left, err := collectives.AllReduce(ctx, world, len(waiting), collectives.Sum)
		if err != nil || left == 0 {
			return round, err
		}
		for _, v := range waiting {
			if state[v] == undecided {
				visit(b, state, int(v))
			}
		}
	}
}

// stillUndecided filters vertices in place. It compiles to a loop with no branch to mispredict.
func stillUndecided(vertices []int32, state []status) []int32 {
	kept := 0
	for _, v := range vertices {
		vertices[kept] = v
		step := 0
		if state[v] == undecided {
			step = 1
		}
		kept += step
	}
	return vertices[:kept]
}

// visit applies the rule to an undecided vertex, and returns what became of it.
func visit(b *block.Block, state []status, v int) status {
	owned, ghosts := b.Split(v)
	wait := false
	for _, u := range ghosts {
		// 1. If a neighbour is selected, the vertex is deleted. One on this rank saw to that in 3.
		if state[u] == selected {
			state[v] = deleted
			return deleted
		}
		// 2. Else, if a neighbour on a higher rank is undecided, the vertex waits.
		wait = wait || state[u] == undecided && u >= b.Higher
	}
	if wait {
		return undecided
	}
	// 3. Else it is selected, and its neighbours on this rank are deleted at once.
	state[v] = selected
	for _, u := range owned {
		state[u] = deleted
	}
	return selected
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
