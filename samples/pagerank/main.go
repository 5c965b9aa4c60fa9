// Pagerank prints the ten vertices of a graph that a random walk visits most.
//
//	pagerank [-ranks N] [-grid N] [-format F] [FILE]
//
// It reads the same files as the mis sample, and like it takes every edge to lead both ways.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("pagerank: ")
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: pagerank [flags] [FILE]")
		flag.PrintDefaults()
	}
	var input block.Input
	if err := input.Parse(flag.CommandLine, os.Args[1:]); err != nil {
		log.Print(err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt kills
	err := embedded.Run(ctx, *ranks, func(ctx context.Context, world *topology.Comm) error {
		return run(ctx, world, input, os.Stdout)
	})
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *topology.Comm, input block.Input, stdout io.Writer) error {
	b, names, err := input.Load(ctx, world)
	if err != nil {
		return err
	}
	scores, steps, err := pageRank(ctx, world, b)
	if err != nil {
		return err
	}

	// The best ten of all are among the best ten of each rank.
	var best []entry
	for v, score := range scores {
		best = keepBest(best, entry{b.First + v, score})
	}
	best, err = collectives.Reduce(ctx, world, 0, best, collectives.Combine(func(x, y []entry) []entry {
		return keepBest(slices.Clone(x), y...)
	}))
	if err != nil || world.Rank() != 0 {
		return err
	}
	report := fmt.Sprintf("vertices %d ranks %d steps %d\n", b.Vertices, world.Size(), steps)
	for i, e := range best {
		report += fmt.Sprintf("%2d %.9f %s\n", i+1, e.Score, names.Of(e.Vertex))
	}
	_, err = io.WriteString(stdout, report)
	return err
}

type entry struct {
	Vertex int
	Score  float64
}

// keepBest adds entries to a list that is best first, and keeps it to ten.
func keepBest(best []entry, entries ...entry) []entry {
	for _, e := range entries {
		at, _ := slices.BinarySearchFunc(best, e, func(x, y entry) int {
			return cmp.Or(cmp.Compare(y.Score, x.Score), cmp.Compare(x.Vertex, y.Vertex))
		})
		best = slices.Insert(best, at, e)
		best = best[:min(len(best), 10)]
	}
	return best
}
