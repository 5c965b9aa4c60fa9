// Package block spreads a graph over the ranks of a communicator, in blocks of consecutive
// vertices: rank r of P owns those from ⌊rV/P⌋ up to, not including, ⌊(r+1)V/P⌋.
package block

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/samples/internal/graph"
	"github.com/troupe/troupe/topology"
)

// A Block is one rank's part of a graph: the vertices that it owns, and its ghosts, which are
// their neighbours on other ranks.
//
// Both have local numbers, so that one slice can hold a value for each: the owned vertices come
// first, then the ghosts, and each kind is in the graph's order.
type Block struct {
	Vertices int     // in the whole graph
	First    int     // the graph's number for local vertex 0
	Owned    int     // how many vertices this rank owns
	Ghosts   []int32 // the graph's number for each ghost
	Higher   int32   // local numbers from here on are ghosts that higher ranks own

	ranks int
	// Vertex v has two rows in adjacent: its owned neighbours from start[2v], and its ghosts
	// from start[2v+1]. A loop over one kind then has no branch to mispredict.
	start    []int32
	adjacent []int32
}

// Len is the number of owned vertices and ghosts together.
func (b *Block) Len() int { return b.Owned + len(b.Ghosts) }

// Neighbors returns the local numbers of an owned vertex's neighbours.
func (b *Block) Neighbors(v int) []int32 { return b.adjacent[b.start[2*v]:b.start[2*v+2]] }

// Split returns Neighbors in two parts: those on this rank, and the ghosts.
func (b *Block) Split(v int) (owned, ghosts []int32) {
	row := b.start[2*v : 2*v+3]
	return b.adjacent[row[0]:row[1]], b.adjacent[row[1]:row[2]]
}

// EdgeEnds is the sum of the owned vertices' degrees. Over all ranks it is twice the edges.
func (b *Block) EdgeEnds() int { return len(b.adjacent) }

// Owner returns the rank that owns a vertex of the graph, and its local number there.
func (b *Block) Owner(vertex int32) (rank, index int) {
	rank = int(((int64(vertex)+1)*int64(b.ranks) - 1) / int64(b.Vertices))
	return rank, int(vertex) - first(b.Vertices, rank, b.ranks)
}

// Forest ties each ghost to its owner: root v is owned vertex v, and leaf i is Ghosts[i].
// It is collective.
func (b *Block) Forest(ctx context.Context, c *topology.Comm) (*starforest.Forest, error) {
	ghosts := make([]int, len(b.Ghosts))
	for i, vertex := range b.Ghosts {
		ghosts[i] = int(vertex)
	}
	return starforest.FromGlobal(ctx, c, b.Owned, ghosts)
}

func first(vertices, rank, ranks int) int { return int(int64(vertices) * int64(rank) / int64(ranks)) }

// Scatter gives each rank its block of g, which only rank 0 passes. It is collective.
func Scatter(ctx context.Context, c *topology.Comm, g *graph.Graph) (*Block, error) {
	var (
		vertices          int
		starts, adjacents [][]int32
	)
	if c.Rank() == 0 {
		vertices = g.Vertices()
		for rank := range c.Size() {
			from, to := first(vertices, rank, c.Size()), first(vertices, rank+1, c.Size())
			starts = append(starts, g.Start[from:to+1])
			adjacents = append(adjacents, g.Adjacent[g.Start[from]:g.Start[to]])
		}
	}
	vertices, err := collectives.Broadcast(ctx, c, 0, vertices)
	if err != nil {
		return nil, err
	}
	start, err := collectives.Scatter(ctx, c, 0, starts)
	if err != nil {
		return nil, err
	}
	adjacent, err := collectives.Scatter(ctx, c, 0, adjacents)
	if err != nil {
		return nil, err
	}

	b := newBlock(vertices, c.Rank(), c.Size())
	b.adjacent = adjacent
	for v := range b.Owned {
		b.start[2*v+2] = start[v+1] - start[0]
	}
	b.renumber()
	return b, nil
}

// MaxGrid is the largest side of a grid whose edge ends an int32 can count.
const MaxGrid = 710

// Grid builds one rank's block of the n×n×n mesh, where vertex x + ny + n²z has a neighbour on
// each of its six sides. No rank ever holds the whole.
func Grid(n, rank, ranks int) (*Block, error) {
	if n < 1 || n > MaxGrid {
		return nil, fmt.Errorf("a grid's side must be 1 to %d, not %d", MaxGrid, n)
	}
	b := newBlock(n*n*n, rank, ranks)
	b.adjacent = make([]int32, 0, 6*b.Owned)
	for i := range b.Owned {
		v := b.First + i
		for _, axis := range [...]struct{ at, stride int }{{v % n, 1}, {v / n % n, n}, {v / n / n, n * n}} {
			if axis.at > 0 {
				b.adjacent = append(b.adjacent, int32(v-axis.stride))
			}
			if axis.at < n-1 {
				b.adjacent = append(b.adjacent, int32(v+axis.stride))
			}
		}
		b.start[2*i+2] = int32(len(b.adjacent))
	}
	b.renumber()
	return b, nil
}

func newBlock(vertices, rank, ranks int) *Block {
	b := &Block{Vertices: vertices, First: first(vertices, rank, ranks), ranks: ranks}
	b.Owned = first(vertices, rank+1, ranks) - b.First
	b.start = make([]int32, 2*b.Owned+1)
	return b
}

// renumber finds the ghosts, turns the graph's numbers into local ones, and splits each row.
func (b *Block) renumber() {
	from, to := int32(b.First), int32(b.First+b.Owned)
	var ghosts []int32
	for _, u := range b.adjacent {
		if u < from || u >= to {
			ghosts = append(ghosts, u)
		}
	}
	slices.Sort(ghosts)
	b.Ghosts = slices.Clone(slices.Compact(ghosts))
	lower, _ := slices.BinarySearch(b.Ghosts, from)
	b.Higher = int32(b.Owned + lower)

	for v := range b.Owned {
		row := b.Neighbors(v)
		owned := 0
		for i, u := range row {
			if u < from || u >= to {
				ghost, _ := slices.BinarySearch(b.Ghosts, u)
				row[i] = int32(b.Owned + ghost)
				continue
			}
			row[i] = row[owned]
			row[owned] = u - from
			owned++
		}
		b.start[2*v+1] = b.start[2*v] + int32(owned)
	}
}
