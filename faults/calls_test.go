//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/topology"
)

// errWrong is a call that succeeded with the wrong result, which no fault excuses.
var errWrong = errors.New("wrong result")

func expect(err error, right bool) error {
	if err == nil && !right {
		return errWrong
	}
	return err
}

// A call is a collective that checks its result.
type call struct {
	name string
	run  func(ctx context.Context, c *topology.Comm) error
}

// long is the length of a vector that nodes fold by segments.
const long = 40_000

func filled(n, v int) []int { return slices.Repeat([]int{v}, n) }

func upTo(n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i
	}
	return list
}

var calls = []call{
	{"barrier", collectives.Barrier},
	{"broadcast", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.Broadcast(ctx, c, c.Size()-1, c.Rank())
		return expect(err, got == c.Size()-1)
	}},
	{"gather", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.Gather(ctx, c, 0, c.Rank())
		return expect(err, c.Rank() != 0 || slices.Equal(got, upTo(c.Size())))
	}},
	{"scatter", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.Scatter(ctx, c, 0, upTo(c.Size()))
		return expect(err, got == c.Rank())
	}},
	{"reduce", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.Reduce(ctx, c, 0, 1, collectives.Sum)
		return expect(err, c.Rank() != 0 || got == c.Size())
	}},
	{"allreduce", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.AllReduce(ctx, c, 1, collectives.Sum)
		return expect(err, got == c.Size())
	}},
	{"allgather", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.AllGather(ctx, c, c.Rank())
		return expect(err, slices.Equal(got, upTo(c.Size())))
	}},
	{"alltoall", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.AllToAll(ctx, c, filled(c.Size(), c.Rank()))
		return expect(err, slices.Equal(got, upTo(c.Size())))
	}},
	{"scan", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.Scan(ctx, c, 1, collectives.Sum)
		return expect(err, got == c.Rank()+1)
	}},
	{"exscan", func(ctx context.Context, c *topology.Comm) error {
		got, err := collectives.ExScan(ctx, c, 1, collectives.Sum)
		return expect(err, got == c.Rank())
	}},
	{"exchange", func(ctx context.Context, c *topology.Comm) error {
		next := (c.Rank() + 1) % c.Size()
		got, err := collectives.Exchange(ctx, c, map[int]int{next: next})
		return expect(err, len(got) == 1 && got[(c.Rank()+c.Size()-1)%c.Size()] == c.Rank())
	}},
	{"split", func(ctx context.Context, c *topology.Comm) error {
		half, err := c.Split(ctx, c.Rank()%2, 0)
		if err == nil {
			err = collectives.Barrier(ctx, half)
		}
		return expect(err, half.Rank() == c.Rank()/2)
	}},
	{"create", func(ctx context.Context, c *topology.Comm) error {
		same, err := c.Create(ctx, upTo(c.Size()))
		return expect(err, same.Rank() == c.Rank())
	}},
	{"neighbors", func(ctx context.Context, c *topology.Comm) error {
		g, err := topology.NewGraph(ctx, c, []int{(c.Rank() + 1) % c.Size()})
		if err != nil {
			return err
		}
		got, err := collectives.NeighborAllGather(ctx, g, c.Rank())
		return expect(err, slices.Equal(got, g.Sources()))
	}},
	{"fence", func(ctx context.Context, c *topology.Comm) error {
		local := []int{-1}
		w, err := window.New(ctx, c, local)
		if err != nil {
			return err
		}
		next := (c.Rank() + 1) % c.Size()
		w.Put([]int{next}, next, 0)
		if err := w.Fence(ctx); err != nil {
			return err
		}
		return expect(w.Close(ctx), local[0] == c.Rank())
	}},
	{"long broadcast", func(ctx context.Context, c *topology.Comm) error {
		buf := filled(long, c.Rank())
		err := collectives.BroadcastSlice(ctx, c, 0, buf)
		return expect(err, slices.Equal(buf, filled(long, 0)))
	}},
	{"long allreduce", func(ctx context.Context, c *topology.Comm) error {
		buf := filled(long, 1)
		err := collectives.AllReduceSlice(ctx, c, buf, collectives.Sum)
		return expect(err, slices.Equal(buf, filled(long, c.Size())))
	}},
	{"long scan", func(ctx context.Context, c *topology.Comm) error {
		buf := filled(long, 1)
		err := collectives.ScanSlice(ctx, c, buf, collectives.Sum)
		return expect(err, slices.Equal(buf, filled(long, c.Rank()+1)))
	}},
	{"long reducescatter", func(ctx context.Context, c *topology.Comm) error {
		share := long / c.Size()
		got, err := collectives.ReduceScatter(ctx, c, filled(share*c.Size(), 1), filled(c.Size(), share), collectives.Sum)
		return expect(err, slices.Equal(got, filled(share, c.Size())))
	}},
}

func (k call) make(ctx context.Context, c *topology.Comm) error {
	if err := k.run(ctx, c); err != nil {
		return fmt.Errorf("%s: %w", k.name, err)
	}
	return nil
}
