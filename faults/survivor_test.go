//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// What a survivor does until it is hit, beside the calls.
const (
	shrinking = "shrink"
	agreeing  = "agree"
	admitting = "admit"
	joining   = "join"
	lingering = "linger" // until it is told to stop, however many are left
)

type survivorArgs struct {
	shape
	Task    string // one of the above, or the name of a call
	Left    int    // it ends once at most this many nodes are left
	Meet    string // if it is admitting or joining, the task is done by the two jobs merged
	Fragile bool   // the job is not to survive
	Hold    bool   // after a failure, it waits to be told to shrink
}

// survivor repeats its task, and shrinks whenever that fails.
func survivor(args survivorArgs) error {
	var opts []topology.Option
	if !args.Fragile {
		opts = append(opts, topology.Survive())
	}
	return args.run(func(ctx context.Context, c *topology.Comm) (err error) {
		if args.Meet != "" {
			if c, err = meet(ctx, c, args.Meet); err != nil {
				return err
			}
		}
		if _, err := c.Agree(ctx, true); err != nil { // all have started, and found the arbiter
			return err
		}
		for first := true; ; first = false {
			left, err := args.attempt(ctx, c)
			if first && err == nil {
				report(event{Kind: "running"})
			}
			switch {
			case errors.Is(err, errWrong):
				return err
			case err != nil:
				if report(event{Kind: "failed", Text: err.Error()}); args.Hold {
					select {
					case <-told("shrink"):
					case <-ctx.Done():
					}
				}
			case len(left) <= args.Left || args.Task == lingering:
				report(event{Kind: "done", Names: left})
				return nil
			case args.Task != shrinking:
				continue
			}
			before := c.Size()
			if c, err = c.Shrink(ctx); err != nil {
				return err
			}
			if c.Size() < before {
				report(event{Kind: "shrunk", Names: nodesOf(c)})
			}
		}
	}, opts...)
}

// attempt does the task once, and returns the nodes that took part.
func (args survivorArgs) attempt(ctx context.Context, c *topology.Comm) (nodes []string, err error) {
	switch args.Task {
	case shrinking:
	case agreeing:
		err = confirm(ctx, c, nil)
	case admitting, joining:
		if c, err = meet(ctx, c, args.Task); err == nil {
			err = collectives.Barrier(ctx, c)
		}
	case lingering:
		err = linger(ctx, c)
	default:
		err = calls[slices.IndexFunc(calls, func(k call) bool { return k.name == args.Task })].make(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	if nodes = nodesOf(c); c.Size() != len(nodes)*args.Each {
		return nil, fmt.Errorf("%w: %d ranks are left on %v", errWrong, c.Size(), nodes)
	}
	return nodes, nil
}

func meet(ctx context.Context, c *topology.Comm, how string) (*topology.Comm, error) {
	if how == admitting {
		return c.Admit(ctx, "door", 1)
	}
	return c.Join(ctx, "door")
}

// confirm returns nil on all ranks or on none.
func confirm(ctx context.Context, c *topology.Comm, failure error) error {
	all, err := c.Agree(ctx, failure == nil)
	if err == nil && !all {
		err = errors.Join(errors.New("agree: a rank has failed"), failure)
	}
	return err
}

func linger(ctx context.Context, c *topology.Comm) (err error) {
	report(event{Kind: "running"})
	for stop := false; !stop && err == nil; time.Sleep(10 * time.Millisecond) {
		stop, err = collectives.AllReduce(ctx, c, wasTold("stop"), collectives.And)
	}
	return confirm(ctx, c, err)
}

func nodesOf(c *topology.Comm) []string {
	var nodes []string
	for rank := range c.Size() {
		nodes = append(nodes, c.Node(rank))
	}
	return slices.Compact(nodes)
}
