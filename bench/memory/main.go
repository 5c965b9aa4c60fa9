// Memory prints what large collectives allocate, and the memory that their process takes.
//
//	troupe run -nodes 2 memory [-mib N]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// repeats is how many calls are measured, after the first.
const repeats = 5

func main() {
	mib := flag.Int("mib", 64, "give each rank a slice of `N` MiB")
	flag.Parse()
	if *mib < 1 {
		log.Fatalf("-mib is %d: give at least 1", *mib)
	}
	err := embedded.Run(context.Background(), 2, func(ctx context.Context, c *topology.Comm) error { return run(ctx, c, *mib) })
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *topology.Comm, mib int) error {
	if c.Rank() == 0 {
		fmt.Printf("\n### Collectives on %d MiB, between two processes (`growth`)\n\n", mib)
		fmt.Print("| call | ms | MiB allocated a call, mean | most | peak so far, MiB a process |\n|---|--:|--:|--:|--:|\n")
	}
	buf := timing.Touched[float64](mib * timing.MiB / 8)
	for _, call := range []struct {
		name string
		step func() error
	}{
		{"AllToAllSlice", func() error { return collectives.AllToAllSlice(ctx, c, buf) }},
		{"AllReduceSlice", func() error { return collectives.AllReduceSlice(ctx, c, buf, collectives.Sum) }},
		{"ReduceSlice", func() error { return collectives.ReduceSlice(ctx, c, 0, buf, collectives.Sum) }},
		{"ScanSlice", func() error { return collectives.ScanSlice(ctx, c, buf, collectives.Sum) }},
		{"BroadcastSlice", func() error { return collectives.BroadcastSlice(ctx, c, 0, buf) }},
		{"AllGatherSlice", func() error { return collectives.AllGatherSlice(ctx, c, buf) }},
	} {
		figures, err := measure(call.step)
		if err == nil {
			err = collectives.AllReduceSlice(ctx, c, figures, collectives.Max)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", call.name, err)
		}
		if c.Rank() == 0 {
			fmt.Printf("| `%s` | %.0f | %.2f | %.2f | %.0f |\n", call.name, figures[0], figures[1], figures[2], figures[3])
		}
	}
	return nil
}

// measure returns this process's figures for a row of the table.
func measure(step func() error) ([]float64, error) {
	if err := step(); err != nil {
		return nil, err
	}
	var (
		before, after     runtime.MemStats
		millis, allocated []float64
		sum               float64
	)
	for i := range repeats {
		runtime.ReadMemStats(&before)
		began := time.Now()
		if err := step(); err != nil {
			return nil, err
		}
		millis = append(millis, time.Since(began).Seconds()*1e3)
		runtime.ReadMemStats(&after)
		allocated = append(allocated, float64(after.TotalAlloc-before.TotalAlloc)/timing.MiB)
		sum += allocated[i]
	}
	// Sys counts all that Go has ever taken from the system, and so is no less than its peak.
	return []float64{timing.Median(millis), sum / repeats, slices.Max(allocated), float64(after.Sys) / timing.MiB}, nil
}
