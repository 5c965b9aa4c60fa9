package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A cliff is a step whose cost must not depend on n: the depth of a chain, or how many others wait.
type cliff struct {
	name    string
	measure func(n int) (step time.Duration, err error)
}

var cliffs = []cliff{
	{"a rank's `Split` into pairs and `Barrier`, of n on 3 nodes", splitIntoPairs},
	{"a `Barrier` on 2 nodes, after n nested `Dup`s", deepBarrier},
	{"one of n nested `Dup`s and its first use, after a `Revoke`", dupsAfterAFault},
	{"a round trip beside n receives of other tags", beside(pingPong)},
	{"a `Dup` and `Free` beside n receives", beside(func(_ context.Context, c *topology.Comm) error { c.Dup().Free(); return nil })},
	{"a message to the newest of n receives", newestFirst},
	{"a message to a full mailbox, from one of n goroutines", crowdedSends(false)},
	{"a message to a full mailbox, from one of n ranks", crowdedSends(true)},
	{"an `Ask` in a chain of n", askChain},
	{"a `Tell` to a full mailbox, from one of n goroutines", crowdedTells(false)},
	{"the same through NATS", crowdedTells(true)},
	{"an `Exit` for one of n watches", watches},
	{"the life of an actor in a line of n descendants", descendants},
}

func growCliffs(most int) error {
	sizes := []int{most / 100, most / 10, most}
	fmt.Printf("\n### Growth with chains and crowds, in µs a step (`growth`)\n\n| step | n = %d | %d | %d |\n|---|--:|--:|--:|\n", sizes[0], sizes[1], sizes[2])
	for _, c := range cliffs {
		fmt.Print("| ", c.name, " |")
		for _, n := range sizes {
			step, err := c.measure(n)
			if err != nil {
				return fmt.Errorf("%s, with n = %d: %w", c.name, n, err)
			}
			fmt.Printf(" %.2f |", step.Seconds()*1e6)
		}
		fmt.Println()
	}
	return nil
}

// perStep returns the mean time of so many steps, which run does all together.
func perStep(steps int, run func() error) (time.Duration, error) {
	began := time.Now()
	err := run()
	return time.Since(began) / time.Duration(steps), err
}

func repeat(times int, step func() error) error {
	for range times {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// inParallel starts n goroutines, and returns what waits for them.
func inParallel(n int, f func(i int) error) (wait func() error) {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = f(i) })
	}
	return func() error {
		wg.Wait()
		return errors.Join(errs...)
	}
}

// timeJob runs a job whose ranks each return a time, and returns that of rank 0.
func timeJob(nodes, size int, cfg natsbus.Config, body func(context.Context, *topology.Comm) (time.Duration, error)) (took time.Duration, err error) {
	timed := func(ctx context.Context, c *topology.Comm) error {
		if err := collectives.Barrier(ctx, c); err != nil {
			return err
		}
		own, err := body(ctx, c)
		if c.Rank() == 0 {
			took = own
		}
		return err
	}
	err = withNodes(nodes, cfg, func(nodes []*embedded.Node) error { return runOn(nodes, size, timed) })
	return took, err
}

// splitIntoPairs has each pair span two nodes, so that whichever node is ahead sends packets early.
func splitIntoPairs(n int) (time.Duration, error) {
	return timeJob(3, n, natsbus.Config{}, func(ctx context.Context, c *topology.Comm) (time.Duration, error) {
		return perStep(n, func() error {
			pair, err := c.Split(ctx, c.Rank()%(n/2), 0)
			return errors.Join(err, collectives.Barrier(ctx, pair), collectives.Barrier(ctx, c))
		})
	})
}

func deepBarrier(n int) (time.Duration, error) {
	const steps = 1000
	return timeJob(2, 2, natsbus.Config{}, func(ctx context.Context, c *topology.Comm) (time.Duration, error) {
		for range n {
			next := c.Dup()
			c.Free()
			c = next
		}
		barrier := func() error { return collectives.Barrier(ctx, c) }
		if err := barrier(); err != nil {
			return 0, err
		}
		return perStep(steps, func() error { return repeat(steps, barrier) })
	})
}

func dupsAfterAFault(n int) (time.Duration, error) {
	return timeJob(1, 1, natsbus.Config{}, func(ctx context.Context, c *topology.Comm) (time.Duration, error) {
		c.Dup().Revoke()
		return perStep(n, func() error {
			return repeat(n, func() error {
				c = c.Dup()
				return collectives.Barrier(ctx, c)
			})
		})
	})
}

func recv(ctx context.Context, c *topology.Comm, from, tag int) error {
	_, _, err := topology.Recv[int](ctx, c, from, tag)
	return err
}

func pingPong(ctx context.Context, c *topology.Comm) error {
	if c.Rank() == 0 {
		return errors.Join(topology.Send(ctx, c, 1, 0, 0), recv(ctx, c, 1, 0))
	}
	return errors.Join(recv(ctx, c, 0, 0), topology.Send(ctx, c, 0, 0, 0))
}

// listen has a goroutine of rank 0 wait for each tag from 1 to n. release ends them, the newest first.
func listen(ctx context.Context, c *topology.Comm, n int) (release func() error) {
	if c.Rank() > 0 {
		return func() error { return nil }
	}
	var started sync.WaitGroup
	started.Add(n)
	wait := inParallel(n, func(i int) error {
		started.Done()
		return recv(ctx, c, 0, 1+i)
	})
	started.Wait()
	return func() error {
		for tag := n; tag > 0; tag-- {
			if err := topology.Send(ctx, c, 0, tag, 0); err != nil {
				return err
			}
		}
		return wait()
	}
}

func beside(step func(context.Context, *topology.Comm) error) func(int) (time.Duration, error) {
	const steps = 10_000
	return func(n int) (time.Duration, error) {
		return timeJob(1, 2, natsbus.Config{}, func(ctx context.Context, c *topology.Comm) (time.Duration, error) {
			release := listen(ctx, c, n)
			took, err := perStep(steps, func() error { return repeat(steps, func() error { return step(ctx, c) }) })
			return took, errors.Join(err, release())
		})
	}
}

func newestFirst(n int) (time.Duration, error) {
	return timeJob(1, 1, natsbus.Config{}, func(ctx context.Context, c *topology.Comm) (time.Duration, error) {
		return perStep(n, listen(ctx, c, n))
	})
}

// crowdedSends has n senders send two messages each to a mailbox that holds only a few.
func crowdedSends(ranks bool) func(int) (time.Duration, error) {
	return func(n int) (time.Duration, error) {
		size, goroutines := 2, n
		if ranks {
			size, goroutines = 1+n, 1
		}
		return timeJob(1, size, natsbus.Config{MailboxBytes: 1000}, func(ctx context.Context, c *topology.Comm) (took time.Duration, err error) {
			if c.Rank() == 0 {
				took, err = perStep(2*n, func() error {
					return repeat(2*n, func() error { return recv(ctx, c, topology.AnySource, 0) })
				})
			} else {
				err = inParallel(goroutines, func(int) error {
					return repeat(2, func() error { return topology.Send(ctx, c, 0, 0, 0) })
				})()
			}
			return took, errors.Join(err, collectives.Barrier(ctx, c))
		})
	}
}
