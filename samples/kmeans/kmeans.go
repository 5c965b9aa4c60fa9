package main

import (
	"context"
	"math/rand/v2"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// A point has whole coordinates. Their sums are then exact, and so the same however the points are
// divided among the ranks.
type point struct{ X, Y int64 }

const extent = 1 << 20 // coordinates are about this large at most

// A model is the whole state of a run. Every rank has it, so any that is left can pass it on.
type model struct {
	Points, Steps int
	Step          int // those done
	Centres       []point
}

func newModel(points, clusters, steps int) model {
	m := model{Points: points, Steps: steps}
	for i := range clusters {
		m.Centres = append(m.Centres, pointAt(i, clusters))
	}
	return m
}

// pointAt stands in for a data set of which any rank can read any part: overlapping round heaps.
func pointAt(index, heaps int) point {
	var own, heap rand.PCG
	own.Seed(uint64(index), 1)
	heap.Seed(own.Uint64()%uint64(heaps), 2)
	coordinate := func() int64 {
		return int64(heap.Uint64()%extent + (own.Uint64()%extent+own.Uint64()%extent+own.Uint64()%extent)/8)
	}
	return point{coordinate(), coordinate()}
}

// advance moves each centre to the mean of the points nearest to it. If it fails, m is unchanged.
func (m *model) advance(ctx context.Context, c *topology.Comm) error {
	sums := make([]int64, 3*len(m.Centres)) // of x, of y, and the count
	for i := c.Rank(); i < m.Points; i += c.Size() {
		p := pointAt(i, len(m.Centres))
		sum := sums[3*m.nearest(p):]
		sum[0], sum[1], sum[2] = sum[0]+p.X, sum[1]+p.Y, sum[2]+1
	}
	if err := collectives.AllReduceSlice(ctx, c, sums, collectives.Sum); err != nil {
		return err
	}
	for i := range m.Centres {
		if sum := sums[3*i:]; sum[2] > 0 {
			m.Centres[i] = point{sum[0] / sum[2], sum[1] / sum[2]}
		}
	}
	m.Step++
	return nil
}

func (m *model) nearest(p point) int {
	best, least := 0, int64(-1)
	for i, centre := range m.Centres {
		dx, dy := p.X-centre.X, p.Y-centre.Y
		if d := dx*dx + dy*dy; least < 0 || d < least {
			best, least = i, d
		}
	}
	return best
}

// share gives every rank the model that has got furthest. A newcomer has none, and after a failure
// some ranks may have finished a step that others have not.
func (m *model) share(ctx context.Context, c *topology.Comm) error {
	furthest, err := collectives.AllReduce(ctx, c, *m, collectives.Combine(func(a, b model) model {
		if a.Centres == nil || b.Step > a.Step {
			return b
		}
		return a
	}))
	if err == nil {
		*m = furthest
	}
	return err
}
