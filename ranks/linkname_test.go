//go:build !nolinkname

package ranks_test

import (
	"context"
	"runtime/pprof"
	"testing"

	"github.com/troupe/troupe/ranks"
)

func TestChildGoroutinesInheritTheRank(t *testing.T) {
	asRankOne(t, func(context.Context) {
		got := make(chan int)
		go func() { go func() { got <- ranks.Current() }() }()
		if rank := <-got; rank != 1 {
			t.Errorf("a grandchild has rank %d", rank)
		}
	})
}

func TestRankSurvivesProfilerLabels(t *testing.T) {
	var local ranks.Local[int]
	asRankOne(t, func(ctx context.Context) {
		mine := local.Get()
		pprof.Do(ctx, pprof.Labels("phase", "solve"), func(context.Context) {
			if ranks.Current() != 1 || local.Get() != mine {
				t.Error("the seat is lost inside pprof.Do")
			}
		})
		if ranks.Current() != 1 {
			t.Error("the seat is lost after pprof.Do")
		}
	})
	pprof.Do(t.Context(), pprof.Labels("rank", "1"), func(context.Context) {
		if seat, ok := ranks.Here(); ok {
			t.Errorf("a user's label passes for %+v", seat)
		}
	})
}

func TestLookupsDoNotAllocate(t *testing.T) {
	var local ranks.Local[int]
	asRankOne(t, func(ctx context.Context) {
		if n := testing.AllocsPerRun(100, func() { *local.Get() = ranks.Current() + *local.Of(ctx) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}
