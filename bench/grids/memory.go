package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
)

func (r *rank) printMemory() error {
	r.printf("\n### Allocations of grids, in the process that has more (`growth`)\n\n| `Exchange` | allocations a call |\n|---|--:|\n")
	for _, c := range haloCases {
		const calls = 1000
		exchange, err := r.prepare(c)
		repeat := func() error {
			for i := 0; i < calls && err == nil; i++ {
				err = exchange()
			}
			return err
		}
		if err := repeat(); err != nil { // opens the direct link, and grows the buffers
			return err
		}
		used, err := r.measure(repeat)
		if err != nil {
			return err
		}
		r.printf("| %s | %.2f |\n", c.name, used.allocations/calls)
	}

	folder, err := os.MkdirTemp("", "grids")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	r.printf("\n| call | MiB in the file | seconds | MiB allocated beyond the tile |\n|---|--:|--:|--:|\n")
	for _, mib := range []int{100, 1024} {
		if err := r.printFile(filepath.Join(folder, "a.npy"), mib); err != nil {
			return err
		}
	}
	return nil
}

func (r *rank) printFile(path string, mib int) error {
	a, err := r.filled([]int{16 * mib, timing.MiB / 8 / 16})
	if err != nil {
		return err
	}
	tile := float64(8*len(a.Data())) / timing.MiB
	used, err := r.measure(func() error { return a.WriteNPY(r.ctx, path) })
	if err != nil {
		return err
	}
	r.printf("| `WriteNPY` | %d | %.2f | %.1f |\n", mib, used.seconds, used.mib)
	used, err = r.measure(func() error {
		_, err := grid.ReadNPY[float64](r.ctx, r.Comm, path)
		return err
	})
	if err == nil {
		r.printf("| `ReadNPY` | %d | %.2f | %.1f |\n", mib, used.seconds, used.mib-tile)
	}
	return err
}

// A usage counts all that a process has allocated, freed or not, and so bounds its growth.
type usage struct{ seconds, allocations, mib float64 }

func (r *rank) measure(call func() error) (usage, error) {
	var before, after runtime.MemStats
	runtime.GC()
	if err := r.Barrier(); err != nil {
		return usage{}, err
	}
	runtime.ReadMemStats(&before)
	began := time.Now()
	if err := call(); err != nil {
		return usage{}, err
	}
	runtime.ReadMemStats(&after)
	most := []float64{time.Since(began).Seconds(), float64(after.Mallocs - before.Mallocs), float64(after.TotalAlloc-before.TotalAlloc) / timing.MiB}
	err := collectives.AllReduceSlice(r.ctx, r.Comm, most, collectives.Max)
	return usage{most[0], most[1], most[2]}, err
}

func (r *rank) printf(format string, args ...any) {
	if r.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}
