package main

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
)

type cgClass struct {
	n, nonzeros, iterations int
	shift, zeta             float64
}

var cgClasses = map[string]cgClass{
	"S": {1400, 7, 15, 10, 8.5971775078648},
	"W": {7000, 8, 15, 12, 10.362595087124},
	"A": {14000, 11, 15, 20, 17.130235054029},
	"B": {75000, 13, 75, 60, 22.712745482631},
}

// cg estimates an eigenvalue of a random sparse matrix by inverse iteration, and solves each step by
// conjugate gradients. A rank has a block of the rows, and gathers the whole vector for each product.
func cg(r *rank, class string) (string, error) {
	p := cgClasses[class]
	lo, hi := grid.Block(p.n, r.Size(), r.Rank())
	s := solver{rank: r, rows: makeRows(p, lo, hi)}
	x, z := slices.Repeat([]float64{1}, hi-lo), make([]float64, hi-lo)
	var zeta, residual float64
	err := r.timed(func() (err error) {
		for range p.iterations {
			if residual, err = s.solve(z, x); err != nil {
				return err
			}
			dots := []float64{dot(x, z), dot(z, z)}
			if err := sum(r, dots); err != nil {
				return err
			}
			zeta = p.shift + 1/dots[0]
			for i := range x {
				x[i] = z[i] / math.Sqrt(dots[1])
			}
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("zeta %.13f residual %.1e", zeta, residual), verify("zeta", zeta, p.zeta, 1e-10)
}

// A sparse vector has values at some indices.
type sparse struct {
	at     []int32
	values []float64
}

// makeRows returns rows lo to hi of the matrix, which is a weighted sum of the outer products of n
// random vectors with themselves, plus a multiple of the identity.
func makeRows(p cgClass, lo, hi int) []sparse {
	const condition = 0.1 // the weights fall from 1 to this
	type term struct {
		factor float64
		vector sparse
	}
	terms := make([][]term, hi-lo)
	numbers, weight, ratio := seedPi.after(1), 1.0, math.Pow(condition, 1/float64(p.n))
	for i := range p.n { // no rank can skip ahead, since a vector takes more numbers if some are rejected
		v := randomVector(&numbers, p, int32(i))
		for k, row := range v.at {
			if row := int(row); lo <= row && row < hi {
				terms[row-lo] = append(terms[row-lo], term{weight * v.values[k], v})
			}
		}
		weight *= ratio
	}

	rows, dense := make([]sparse, hi-lo), make([]float64, p.n)
	var columns []int32
	for i := range rows {
		columns, dense[lo+i] = columns[:0], condition-p.shift
		for _, t := range terms[i] {
			columns = append(columns, t.vector.at...)
			for k, column := range t.vector.at {
				dense[column] += t.factor * t.vector.values[k]
			}
		}
		slices.Sort(columns)
		columns = slices.Compact(columns)
		rows[i] = sparse{slices.Clone(columns), make([]float64, len(columns))}
		for k, column := range columns {
			rows[i].values[k], dense[column] = dense[column], 0
		}
	}
	return rows
}

// randomVector returns random values at distinct random indices, and ½ at index i.
func randomVector(numbers *random, p cgClass, i int32) (v sparse) {
	span := float64(int(1) << bits.Len(uint(p.n-1)))
	for len(v.at) < p.nonzeros {
		value := numbers.next()
		if at := int32(span * numbers.next()); int(at) < p.n && !slices.Contains(v.at, at) {
			v.at, v.values = append(v.at, at), append(v.values, value)
		}
	}
	if k := slices.Index(v.at, i); k >= 0 {
		v.values[k] = 0.5
		return v
	}
	return sparse{append(v.at, i), append(v.values, 0.5)}
}

// A solver works on this rank's block of the matrix and of each vector.
type solver struct {
	*rank
	rows  []sparse
	whole []float64
}

// solve takes 25 steps towards Az = x, and returns the norm of x - Az.
func (s *solver) solve(z, x []float64) (float64, error) {
	clear(z)
	residual, direction, product := slices.Clone(x), slices.Clone(x), make([]float64, len(x))
	rho, err := s.dot(residual, residual)
	if err != nil {
		return 0, err
	}
	for range 25 {
		if err := s.multiply(product, direction); err != nil {
			return 0, err
		}
		curvature, err := s.dot(direction, product)
		if err != nil {
			return 0, err
		}
		alpha, before := rho/curvature, rho
		for i := range z {
			z[i] += alpha * direction[i]
			residual[i] -= alpha * product[i]
		}
		if rho, err = s.dot(residual, residual); err != nil {
			return 0, err
		}
		beta := rho / before
		for i := range direction {
			direction[i] = residual[i] + beta*direction[i]
		}
	}
	if err := s.multiply(product, z); err != nil {
		return 0, err
	}
	for i := range residual {
		residual[i] = x[i] - product[i]
	}
	squares, err := s.dot(residual, residual)
	return math.Sqrt(squares), err
}

func (s *solver) multiply(product, x []float64) error {
	err := s.call(func(ctx context.Context) error { return collectives.AllGatherInto(ctx, s.Comm, &s.whole, x, nil) })
	if err != nil {
		return err
	}
	for i, row := range s.rows {
		product[i] = row.dot(s.whole)
	}
	return nil
}

func (s *solver) dot(a, b []float64) (float64, error) {
	total := []float64{dot(a, b)}
	err := sum(s.rank, total)
	return total[0], err
}

func (v sparse) dot(dense []float64) (total float64) {
	for k, at := range v.at {
		total += v.values[k] * dense[at]
	}
	return total
}

func dot(a, b []float64) (total float64) {
	for i := range a {
		total += a[i] * b[i]
	}
	return total
}
