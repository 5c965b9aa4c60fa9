package main

import (
	"context"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

// A refresher brings the ghosts' statuses up to date from their owners. All ranks call it together.
type refresher interface {
	refresh(ctx context.Context) error
}

// A method sets up a refresher for state, which has the owned vertices and then the ghosts.
type method func(ctx context.Context, world *topology.Comm, b *block.Block, state []status) (refresher, error)

var methods = map[string]method{"forest": newByForest, "window": newByWindow}

// byForest plans the traffic once, and moves every ghost in every round.
type byForest struct {
	forest        *starforest.Forest
	owned, ghosts []status
}

func newByForest(ctx context.Context, world *topology.Comm, b *block.Block, state []status) (refresher, error) {
	forest, err := b.Forest(ctx, world)
	return byForest{forest, state[:b.Owned], state[b.Owned:]}, err
}

func (m byForest) refresh(ctx context.Context) error {
	return starforest.Broadcast(ctx, m.forest, m.owned, m.ghosts, collectives.Replace)
}

// byWindow plans nothing, and gets only the ghosts that are still undecided.
type byWindow struct {
	window *window.Window[status]
	block  *block.Block
	ghosts []status
}

func newByWindow(ctx context.Context, world *topology.Comm, b *block.Block, state []status) (refresher, error) {
	w, err := window.New(ctx, world, state[:b.Owned])
	return byWindow{w, b, state[b.Owned:]}, err
}

func (m byWindow) refresh(ctx context.Context) error {
	vertices := m.block.Ghosts
	for i := 0; i < len(vertices); i++ {
		if m.ghosts[i] != undecided {
			continue
		}
		// One Get serves a run of ghosts that lie side by side at their owner too.
		rank, index := m.block.Owner(vertices[i])
		from, end := i, min(len(vertices), i+m.window.Len(rank)-index)
		for i+1 < end && vertices[i+1] == vertices[i]+1 && m.ghosts[i+1] == undecided {
			i++
		}
		m.window.Get(m.ghosts[from:i+1], rank, index)
	}
	return m.window.Fence(ctx)
}
