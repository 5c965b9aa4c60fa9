// Ranks times troupe on the cases of baselines/mpi_bench.c: the same work, through the public API.
//
//	ranks [-ranks N] [-cpuprofile FILE] [CASE...]
//
// It prints one line a case: NAME RANKS BYTES MICROSECONDS.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/pprof"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func main() {
	size := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	profile := flag.String("cpuprofile", "", "write a CPU profile to `FILE`, with TROUPE_NODE appended")
	flag.Parse()
	if err := run(*size, *profile, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(size int, profile string, names []string) error {
	if profile != "" {
		f, err := os.Create(profile + os.Getenv("TROUPE_NODE"))
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return embedded.Run(context.Background(), size, func(ctx context.Context, world *topology.Comm) error {
		if world.Size() < 2 {
			return errors.New("run with 2 ranks or more")
		}
		win, err := window.New(ctx, world, timing.Touched[float64](timing.Gets))
		if err != nil {
			return err
		}
		r := &rank{world, ctx, win}
		for _, c := range timing.Cases(names) {
			if err := timing.Measure(r, c, steps[c.Name](r, c.Bytes)); err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
		}
		return win.Close(ctx)
	})
}

// A rank is a timing.Team.
type rank struct {
	*topology.Comm
	ctx context.Context
	win *window.Window[float64]
}

func (r *rank) Barrier() error { return collectives.Barrier(r.ctx, r.Comm) }

func (r *rank) Max(seconds float64) (float64, error) {
	return collectives.AllReduce(r.ctx, r.Comm, seconds, collectives.Max)
}
