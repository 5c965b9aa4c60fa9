// Grids times halo exchanges on the cases of baselines/petsc_halo.c, or prints what grids allocate.
//
//	grids [-ranks N] CASE...
//	troupe run -nodes 2 grids -memory
//
// It prints one line a case: NAME RANKS 0 MICROSECONDS.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// A haloCase gives each rank a tile with equal sides and a halo of 1. The tiles lie in a line.
type haloCase struct {
	name       string
	dims, side int
	wrapped    bool // periodic in every dimension, with corners
}

var haloCases = []haloCase{{"square", 2, 512, false}, {"cube", 3, 128, false}, {"square-wrapped", 2, 512, true}, {"cube-wrapped", 3, 128, true}}

func main() {
	size := flag.Int("ranks", 2, "run `N` ranks")
	memory := flag.Bool("memory", false, "print tables of allocations; this takes 2 GiB of memory, and 1 GiB in the temporary folder")
	flag.Parse()
	err := embedded.Run(context.Background(), *size, func(ctx context.Context, world *topology.Comm) error {
		r := &rank{world, ctx}
		if *memory {
			return r.printMemory()
		}
		for _, name := range flag.Args() {
			i := slices.IndexFunc(haloCases, func(c haloCase) bool { return c.name == name })
			if i < 0 {
				return fmt.Errorf("no case is called %q", name)
			}
			exchange, err := r.prepare(haloCases[i])
			if err == nil {
				err = timing.Measure(r, timing.Case{Name: name, Operations: 1}, exchange)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

// A rank is a timing.Team.
type rank struct {
	*topology.Comm
	ctx context.Context
}

func (r *rank) Barrier() error { return collectives.Barrier(r.ctx, r.Comm) }

func (r *rank) Max(x float64) (float64, error) {
	return collectives.AllReduce(r.ctx, r.Comm, x, collectives.Max)
}

func (r *rank) prepare(c haloCase) (exchange func() error, err error) {
	shape, ranks := slices.Repeat([]int{c.side}, c.dims), slices.Repeat([]int{1}, c.dims)
	shape[0], ranks[0] = c.side*r.Size(), r.Size()
	opts := []grid.Option{grid.Halo(1), grid.Ranks(ranks...)}
	if c.wrapped {
		opts = append(opts, grid.Corners(), grid.Periodic([]int{0, 1, 2}[:c.dims]...))
	}
	a, err := r.filled(shape, opts...)
	return func() error { return a.Exchange(r.ctx) }, err
}

func (r *rank) filled(shape []int, opts ...grid.Option) (*grid.Array[float64], error) {
	a, err := grid.New[float64](r.ctx, r.Comm, shape, opts...)
	if err != nil {
		return nil, err
	}
	for i := range a.Data() {
		a.Data()[i] = 1
	}
	return a, nil
}
