package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/troupe/troupe/collectives/grid"
)

var epClasses = map[string]struct {
	pairs, accepted int
	sumX, sumY      float64
}{
	"S": {1 << 24, 13176389, -3.247834652034740e3, -6.958407078382297e3},
	"W": {1 << 25, 26354769, -2.863319731645753e3, -6.320053679109499e3},
	"A": {1 << 28, 210832767, -4.295875165629892e3, -1.580732573678431e4},
	"B": {1 << 30, 843345606, 4.033815542441498e4, -2.660669192809235e4},
}

// ep, "embarrassingly parallel", turns pairs of uniform numbers into Gaussian ones, sums them, and
// counts them by the square ring that they lie in. The ranks meet only at the end.
func ep(r *rank, class string) (string, error) {
	p := epClasses[class]
	var g gaussians
	err := r.timed(func() error {
		const batch = 1 << 20
		lo, hi := grid.Block(p.pairs, r.Size(), r.Rank())
		for ; lo < hi && r.ctx.Err() == nil; lo += batch {
			g.add(seedE.after(lo).after(lo), min(batch, hi-lo))
		}
		return errors.Join(sum(r, g.sums[:]), sum(r, g.rings[:]))
	})
	if err != nil {
		return "", err
	}
	accepted := 0
	for _, count := range g.rings {
		accepted += count
	}
	return fmt.Sprintf("pairs %d sums %.10e %.10e", accepted, g.sums[0], g.sums[1]), errors.Join(
		verify("the number of pairs", float64(accepted), float64(p.accepted), 0),
		verify("the sum of X", g.sums[0], p.sumX, 1e-8),
		verify("the sum of Y", g.sums[1], p.sumY, 1e-8))
}

type gaussians struct {
	sums  [2]float64
	rings [10]int
}

// add tries that many pairs, by Marsaglia's polar method.
func (g *gaussians) add(numbers random, pairs int) {
	for range pairs {
		x := 2*numbers.next() - 1
		y := 2*numbers.next() - 1
		if t := x*x + y*y; t <= 1 {
			scale := math.Sqrt(-2 * math.Log(t) / t)
			x, y = x*scale, y*scale
			g.sums[0] += x
			g.sums[1] += y
			g.rings[max(int(math.Abs(x)), int(math.Abs(y)))]++
		}
	}
}
