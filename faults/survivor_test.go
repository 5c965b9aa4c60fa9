//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// What a survivor does until it is hit, beside the calls.
const (
	shrinking = "shrink"
	agreeing  = "agree"
	admitting = "admit"
	joining   = "join"
)

type survivorArgs struct {
	shape
	Task string // one of the above, or the name of a call
	Left int    // it ends once at most this many nodes are left
	Cold bool   // the arbiter is first used after the fault
	Hold bool   // after a failure, it waits to be told to shrink
}

// survivor repeats its task, and shrinks whenever that fails.
func survivor(args survivorArgs) error {
	return args.run(func(ctx context.Context, c *topology.Comm) (err error) {
		if !args.Cold {
			if _, err := c.Agree(ctx, true); err != nil {
				return err
			}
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
			case len(left) <= args.Left:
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
	}, topology.Survive())
}

// attempt does the task once, and returns the nodes that took part.
func (args survivorArgs) attempt(ctx context.Context, c *topology.Comm) (nodes []string, err error) {
	switch args.Task {
	case shrinking:
	case agreeing:
		var all bool
		if all, err = c.Agree(ctx, true); err == nil && !all {
			err = errors.New("agree: a rank has failed")
		}
	case admitting, joining:
		if args.Task == admitting {
			c, err = c.Admit(ctx, "door", 1)
		} else {
			c, err = c.Join(ctx, "door")
		}
		if err == nil {
			err = collectives.Barrier(ctx, c)
		}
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

func nodesOf(c *topology.Comm) []string {
	var nodes []string
	for rank := range c.Size() {
		nodes = append(nodes, c.Node(rank))
	}
	return slices.Compact(nodes)
}
