// Npb runs the five kernels of the NAS Parallel Benchmarks, and checks their results against NASA's.
//
//	npb [-ranks N] [-class S|W|A|B] [ep] [cg] [mg] [ft] [is]
//
// Each kernel prints its time and the part of it spent in troupe, waiting included, and fails unless its
// result is NASA's. All five take 1 GB of memory in class A.
//
//   - ep draws Gaussian random numbers, and adds up with AllReduceSlice.
//   - cg finds an eigenvalue of a sparse matrix, with AllGatherInto.
//   - mg is multigrid, with halos that have corners, on levels lined up by grid.Cuts.
//   - ft makes Fourier transforms in three dimensions, with grid.Copy.
//   - is sorts integers, with AllToAllInto.
//
// Each kernel has a file, and runs on any number of ranks. They follow the benchmarks' specification:
// D. Bailey and others, "The NAS Parallel Benchmarks", report RNR-94-007, NASA Ames, 1994. The sizes
// and verification values are those that NASA publishes for NPB 3.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// A kernel returns its result in words, or an error if that is not NASA's. It is collective.
type kernel func(r *rank, class string) (result string, err error)

var (
	kernels = map[string]kernel{"ep": ep, "cg": cg, "mg": mg, "ft": ft, "is": is}
	order   = []string{"ep", "cg", "mg", "ft", "is"}
	classes = []string{"S", "W", "A", "B"}
)

type job struct {
	class   string
	kernels []string
	stdout  io.Writer
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("npb: ")
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	class := flag.String("class", "S", "the problem's `size`, from the smallest: "+strings.Join(classes, ", "))
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: npb [flags] [KERNEL...]\nThe kernels are %s; the default is all.\n", strings.Join(order, ", "))
		flag.PrintDefaults()
	}
	flag.Parse()
	j, err := newJob(*class, flag.Args(), os.Stdout)
	if err == nil {
		err = embedded.Run(context.Background(), *ranks, j.run)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func newJob(class string, names []string, stdout io.Writer) (*job, error) {
	j := &job{class: strings.ToUpper(class), stdout: stdout}
	if !slices.Contains(classes, j.class) {
		return nil, fmt.Errorf("-class must be one of %s, not %q", strings.Join(classes, ", "), class)
	}
	if len(names) == 0 {
		names = order
	}
	for _, name := range names {
		if kernels[strings.ToLower(name)] == nil {
			return nil, fmt.Errorf("no kernel is called %q: give the flags, and then any of %s", name, strings.Join(order, ", "))
		}
		j.kernels = append(j.kernels, strings.ToLower(name))
	}
	return j, nil
}

func (j *job) run(ctx context.Context, world *topology.Comm) error {
	for _, name := range j.kernels {
		r := &rank{Comm: world, ctx: ctx}
		result, err := kernels[name](r, j.class)
		if err != nil {
			return fmt.Errorf("%s, class %s: %w", name, j.class, err)
		}
		if world.Rank() == 0 {
			_, err = fmt.Fprintf(j.stdout, "%s class %s ranks %d seconds %.3f troupe %.3f (%.0f%%) %s verified\n",
				name, j.class, world.Size(), r.seconds, r.inTroupe, 100*r.inTroupe/r.seconds, result)
		}
		if err != nil {
			return err
		}
		if world.Rank() == 0 || world.Node(world.Rank()-1) != world.Node(world.Rank()) {
			runtime.GC() // so that the next kernel reuses this one's memory
		}
	}
	return nil
}

// verify fails unless got is within a relative tolerance of NASA's value.
func verify(what string, got, want, tolerance float64) error {
	if math.Abs((got-want)/want) <= tolerance {
		return nil
	}
	return fmt.Errorf("%s is %.13e, and NASA's is %.13e", what, got, want)
}
