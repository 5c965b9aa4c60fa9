// Checkpoints times Save, Load and Start beside one goroutine that writes, reads or copies the same bytes,
// and measures the memory that they take. Under "troupe run" the nodes share the folder, unless -own is given.
//
//	checkpoints [-mib N] [-ranks N] [-halo N] [-turns N] [-dir FOLDER] [-own] [-memory] [-cpuprofile FILE]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

var (
	mib     = flag.Int("mib", 1024, "the array has `N` MiB")
	ranks   = flag.Int("ranks", 2, "run `N` ranks")
	halo    = flag.Int("halo", 1, "the array has a halo of `N` cells")
	turns   = flag.Int("turns", 5, "time each call `N` times")
	parent  = flag.String("dir", os.TempDir(), "work in a new folder in `FOLDER`")
	own     = flag.Bool("own", false, "give each node a folder of its own, and so write two copies")
	memory  = flag.Bool("memory", false, "measure memory, and not time")
	profile = flag.String("cpuprofile", "", "write a CPU profile to `FILE`")
)

const rowCells = 8192

func main() {
	flag.Parse()
	if *mib < 1 || *turns < 1 {
		log.Fatal("-mib and -turns must be at least 1")
	}
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if *profile != "" {
		file, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
		defer pprof.StopCPUProfile()
	}
	if err := embedded.Run(context.Background(), *ranks, run); err != nil {
		log.Fatal(err)
	}
}

type bench struct {
	comm  *topology.Comm
	dir   string
	array *grid.Array[float64]
	store *checkpoint.Store
	part  checkpoint.Part
}

func run(ctx context.Context, c *topology.Comm) (err error) {
	b := bench{comm: c}
	if c.Rank() == 0 {
		if b.dir, err = os.MkdirTemp(*parent, "checkpoints"); err != nil {
			return err
		}
		defer os.RemoveAll(b.dir)
	}
	if b.dir, err = collectives.Broadcast(ctx, c, 0, b.dir); err != nil {
		return err
	}
	if b.array, err = grid.New[float64](ctx, c, []int{*mib * timing.MiB / 8 / rowCells, rowCells}, grid.Halo(*halo)); err != nil {
		return err
	}
	for i := range b.array.Data() {
		b.array.Data()[i] = float64(i)
	}
	b.part = checkpoint.Array("array", b.array)
	if *memory {
		return b.measureMemory(ctx)
	}
	return b.measureTime(ctx)
}

// open gives the bench a new Store. Under -own, nodes that are shifted have each other's folders.
func (b *bench) open(ctx context.Context, shift int, opts ...checkpoint.Option) (err error) {
	dir := b.dir
	if *own {
		dir = filepath.Join(dir, b.comm.Node((b.comm.Rank()+shift)%b.comm.Size()))
	}
	b.store, err = checkpoint.Open(ctx, b.comm, dir, opts...)
	return err
}

func (b *bench) load(ctx context.Context) error {
	found, err := b.store.Load(ctx, b.part)
	if err == nil && !found {
		err = fmt.Errorf("%s has no checkpoint", b.dir)
	}
	return err
}

func (b *bench) measureTime(ctx context.Context) error {
	if err := b.open(ctx, 0, checkpoint.Keep(1)); err != nil {
		return err
	}
	var plain []byte
	if b.comm.Rank() == 0 {
		plain = timing.Touched[byte](*mib * timing.MiB)
		fmt.Printf("| %d MiB, %d ranks | ms | most | one goroutine, ms | most | ratio | least |\n|---|--:|--:|--:|--:|--:|--:|\n", *mib, b.comm.Size())
	}
	path := filepath.Join(b.dir, "plain")
	var wait func(context.Context) error
	start := func() (err error) {
		wait, err = b.store.Start(ctx, b.part)
		return err
	}
	duplicate := func() error { // each half onto the other, which needs no more memory
		copy(plain, plain[len(plain)/2:])
		copy(plain[len(plain)/2:], plain[:len(plain)/2])
		return nil
	}
	for _, row := range []struct {
		name       string
		turns      int
		call, peer func() error
	}{
		{"`Save`", *turns, func() error { return b.store.Save(ctx, b.part) }, func() error { return replace(path, plain) }},
		{"`Load`", *turns, func() error { return b.load(ctx) }, func() error { return read(path, plain) }},
		{"The first `Start`", 1, start, duplicate},
		{"A later `Start`", *turns, start, duplicate},
	} {
		var calls, peers, ratios []float64
		for range row.turns {
			peer, err := b.time(ctx, func() error {
				if b.comm.Rank() != 0 {
					return nil
				}
				return row.peer()
			})
			if err != nil {
				return err
			}
			call, err := b.time(ctx, row.call)
			if err == nil && wait != nil {
				err = wait(ctx)
			}
			if err != nil {
				return err
			}
			calls, peers, ratios = append(calls, call), append(peers, peer), append(ratios, peer/call)
		}
		if b.comm.Rank() == 0 {
			fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f | %.2f | %.2f |\n", row.name, timing.Median(calls), slices.Max(calls),
				timing.Median(peers), slices.Max(peers), timing.Median(ratios), slices.Min(ratios))
		}
	}
	return collectives.Barrier(ctx, b.comm)
}

// time returns the milliseconds that f takes on the slowest rank.
func (b *bench) time(ctx context.Context, f func() error) (float64, error) {
	if err := collectives.Barrier(ctx, b.comm); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := f(); err != nil {
		return 0, err
	}
	return collectives.AllReduce(ctx, b.comm, time.Since(began).Seconds()*1e3, collectives.Max)
}

// replace writes and syncs a new file, which then takes the old one's place, as a checkpoint does.
func replace(path string, data []byte) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close(), os.Rename(path+".new", path))
}

func read(path string, data []byte) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.ReadFull(file, data)
	return err
}

// measureMemory prints how much more the processes have taken from the system after each call than before all.
func (b *bench) measureMemory(ctx context.Context) error {
	taken := func() float64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.Sys) / timing.MiB
	}
	if err := collectives.Barrier(ctx, b.comm); err != nil {
		return err
	}
	before := taken()
	for _, step := range []struct {
		name string
		call func() error
	}{
		{"Open", func() error { return b.open(ctx, 0, checkpoint.Copies(1)) }},
		{"Save", func() error { return b.store.Save(ctx, b.part) }},
		{"Load", func() error { return b.load(ctx) }},
		{"Open on other nodes", func() error { return b.open(ctx, b.comm.Size()/2) }},
		{"Load on other nodes", func() error { return b.load(ctx) }},
		{"Save with the default copies", func() error { return b.store.Save(ctx, b.part) }},
	} {
		millis, err := b.time(ctx, step.call)
		if err != nil {
			return err
		}
		more, err := collectives.AllReduce(ctx, b.comm, taken()-before, collectives.Max)
		if err != nil {
			return err
		}
		if b.comm.Rank() == 0 {
			fmt.Printf("%s: %.0f ms, %.0f MiB so far\n", step.name, millis, more)
		}
	}
	return nil
}
