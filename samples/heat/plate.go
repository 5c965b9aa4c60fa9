package main

import (
	"context"
	"math"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/topology"
)

// A plate is one rank's tile, inside a halo of its neighbours' nearest cells. At the plate's edge the halo
// stays at 0, which cools it.
type plate struct {
	now, next *grid.Array[float64]
	step      int // how many have been taken
}

func newPlate(ctx context.Context, c *topology.Comm, size int) (*plate, error) {
	now, err := grid.New[float64](ctx, c, []int{size, size}, grid.Halo(1))
	if err != nil {
		return nil, err
	}
	top, bottom := now.Owned(0)
	left, right := now.Owned(1)
	for y := top; y < bottom; y++ {
		for x := left; x < right; x++ {
			now.Data()[now.Index(y, x)] = initial(y, x, size)
		}
	}
	return &plate{now: now, next: now.Like()}, nil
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

// advance takes a step of the heat equation: each cell becomes the mean of itself and its four neighbours.
func (p *plate) advance(ctx context.Context) error {
	if err := p.now.Exchange(ctx); err != nil {
		return err
	}
	now, next, row := p.now.Data(), p.next.Data(), p.now.Stride(0)
	top, bottom := p.now.Owned(0)
	left, right := p.now.Owned(1)
	for y := top; y < bottom && left < right; y++ {
		first := p.now.Index(y, left)
		for i := first; i < first+right-left; i++ {
			next[i] = (now[i] + now[i-row] + now[i+row] + now[i-1] + now[i+1]) / 5
		}
	}
	p.now, p.next, p.step = p.next, p.now, p.step+1
	return nil
}

// hottest returns the heat of the tile's hottest cell.
func (p *plate) hottest() (heat float64) {
	top, bottom := p.now.Owned(0)
	left, right := p.now.Owned(1)
	for y := top; y < bottom; y++ {
		for x := left; x < right; x++ {
			heat = max(heat, p.now.Data()[p.now.Index(y, x)])
		}
	}
	return heat
}
