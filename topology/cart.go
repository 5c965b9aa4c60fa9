package topology

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A Cart is a communicator whose ranks fill a grid in row-major order: the last coordinate
// varies fastest. A nil *Cart, which the ranks beyond the grid get, has no ranks and no dimensions;
// the methods declared here accept it.
type Cart struct {
	*Comm
	dims     []int
	periodic []bool
}

// NewCart lays the first ranks of c out in a grid with the lengths in dims, which [Dims] can choose.
// They keep their numbers, and any others get nil. A dimension wraps around if periodic says so;
// with an empty periodic, none does. It is collective, and all ranks pass the same arguments.
func NewCart(ctx context.Context, c *Comm, dims []int, periodic []bool) (*Cart, error) {
	if len(periodic) == 0 {
		periodic = make([]bool, len(dims))
	}
	size, problem := gridSize(dims, periodic, c.Size())
	call := &comm.Call{Kind: "newcart", Terms: fmt.Sprint("dims ", dims, " periodic ", periodic), Problem: problem}
	color := 0
	if c.Rank() >= size {
		color = NoColor
	}
	return splitGrid(ctx, c, call, color, slices.Clone(dims), slices.Clone(periodic))
}

func gridSize(dims []int, periodic []bool, ranks int) (int, error) {
	if len(periodic) != len(dims) {
		return 0, fmt.Errorf("periodic has %s for %s: pass one for each, or nil", fault.Count(len(periodic), "value"), fault.Count(len(dims), "dimension"))
	}
	size := 1
	for dim, n := range dims {
		if n < 1 {
			return 0, fmt.Errorf("dims[%d] is %d: pass a positive length, or let Dims choose one", dim, n)
		}
		if n > ranks/size {
			return 0, fmt.Errorf("dims %v need more than the communicator's %s", dims, fault.Count(ranks, "rank"))
		}
		size *= n
	}
	return size, nil
}

func splitGrid(ctx context.Context, c *Comm, call *comm.Call, color int, dims []int, periodic []bool) (*Cart, error) {
	grid, err := c.insides().Split(ctx, call, color, 0)
	if grid == nil {
		return nil, err
	}
	grid.SetValue(comm.Grid{}, true)
	return &Cart{(*Comm)(grid), dims, periodic}, nil
}

func (c *Cart) orEmpty() *Cart {
	if c == nil {
		return new(Cart)
	}
	return c
}

// Rank is [Comm.Rank].
func (c *Cart) Rank() int { return c.orEmpty().Comm.Rank() }

// Size is [Comm.Size].
func (c *Cart) Size() int { return c.orEmpty().Comm.Size() }

// Free is [Comm.Free].
func (c *Cart) Free() { c.orEmpty().Comm.Free() }

// Dims returns the length of each dimension.
func (c *Cart) Dims() []int { return slices.Clone(c.orEmpty().dims) }

// Coords returns the coordinates of rank, or nil if the grid has no such rank.
func (c *Cart) Coords(rank int) []int {
	if rank < 0 || rank >= c.Size() {
		return nil
	}
	coords := make([]int, len(c.dims))
	for dim, n := range slices.Backward(c.dims) {
		rank, coords[dim] = rank/n, rank%n
	}
	return coords
}

// RankAt returns the rank at coords, which wrap around in periodic dimensions. It returns [NoRank]
// beyond the edge of any other, and unless there is one coordinate for each dimension.
func (c *Cart) RankAt(coords []int) int {
	if c == nil || len(coords) != len(c.dims) {
		return NoRank
	}
	rank := 0
	for dim, x := range coords {
		n := c.dims[dim]
		if c.periodic[dim] {
			x = (x%n + n) % n
		}
		if x < 0 || x >= n {
			return NoRank
		}
		rank = rank*n + x
	}
	return rank
}

// Shift returns the ranks that this one receives from and sends to when all move their data by
// steps along dim. Where there is no such rank or dimension it returns [NoRank], which [SendRecv],
// [Send] and [Recv] accept.
func (c *Cart) Shift(dim, by int) (from, to int) {
	coords := c.Coords(c.Rank())
	if dim < 0 || dim >= len(coords) {
		return NoRank, NoRank
	}
	if c.periodic[dim] {
		by %= c.dims[dim] // so that nothing overflows; elsewhere an overflow is beyond the edge anyway
	}
	here := coords[dim]
	coords[dim] = here - by
	from = c.RankAt(coords)
	coords[dim] = here + by
	return from, c.RankAt(coords)
}

// Sub cuts the grid into smaller ones, such as rows or planes, that have the dimensions for which
// keep is true, and returns the one with this rank. It is collective, and all ranks pass the same keep.
func (c *Cart) Sub(ctx context.Context, keep []bool) (*Cart, error) {
	c = c.orEmpty()
	call := &comm.Call{Kind: "sub", Terms: fmt.Sprint("keep ", keep)}
	if len(keep) != len(c.dims) {
		call.Problem = fmt.Errorf("keep has %s for %s: pass one for each", fault.Count(len(keep), "value"), fault.Count(len(c.dims), "dimension"))
		return nil, c.insides().Agreed(ctx, call)
	}
	var dims []int
	var periodic []bool
	color := 0
	for dim, x := range c.Coords(c.Rank()) {
		if keep[dim] {
			dims, periodic = append(dims, c.dims[dim]), append(periodic, c.periodic[dim])
		} else {
			color = color*c.dims[dim] + x
		}
	}
	return splitGrid(ctx, c.Comm, call, color, dims, periodic)
}

// Graph links each rank to its lower and then its upper neighbour in each dimension, with [NoRank]
// beyond an edge. What a rank sends to its upper neighbour arrives there from the lower one, also
// where both are the same rank. Graph is local, and the result shares the Cart's communicator.
// That of a nil Cart is nil, and has no sources or destinations.
func (c *Cart) Graph() *Graph {
	if c == nil {
		return nil
	}
	neighbors := make([]int, 0, 2*len(c.dims))
	for dim := range c.dims {
		lower, upper := c.Shift(dim, 1)
		neighbors = append(neighbors, lower, upper)
	}
	return &Graph{c.Comm, neighbors, neighbors}
}
