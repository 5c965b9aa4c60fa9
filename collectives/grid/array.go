package grid

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// An Array is one rank's tile of a global array of plain data: numbers, bools, and arrays and structs
// of them. A tile may be thinner than the halo, or empty: then Owned is empty along some dimension,
// and the rank has no Data and no halo.
type Array[T any] struct {
	data    []T
	held    view // the tile and its halo, in data
	tile    box
	layout  *layout
	halo    *plan
	carrier *carrier[T]
}

// New returns a zeroed array of the global shape. It is a collective call on c, and revokes c if the
// arguments are bad or differ between ranks.
func New[T any](ctx context.Context, c *topology.Comm, shape []int, opts ...Option) (*Array[T], error) {
	const kind = "newgrid"
	parent, cell := (*comm.Comm)(c), codec.Of[T]()
	call := comm.Call{Kind: kind, Type: cell, Length: comm.AnyLength, Problem: checkCell[T]()}
	var l layout
	if call.Problem == nil {
		l, call.Problem = newLayout(shape, max(c.Size(), 1), cell.Size, opts)
		call.Terms = l.String()
	}
	own, err := parent.Private(ctx, &call, "grid")
	if err != nil {
		return nil, err
	}
	// Nodes may differ in the messages that they allow.
	bytes, err := collectives.AllReduce(ctx, (*topology.Comm)(own), min(own.MaxMessage(), messageBytes), collectives.Min[int64])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind, err)
	}

	a := &Array[T]{tile: l.tile(own.Rank()), layout: &l, carrier: &carrier[T]{comm: own, limit: max(int(bytes)/cell.Size, 1)}}
	if a.held = rowMajor(a.tile); a.tile.cells() > 0 {
		a.held = rowMajor(a.tile.grown(l.halo))
	}
	a.halo = &plan{dst: a.held, src: a.held, limit: a.carrier.limit, tag: tagHalo}
	l.planHalo(a.halo, own.Rank())
	a.carrier.reserve(a.halo)
	return a.Like(), nil
}

func checkCell[T any]() error {
	if cell := codec.Of[T](); cell.Form != codec.Plain {
		return fmt.Errorf("%s is not plain data: a cell may hold numbers, bools, and arrays and structs of them", cell.Name)
	}
	return nil
}

// Like returns a zeroed array with the same layout, without communication. The two share a
// communicator, so their calls must not overlap.
func (a *Array[T]) Like() *Array[T] {
	like := *a
	if cells := a.held.cells(); cells > 0 {
		like.data = make([]T, cells)
	}
	return &like
}

// Shape returns the global shape.
func (a *Array[T]) Shape() []int { return slices.Clone(a.layout.shape) }

// Owned returns this rank's global indices along dim: from lo up to, and without, hi.
func (a *Array[T]) Owned(dim int) (lo, hi int) {
	return a.tile.first[dim], a.tile.first[dim] + a.tile.sides[dim]
}

// Data returns the tile with its halo, in row-major order. The slice is the array's own.
func (a *Array[T]) Data() []T { return a.data }

// Stride returns the distance in Data between neighbours along dim.
func (a *Array[T]) Stride(dim int) int { return a.held.strides[dim] }

// Index returns where in Data a global coordinate lies. Halo cells are not wrapped: the one before 0 is
// -1. It panics, naming the coordinate and the tile, if that is outside both tile and halo. It allocates
// nothing.
func (a *Array[T]) Index(at ...int) int {
	first, sides := a.held.first, a.held.sides
	if len(at) != len(sides) {
		panic(a.outside(at))
	}
	index := 0
	for dim, side := range sides {
		i := at[dim] - first[dim]
		if uint(i) >= uint(side) {
			panic(a.outside(at))
		}
		index = index*side + i
	}
	return index
}

func (a *Array[T]) outside(at []int) string {
	var ranges []string
	for dim := range a.tile.sides {
		lo, hi := a.Owned(dim)
		ranges = append(ranges, fmt.Sprintf("%d:%d", lo, hi))
	}
	halo := fmt.Sprintf("and its halo of %d", a.layout.halo)
	if len(a.data) == 0 {
		halo = "which is empty"
	}
	// The clone keeps the caller's coordinates on its stack.
	return fmt.Sprintf("grid: %v is outside rank %d's tile, %v, %s", slices.Clone(at), a.carrier.comm.Rank(), ranges, halo)
}

var errNoArray = errors.New("nil array: make one with New")

func (a *Array[T]) isNil() bool { return a == nil || a.carrier == nil }

// begin starts a collective call. Unless it fails, the caller must finish it on the carrier.
func (a *Array[T]) begin(kind string) error {
	if a.isNil() {
		return fmt.Errorf("%s: %w", kind, errNoArray)
	}
	return a.carrier.begin(kind)
}
