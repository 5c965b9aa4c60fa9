// Growth prints how time, memory and traffic grow with the ranks of one process, and with nodes.
//
// The nodes all live in this process, each with a TCP connection of its own to one server.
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
	"sync"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func main() {
	mostNodes := flag.Int("nodes", 1024, "stop at this many nodes")
	flag.Parse()
	if err := errors.Join(growRanks(), growNodes(*mostNodes)); err != nil {
		log.Fatal(err)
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

func growNodes(most int) error {
	fmt.Print("\n### Growth with nodes, one rank each (`growth`)\n\n",
		"Traffic is what a node publishes, acknowledgements and heartbeats included: the mean, and the most.\n\n",
		"| nodes | start, ms | allreduce, µs | split, µs | messages to start | KiB to start | messages an allreduce | bytes an allreduce | messages an idle second |\n",
		"|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, count := range []int{2, 4, 16, 64, 1024} {
		if count > most {
			break
		}
		if err := measureNodes(count); err != nil {
			return fmt.Errorf("%d nodes: %w", count, err)
		}
	}
	return nil
}

var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

func measureNodes(count int) (err error) {
	ctx := context.Background()
	server, err := embedded.Start(ctx, embedded.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close(ctx)) }()
	var nodes []*embedded.Node
	for i := range count {
		node, startErr := embedded.Start(ctx, embedded.Config{URL: server.URL(), Bus: natsbus.Config{Node: fmt.Sprintf("n%04d", i), Logger: warnings}})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, node.Close(ctx)) }()
		nodes = append(nodes, node)
	}

	meter := meter{nodes: nodes, messages: make([]uint64, count), bytes: make([]uint64, count)}
	traffic := map[string]reading{}
	c := course{repeats: 4 + 2000/count, began: time.Now(), lap: func(stage string) {
		if traffic[stage] = meter.read(); stage == "split" {
			time.Sleep(time.Second) // for the last acknowledgements
			meter.read()
			time.Sleep(time.Second)
			traffic["idle"] = meter.read()
		}
	}}
	errs := make([]error, count)
	var wg sync.WaitGroup
	for i, node := range nodes {
		wg.Go(func() { errs[i] = topology.Run(ctx, node.System(), count, c.run, topology.Across("growth", count)) })
	}
	wg.Wait()
	if errs[0] != nil {
		return errs[0]
	}
	calls := float64(c.repeats)
	fmt.Printf("| %d | %.1f | %d | %d | %s | %s | %s | %s | %s |\n", count,
		c.start.Seconds()*1e3, c.allReduce.Microseconds(), c.split.Microseconds(),
		traffic["start"].messages.per(1), traffic["start"].bytes.per(1024),
		traffic["allreduce"].messages.per(calls), traffic["allreduce"].bytes.per(calls), traffic["idle"].messages.per(1))
	return errors.Join(errs...)
}

// A meter reads what the nodes have published since it was last read.
type meter struct {
	nodes           []*embedded.Node
	messages, bytes []uint64
}

type reading struct{ messages, bytes load }

type load struct{ mean, most float64 }

func (m *meter) read() (r reading) {
	add := func(l *load, last *uint64, now uint64) {
		grown := float64(now - *last)
		l.mean, l.most, *last = l.mean+grown/float64(len(m.nodes)), max(l.most, grown), now
	}
	for i, node := range m.nodes {
		stats := node.Conn().Stats()
		add(&r.messages, &m.messages[i], stats.OutMsgs)
		add(&r.bytes, &m.bytes[i], stats.OutBytes)
	}
	return r
}

func (l load) per(unit float64) string { return fmt.Sprintf("%.1f, %.0f", l.mean/unit, l.most/unit) }
