package window_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/conformance"
	"github.com/troupe/troupe/topology"
)

type windowCase struct {
	conformance.Header
	Memory [][]int64
	Epochs [][]struct {
		Op                            string
		Origin, Target, Offset, Count int
		Data                          []int64
	}
	Want struct {
		Gets   [][][]int64
		Memory [][]int64
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.BySize(t, conformance.Load[windowCase](t, "window.jsonl"), func(t *testing.T, size int, cases []windowCase) {
		troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
			for _, c := range cases {
				if err := c.run(ctx, world); err != nil {
					return fmt.Errorf("%s: %w", c.ID, err)
				}
			}
			return nil
		})
	})
}

func (c *windowCase) run(ctx context.Context, world *topology.Comm) error {
	if c.Kind != "fence" {
		return fmt.Errorf("unknown kind %q", c.Kind)
	}
	local := slices.Clone(c.Memory[world.Rank()])
	w, err := window.New(ctx, world, local)
	if err != nil {
		return err
	}
	for e, epoch := range c.Epochs {
		var got, want [][]int64
		gets := 0
		for _, a := range epoch {
			if a.Op == "get" {
				gets++
			}
			if a.Origin != world.Rank() {
				continue
			}
			switch a.Op {
			case "get":
				dst := make([]int64, a.Count)
				w.Get(dst, a.Target, a.Offset)
				got, want = append(got, dst), append(want, c.Want.Gets[e][gets-1])
			case "put":
				w.Put(a.Data, a.Target, a.Offset)
			case "acc_sum":
				window.Accumulate(w, a.Data, a.Target, a.Offset, window.Sum)
			case "acc_max":
				window.Accumulate(w, a.Data, a.Target, a.Offset, window.Max)
			default:
				return fmt.Errorf("unknown op %q", a.Op)
			}
		}
		if err := w.Fence(ctx); err != nil {
			return err
		}
		if !slices.EqualFunc(got, want, slices.Equal) {
			return fmt.Errorf("epoch %d: got %v, want %v", e, got, want)
		}
	}
	if want := c.Want.Memory[world.Rank()]; !slices.Equal(local, want) {
		return fmt.Errorf("memory is %v, want %v", local, want)
	}
	return w.Close(ctx)
}
