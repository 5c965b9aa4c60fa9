// Mis finds a maximal independent set of a graph in parallel, and checks it.
//
//	mis [-ranks N] [-method forest|window] [-grid N] [-format F] [-out FILE] [-time] [FILE]
//
// FILE is Matrix Market, METIS, DIMACS, an edge list or CSV, gzipped or not, and only the first
// process needs it. The set depends on the graph and the number of ranks, and on nothing else.
// The rule is in mis.go; ghosts.go has two ways to move its data.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/samples/internal/graph"
	"github.com/troupe/troupe/topology"
)

type job struct {
	input  block.Input
	method method
	out    string
	timed  bool
	stdout io.Writer
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("mis: ")
	j := job{stdout: os.Stdout}
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	method := flag.String("method", "forest", "refresh ghosts through a `forest` or a window")
	flag.StringVar(&j.out, "out", "", "write the set to `FILE`, one vertex a line")
	flag.BoolVar(&j.timed, "time", false, "print how long each phase took")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: mis [flags] [FILE]")
		flag.PrintDefaults()
	}
	err := j.input.Parse(flag.CommandLine, os.Args[1:])
	if j.method = methods[*method]; j.method == nil {
		err = fmt.Errorf("-method must be forest or window, not %q", *method)
	} else if j.input.ComesFrom(j.out) {
		err = fmt.Errorf("-out %s would overwrite the graph: name another file", j.out)
	}
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}

	// A large graph is a few slices without pointers: cheap to collect, and costly to let double.
	// The ballast is never touched, so it takes no memory, and spares a small graph constant collection.
	debug.SetGCPercent(10)
	ballast := make([]byte, 256<<20)
	defer runtime.KeepAlive(ballast)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt kills
	if err := embedded.Run(ctx, *ranks, j.run); err != nil {
		log.Fatal(err)
	}
}

// run is what every rank does.
func (j *job) run(ctx context.Context, world *topology.Comm) error {
	watch := stopwatch{world: world, last: time.Now()}
	b, names, err := j.input.Load(ctx, world)
	if err != nil {
		return err
	}
	if err := watch.lap(ctx, "read"); err != nil {
		return err
	}

	state := make([]status, b.Len())
	ghosts, err := j.method(ctx, world, b, state)
	if err != nil {
		return err
	}
	if err := watch.lap(ctx, "setup"); err != nil {
		return err
	}

	rounds, err := solve(ctx, world, b, state, ghosts)
	if err != nil {
		return err
	}
	if err := watch.lap(ctx, "solve"); err != nil {
		return err
	}

	// A rank that finds a fault ends the job, so the sum below completes only if none did.
	if err := verify(ctx, b, state, ghosts); err != nil {
		return err
	}
	size := 0
	for _, s := range state[:b.Owned] {
		if s == selected {
			size++
		}
	}
	totals := []int{b.EdgeEnds(), size}
	if err := collectives.AllReduceSlice(ctx, world, totals, collectives.Sum); err != nil {
		return err
	}
	if j.out != "" {
		if err := writeSet(ctx, world, b, state, names, j.out); err != nil {
			return err
		}
	}
	if world.Rank() != 0 {
		return nil
	}
	line := fmt.Sprintf("vertices %d edges %d ranks %d rounds %d set %d verified",
		b.Vertices, totals[0]/2, world.Size(), rounds, totals[1])
	if j.timed {
		line += watch.laps
	}
	_, err = fmt.Fprintln(j.stdout, line)
	return err
}

// writeSet gathers the set on rank 0, which writes it.
func writeSet(ctx context.Context, world *topology.Comm, b *block.Block, state []status, names graph.Names, path string) error {
	var mine []int32
	for v, s := range state[:b.Owned] {
		if s == selected {
			mine = append(mine, int32(b.First+v))
		}
	}
	parts, err := collectives.Gather(ctx, world, 0, mine)
	if err != nil || world.Rank() != 0 {
		return err
	}
	var text []byte
	for _, part := range parts {
		for _, v := range part {
			text = append(append(text, names.Of(int(v))...), '\n')
		}
	}
	return os.WriteFile(path, text, 0o666)
}

// A stopwatch times phases from barrier to barrier, so that each counts its slowest rank.
type stopwatch struct {
	world *topology.Comm
	last  time.Time
	laps  string
}

func (s *stopwatch) lap(ctx context.Context, phase string) error {
	err := collectives.Barrier(ctx, s.world)
	now := time.Now()
	s.laps += fmt.Sprintf(" %s_ms %.2f", phase, now.Sub(s.last).Seconds()*1e3)
	s.last = now
	return err
}
