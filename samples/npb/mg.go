package main

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/topology"
)

// A stencil weighs a cell, and its neighbours across a face, an edge and a corner.
type stencil [4]float64

var (
	minusLaplace  = stencil{8. / 3, 0, -1. / 6, -1. / 12}
	restriction   = stencil{1. / 2, 1. / 4, 1. / 8, 1. / 16}
	interpolation = stencil{1, 1. / 2, 1. / 4, 1. / 8}
	smootherA     = stencil{-3. / 8, 1. / 32, -1. / 64, 0}
	smootherB     = stencil{-3. / 17, 1. / 33, -1. / 61, 0}
)

var mgClasses = map[string]struct {
	n, iterations int
	smoother      stencil
	norm          float64
}{
	"S": {32, 4, smootherA, 0.5307707005734e-4},
	"W": {128, 4, smootherA, 0.6467329375339e-5},
	"A": {256, 4, smootherA, 0.2433365309069e-5},
	"B": {256, 20, smootherB, 0.1800564401355e-5},
}

// mg runs multigrid V-cycles on Poisson's equation in a periodic cube. Each level is a grid, whose
// halos are exchanged before every stencil.
func mg(r *rank, class string) (string, error) {
	p := mgClasses[class]
	top, err := newLevels(r, p.n, p.smoother)
	if err == nil {
		err = top.placeCharges(p.n)
	}
	if err != nil {
		return "", err
	}
	squares := []float64{0}
	err = r.timed(func() error {
		if err := top.findResidual(); err != nil {
			return err
		}
		for range p.iterations {
			if err := top.cycle(); err != nil {
				return err
			}
			if err := top.findResidual(); err != nil {
				return err
			}
		}
		for row := range top.rows() {
			cells := top.residual.Data()[row.start:row.end]
			squares[0] += dot(cells, cells)
		}
		return sum(r, squares)
	})
	if err != nil {
		return "", err
	}
	norm := math.Sqrt(squares[0] / float64(p.n*p.n*p.n))
	return fmt.Sprintf("norm %.12e", norm), verify("the residual's norm", norm, p.norm, 1e-8)
}

type cube = *grid.Array[float64]

// A level is the equation Au = v at one resolution. Cell i of the next coarser one lies on cell 2i+1.
type level struct {
	*rank
	u, v, residual cube
	coarser        *level
	smoother       stencil
	line, side     []float64 // room for a row
}

// newLevels returns the finest level. All are cut in the same places, so that a coarse cell is on the
// rank of the fine one that it lies on. On the coarsest levels many ranks then have no cells.
func newLevels(r *rank, finest int, smoother stencil) (*level, error) {
	ranks, err := topology.Dims(r.Size(), make([]int, 3))
	if err != nil {
		return nil, err
	}
	var l *level
	for n := 2; n <= finest; n *= 2 {
		opts := []grid.Option{grid.Halo(1), grid.Corners(), grid.Periodic(0, 1, 2)}
		for dim, parts := range ranks {
			cuts := make([]int, parts-1)
			for part := range cuts {
				_, hi := grid.Block(finest, parts, part)
				cuts[part] = hi * n / finest
			}
			opts = append(opts, grid.Cuts(dim, cuts...))
		}
		u, err := grid.New[float64](r.ctx, r.Comm, []int{n, n, n}, opts...)
		if err != nil {
			return nil, err
		}
		l = &level{r, u, u.Like(), u.Like(), l, smoother, make([]float64, n+2), make([]float64, n+2)}
		for _, a := range []cube{l.u, l.v, l.residual} {
			clear(a.Data()) // the system hands out pages when they are first written, and that is not to be timed
		}
	}
	return l, nil
}

// A row is the owned cells at z and y, from x on. They lie from start to end in a level's Data.
type row struct{ z, y, x, start, end int }

func (l *level) rows() iter.Seq[row] {
	return func(yield func(row) bool) {
		z0, z1 := l.u.Owned(0)
		y0, y1 := l.u.Owned(1)
		x0, x1 := l.u.Owned(2)
		for z := z0; z < z1 && x0 < x1; z++ {
			for y := y0; y < y1; y++ {
				if start := l.u.Index(z, y, x0); !yield(row{z, y, x0, start, start + x1 - x0}) {
					return
				}
			}
		}
	}
}

// placeCharges gives each cell a random number. It sets v to -1 at the ten lowest, and to 1 at the ten highest.
func (l *level) placeCharges(n int) error {
	const charges = 10
	type cell struct {
		Number  float64
		Z, Y, X int
	}
	extremes := func(cells []cell) []cell {
		slices.SortFunc(cells, func(a, b cell) int { return cmp.Compare(a.Number, b.Number) })
		if len(cells) > 2*charges {
			return slices.Delete(cells, charges, len(cells)-charges)
		}
		return cells
	}
	var own, all []cell
	for row := range l.rows() {
		numbers := seedPi.after((row.z*n+row.y)*n + row.x)
		for i := range row.end - row.start {
			if number := numbers.next(); len(own) < 2*charges || number < own[charges-1].Number || number > own[charges].Number {
				own = extremes(append(own, cell{number, row.z, row.y, row.x + i}))
			}
		}
	}
	if err := collectives.AllGatherInto(l.ctx, l.Comm, &all, own, nil); err != nil {
		return err
	}
	for i, c := range extremes(all) {
		if slices.Contains(own, c) {
			l.v.Data()[l.v.Index(c.Z, c.Y, c.X)] = float64(2*(i/charges) - 1)
		}
	}
	return nil
}

func (l *level) findResidual() error { return l.apply(l.residual, l.v, minusLaplace, l.u) }

// cycle improves u, given its residual.
func (l *level) cycle() error {
	if coarse := l.coarser; coarse != nil {
		if err := l.restrict(); err != nil {
			return err
		}
		clear(coarse.u.Data())
		copy(coarse.residual.Data(), coarse.v.Data())
		if err := coarse.cycle(); err != nil {
			return err
		}
		if err := l.interpolate(); err != nil {
			return err
		}
		if err := l.findResidual(); err != nil {
			return err
		}
	}
	return l.apply(l.u, l.u, l.smoother, l.residual)
}

// restrict makes the residual the coarser level's v.
func (l *level) restrict() error {
	if err := l.call(l.residual.Exchange); err != nil {
		return err
	}
	for coarse := range l.coarser.rows() {
		v := l.coarser.v.Data()[coarse.start:coarse.end]
		line, side := l.weigh(restriction, l.residual, l.under(coarse), 2*len(v)-1)
		for i := range v {
			v[i] = side[2*i] + line[2*i+1] + side[2*i+2]
		}
	}
	return nil
}

// interpolate adds the coarser level's u to this one's. It uses the residual as room.
func (l *level) interpolate() error {
	spread := l.residual.Data()
	clear(spread)
	for coarse := range l.coarser.rows() {
		first := l.under(coarse)
		for i, value := range l.coarser.u.Data()[coarse.start:coarse.end] {
			spread[first+2*i] = value
		}
	}
	return l.apply(l.u, l.u, interpolation, l.residual)
}

// under returns where in Data the cell is that a coarse row's first lies on.
func (l *level) under(coarse row) int { return l.u.Index(2*coarse.z+1, 2*coarse.y+1, 2*coarse.x+1) }

// apply sets dst to base plus the stencil over src.
func (l *level) apply(dst, base cube, w stencil, src cube) error {
	if err := l.call(src.Exchange); err != nil {
		return err
	}
	for row := range l.rows() {
		out, in := dst.Data()[row.start:row.end], base.Data()[row.start:row.end]
		line, side := l.weigh(w, src, row.start, len(out))
		for i := range out {
			out[i] = in[i] + side[i] + line[i+1] + side[i+2]
		}
	}
	return nil
}

// weigh looks at count cells of a row, and one more at each end. For the 3×3 cells across the row at
// each, it returns what they add to the stencil there, and to that of the cell on either side.
func (l *level) weigh(w stencil, a cube, first, count int) (line, side []float64) {
	n := count + 2
	at := func(dz, dy int) []float64 { return a.Data()[first-1+dz*a.Stride(0)+dy*a.Stride(1):][:n] }
	centre, f1, f2, f3, f4 := at(0, 0), at(0, -1), at(0, 1), at(-1, 0), at(1, 0)
	e1, e2, e3, e4 := at(-1, -1), at(-1, 1), at(1, -1), at(1, 1)
	line, side = l.line[:n], l.side[:n]
	for i, c := range centre {
		faces, edges := f1[i]+f2[i]+f3[i]+f4[i], e1[i]+e2[i]+e3[i]+e4[i]
		line[i] = w[0]*c + w[1]*faces + w[2]*edges
		side[i] = w[1]*c + w[2]*faces + w[3]*edges
	}
	return line, side
}
