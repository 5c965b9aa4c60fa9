// Grow builds one communicator out of programs that are started one by one, in any order. After each
// arrival all ranks add up their numbers, and the master prints the result.
//
//	troupe serve                  # prints the variables that each of the others needs
//	grow master -workers 3
//	grow worker                   # three times
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// door is the name under which master and workers meet.
const door = "grow"

const usage = "usage: grow master [-workers N]\n       grow worker"

func main() {
	body, err := parse(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "grow: %v\n%s\n", err, usage)
		os.Exit(2)
	}
	if err := run(body); err != nil {
		fmt.Fprintln(os.Stderr, "grow:", err)
		os.Exit(1)
	}
}

type role = func(ctx context.Context, world *topology.Comm) error

func parse(args []string) (role, error) {
	if len(args) == 1 && args[0] == "worker" {
		return worker, nil
	}
	if len(args) == 0 || args[0] != "master" {
		return nil, errors.New("say either master or worker")
	}
	flags := flag.NewFlagSet("grow master", flag.ExitOnError)
	workers := flags.Int("workers", 3, "wait for `N` workers")
	_ = flags.Parse(args[1:]) // it exits on an error
	if *workers < 0 || flags.NArg() > 0 {
		return nil, errors.New("the master takes only -workers, with a number that is not negative")
	}
	return func(ctx context.Context, world *topology.Comm) error { return admit(ctx, world, *workers) }, nil
}

func run(body role) error {
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	if cfg.URL == "" && cfg.Listen == "" && cfg.ClusterListen == "" {
		return errors.New(`master and workers cannot reach each other: set NATS_URL to a server that all use, such as that of "troupe serve"`)
	}
	// "troupe serve" prints these too, but here each process is a job of its own.
	if err := errors.Join(os.Unsetenv("TROUPE_JOB"), os.Unsetenv("TROUPE_NODES")); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return embedded.Run(ctx, 1, body)
}

func worker(ctx context.Context, world *topology.Comm) error {
	all, err := world.Join(ctx, door)
	if err != nil {
		return err
	}
	workers, err := greet(ctx, all, 0)
	if err != nil {
		return err
	}
	return admit(ctx, all, workers)
}

// admit grows all by one worker at a time. Admit is collective, so those that have come take part.
func admit(ctx context.Context, all *topology.Comm, workers int) (err error) {
	for err == nil && all.Size() <= workers {
		if all, err = all.Admit(ctx, door, 1); err == nil {
			_, err = greet(ctx, all, workers)
		}
	}
	return err
}

// greet is what all ranks do after an arrival. It tells the newcomer how many workers are wanted.
func greet(ctx context.Context, all *topology.Comm, workers int) (int, error) {
	sum, err := collectives.AllReduce(ctx, all, all.Rank(), collectives.Sum)
	if err != nil {
		return 0, err
	}
	if all.Rank() == 0 {
		fmt.Println("size", all.Size(), "sum", sum)
	}
	return collectives.Broadcast(ctx, all, 0, workers)
}
