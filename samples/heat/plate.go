package main

import (
	"context"
	"fmt"
	"math"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// A tile is one rank's rectangle of the plate, inside a halo of its neighbours' nearest cells.
// At the plate's edge the halo stays at 0, which cools it.
type tile struct {
	top, left  int
	rows, cols int
	now, next  []float64 // rows+2 by cols+2
	column     []float64 // room for one, on its way in or out
	cart       *topology.Cart
}

// newTile arranges the ranks in a grid over a plate of size by size cells, and heats it.
func newTile(ctx context.Context, world *topology.Comm, size int) (*tile, error) {
	dims, err := topology.Dims(world.Size(), []int{0, 0})
	if err != nil {
		return nil, err
	}
	if dims[0] > size {
		return nil, fmt.Errorf("%d by %d ranks need a -size of %d or more", dims[0], dims[1], dims[0])
	}
	cart, err := topology.NewCart(ctx, world, dims, []bool{false, false})
	if err != nil {
		return nil, err
	}
	at := cart.Coords(cart.Rank())
	t := &tile{top: at[0] * size / dims[0], left: at[1] * size / dims[1], cart: cart}
	t.rows = (at[0]+1)*size/dims[0] - t.top
	t.cols = (at[1]+1)*size/dims[1] - t.left
	t.now = make([]float64, (t.rows+2)*(t.cols+2))
	t.next, t.column = make([]float64, len(t.now)), make([]float64, t.rows)
	for y := range t.rows {
		for x := range t.cols {
			t.row(t.now, y)[x+1] = initial(t.top+y, t.left+x, size)
		}
	}
	return t, nil
}

// initial is 1 on a ring and on three discs, and 0 elsewhere.
func initial(row, col, size int) float64 {
	y, x := (float64(row)+0.5)/float64(size), (float64(col)+0.5)/float64(size)
	if math.Abs(math.Hypot(x-0.4, y-0.42)-0.22) < 0.05 || math.Hypot(x-0.78, y-0.76) < 0.1 ||
		math.Hypot(x-0.84, y-0.2) < 0.06 || math.Hypot(x-0.2, y-0.86) < 0.04 {
		return 1
	}
	return 0
}

// row returns row y, from -1 to t.rows, with the halo's cell at each end.
func (t *tile) row(cells []float64, y int) []float64 { return cells[(y+1)*(t.cols+2):][:t.cols+2] }

// exchange fills the halo, by shifting the edges down, up, right and left.
func (t *tile) exchange(ctx context.Context) error {
	above, below := t.cart.Shift(0, 1)
	left, right := t.cart.Shift(1, 1)
	if err := topology.SendRecv(ctx, t.cart.Comm, below, t.row(t.now, t.rows-1), above, t.row(t.now, -1), 0); err != nil {
		return err
	}
	if err := topology.SendRecv(ctx, t.cart.Comm, above, t.row(t.now, 0), below, t.row(t.now, t.rows), 0); err != nil {
		return err
	}
	if err := t.shiftColumn(ctx, right, t.cols, left, 0); err != nil {
		return err
	}
	return t.shiftColumn(ctx, left, 1, right, t.cols+1)
}

// shiftColumn sends column out to one rank, and fills column in from another.
func (t *tile) shiftColumn(ctx context.Context, to, out, from, in int) error {
	for y := range t.column {
		t.column[y] = t.row(t.now, y)[out]
	}
	if err := topology.SendRecv(ctx, t.cart.Comm, to, t.column, from, t.column, 0); err != nil || from == topology.NoRank {
		return err
	}
	for y, heat := range t.column {
		t.row(t.now, y)[in] = heat
	}
	return nil
}

// step advances the heat equation: each cell becomes the mean of itself and its four neighbours.
func (t *tile) step() {
	for y := range t.rows {
		above, here, below, next := t.row(t.now, y-1), t.row(t.now, y), t.row(t.now, y+1), t.row(t.next, y)
		for x := 1; x <= t.cols; x++ {
			next[x] = (here[x] + above[x] + below[x] + here[x-1] + here[x+1]) / 5
		}
	}
	t.now, t.next = t.next, t.now
}

// gather returns the whole plate, row by row, on rank 0.
func (t *tile) gather(ctx context.Context, world *topology.Comm, size int) ([]float64, error) {
	type strip struct {
		Offset int
		Cells  []float64
	}
	mine := make([]strip, t.rows)
	for y := range mine {
		mine[y] = strip{(t.top+y)*size + t.left, t.row(t.now, y)[1 : t.cols+1]}
	}
	all, err := collectives.Gather(ctx, world, 0, mine)
	if err != nil || world.Rank() != 0 {
		return nil, err
	}
	plate := make([]float64, size*size)
	for _, strips := range all {
		for _, s := range strips {
			copy(plate[s.Offset:], s.Cells)
		}
	}
	return plate, nil
}

// simulate returns the plate after the given steps, on rank 0. It tells progress of each step.
func simulate(ctx context.Context, world *topology.Comm, size, steps int, progress func(done int)) ([]float64, error) {
	t, err := newTile(ctx, world, size)
	if err != nil {
		return nil, err
	}
	for step := range steps {
		if err := t.exchange(ctx); err != nil {
			return nil, err
		}
		t.step()
		progress(step + 1)
	}
	return t.gather(ctx, world, size)
}
