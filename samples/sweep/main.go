// Sweep simulates an epidemic for every point of a grid of parameters, as a parallel map over a named
// pool. Alone, it needs nothing else:
//
//	go run ./samples/sweep run -out results.csv
//
// With NATS_URL set, workers on any number of hosts share the points. They may join, leave and crash
// while it runs, and the file is the same.
//
//	sweep worker
//	sweep run -contact 0.1:1:1000 -recovery 0.05:0.5:1000 -out results.csv
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
)

const usage = `usage: sweep run [-contact FROM:TO:COUNT] [-recovery FROM:TO:COUNT] [-days N] [-out FILE] [-slots N]
       sweep worker [-slots N]
`

func main() {
	flags := flag.NewFlagSet("sweep", flag.ExitOnError)
	g := grid{contact: axis{0.1, 1, 100}, recovery: axis{0.05, 0.5, 100}}
	flags.Var(&g.contact, "contact", "infections a day by one case, as `FROM:TO:COUNT`")
	flags.Var(&g.recovery, "recovery", "share of cases that recover in a day, as `FROM:TO:COUNT`")
	flags.IntVar(&g.days, "days", 365, "simulate `N` days")
	output := flags.String("out", "", "write the results to `FILE`, not to standard output")
	slots := flags.Int("slots", 64, "run `N` points at once over all hosts; give each the same")
	flags.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flags.PrintDefaults()
	}
	command := ""
	if len(os.Args) > 1 {
		command = os.Args[1]
		_ = flags.Parse(os.Args[2:]) // exits if it fails
	}
	if command != "run" && command != "worker" || flags.NArg() > 0 {
		flags.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := withSystem(ctx, command == "worker", func(sys *actor.System) error {
		if command == "worker" {
			return work(ctx, sys, *slots, os.Stderr)
		}
		return toFile(*output, func(out io.Writer) error { return run(ctx, sys, *slots, g, out, os.Stderr) })
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sweep:", err)
		os.Exit(1)
	}
}

func withSystem(ctx context.Context, shared bool, f func(*actor.System) error) error {
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	if shared && cfg.URL+cfg.Listen+cfg.ClusterListen == "" {
		return errors.New("no other process could reach this worker: set NATS_URL")
	}
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	err = f(node.System())
	closing, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(err, node.Close(closing))
}

func toFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return write(os.Stdout)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return fmt.Errorf("%s is incomplete: %w", path, err)
	}
	return nil
}

// join makes this process one of the pool's hosts.
func join(ctx context.Context, sys *actor.System, slots int) (*actor.Pool[Model], error) {
	return actor.SpawnPool(ctx, sys, slots, func(context.Context) (Model, error) { return Model{}, nil }, actor.Name("sweep"))
}

// work hosts a share of the pool until ctx ends. If the others take it for dead, it joins again.
func work(ctx context.Context, sys *actor.System, slots int, status io.Writer) error {
	for {
		pool, err := join(ctx, sys, slots)
		if err == nil {
			fmt.Fprintln(status, "working as", sys.Bus().Self())
			err = pool.Wait(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, natsbus.ErrEvicted) {
			return err
		}
	}
}
