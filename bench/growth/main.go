// Growth prints how time and memory grow with the ranks of one process, with nodes, and with the length
// of chains and the number of those who wait.
//
//	growth [-n N] [ranks] [nodes] [cliffs]
//
// The nodes all live in this process, each with a TCP connection of its own to one server.
// TestTraffic counts their messages.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func main() {
	most := flag.Int("n", 100_000, "the longest chain and the largest crowd; at least 1000")
	flag.Parse()
	if *most < 1000 {
		log.Fatalf("-n is %d: give at least 1000", *most)
	}
	tables := map[string]func() error{"ranks": growRanks, "nodes": growNodes, "cliffs": func() error { return growCliffs(*most) }}
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"ranks", "nodes", "cliffs"}
	}
	for _, name := range names {
		if tables[name] == nil {
			log.Fatalf("no table is called %q; there are ranks, nodes and cliffs", name)
		}
		if err := tables[name](); err != nil {
			log.Fatal(err)
		}
	}
}

// A course is what every rank runs. Rank 0 notes the times, and calls lap between the stages.
type course struct {
	repeats                 int
	began                   time.Time
	start, allReduce, split time.Duration
	lap                     func(stage string)
}

func (c *course) run(ctx context.Context, world *topology.Comm) error {
	stage := func(name string, took *time.Duration, repeats int, step func() error) error {
		for range repeats {
			if err := step(); err != nil {
				return err
			}
		}
		if world.Rank() == 0 {
			*took = time.Since(c.began) / time.Duration(repeats)
			c.lap(name)
		}
		err := collectives.Barrier(ctx, world)
		if world.Rank() == 0 {
			c.began = time.Now()
		}
		return err
	}
	return errors.Join(
		stage("start", &c.start, 1, func() error { return collectives.Barrier(ctx, world) }),
		stage("allreduce", &c.allReduce, c.repeats, func() error {
			_, err := collectives.AllReduce(ctx, world, 1.0, collectives.Sum)
			return err
		}),
		stage("split", &c.split, 1+c.repeats/4, func() error {
			_, err := world.Split(ctx, world.Rank()%2, world.Rank())
			return err
		}))
}

func growRanks() error {
	fmt.Print("\n### Growth with ranks, in one process (`growth`)\n\n",
		"| ranks | start, µs a rank | allreduce, µs a rank | split, µs a rank | idle bytes a rank |\n|--:|--:|--:|--:|--:|\n")
	ctx := context.Background()
	node, err := embedded.Start(ctx, embedded.Config{})
	if err != nil {
		return err
	}
	for _, size := range []int{2, 10, 100, 1000, 10_000, 100_000} {
		before, idle := inUse(), int64(0)
		c := course{repeats: 10 + 200_000/size, began: time.Now(), lap: func(stage string) {
			if stage == "allreduce" {
				idle = inUse() - before
			}
		}}
		if err := topology.Run(ctx, node.System(), size, c.run); err != nil {
			return err
		}
		each := func(d time.Duration) float64 { return d.Seconds() * 1e6 / float64(size) }
		memory := "" // a few ranks vanish in the allocator's rounding
		if size >= 1000 {
			memory = fmt.Sprint(idle / int64(size))
		}
		fmt.Printf("| %d | %.1f | %.2f | %.2f | %s |\n", size, each(c.start), each(c.allReduce), each(c.split), memory)
	}
	return node.Close(ctx)
}

func inUse() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func growNodes() error {
	fmt.Print("\n### Growth with nodes, one rank each (`growth`)\n\n",
		"| nodes | start, ms | allreduce, µs | split, µs |\n|--:|--:|--:|--:|\n")
	for _, count := range []int{2, 4, 16, 64} {
		if err := measureNodes(count); err != nil {
			return fmt.Errorf("%d nodes: %w", count, err)
		}
	}
	return nil
}

var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

func measureNodes(count int) error {
	c := course{repeats: 4 + 2000/count, lap: func(string) {}}
	err := withNodes(count, natsbus.Config{}, func(nodes []*embedded.Node) error {
		c.began = time.Now()
		return runOn(nodes, count, c.run)
	})
	if err == nil {
		fmt.Printf("| %d | %.1f | %d | %d |\n", count, c.start.Seconds()*1e3, c.allReduce.Microseconds(), c.split.Microseconds())
	}
	return err
}

// withNodes starts a server and its nodes for as long as f takes.
func withNodes(count int, cfg natsbus.Config, f func([]*embedded.Node) error) (err error) {
	ctx := context.Background()
	server, err := embedded.Start(ctx, embedded.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close(ctx)) }()
	var nodes []*embedded.Node
	for i := range count {
		cfg.Node, cfg.Logger = fmt.Sprintf("n%04d", i), warnings
		node, startErr := embedded.Start(ctx, embedded.Config{URL: server.URL(), Bus: cfg})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, node.Close(ctx)) }()
		nodes = append(nodes, node)
	}
	return f(nodes)
}

func runOn(nodes []*embedded.Node, size int, body func(context.Context, *topology.Comm) error) error {
	return inParallel(len(nodes), func(i int) error {
		return topology.Run(context.Background(), nodes[i].System(), size, body, topology.Across("growth", len(nodes)))
	})()
}
