package window_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

var badSpans = []struct{ rank, offset, count int }{
	{1, 4, 1}, {1, -1, 1}, {1, 3, 2}, {1, 5, 0}, {1, math.MaxInt, 2}, {1, math.MinInt, 1},
	{0, 0, 5}, {6, 0, 1}, {-1, 0, 1}, {topology.NoRank, 0, 0},
}

var queuers = map[string]func(w *window.Window[int], buf []int, rank, offset int){
	"get": (*window.Window[int]).Get,
	"put": (*window.Window[int]).Put,
	"accumulate": func(w *window.Window[int], buf []int, rank, offset int) {
		window.Accumulate(w, buf, rank, offset, window.Sum)
	},
}

var verbs = []string{"get", "put", "accumulate"}

func TestBadAccessFailsTheFenceOnAllRanksAndChangesNothing(t *testing.T) {
	run(t, 6, 4, func(r rank[int]) {
		for _, verb := range verbs {
			for _, bad := range badSpans {
				got := []int{-1}
				r.Get(got, r.next(), 0)
				r.Put([]int{9}, r.next(), 0)
				if r.id == 2 || r.id == 4 {
					queuers[verb](r.Window, []int{1, 2, 3, 4, 5}[:bad.count], bad.rank, bad.offset)
				}
				fails(r.Fence(r.ctx), window.ErrRange,
					"fence on world/window1: rank 2: "+verb, fmt.Sprintf("index %d of rank %d (errors_test.go:", bad.offset, bad.rank))
				equal(got[0], -1)
			}
		}
		r.fence()
		equal(r.local, make([]int, 4))
		r.Put([]int{9}, r.next(), 3)
		r.fence()
		equal(r.local, []int{0, 0, 0, 9})
	})
}

func TestBadAccessFailsItsUnlockAndChangesNothing(t *testing.T) {
	run(t, 6, 4, func(r rank[int]) {
		for _, verb := range verbs {
			for _, bad := range badSpans[:6] {
				must(r.Lock(r.ctx, 1, window.Exclusive))
				r.Put([]int{9}, 1, 0)
				queuers[verb](r.Window, []int{1, 2}[:bad.count], bad.rank, bad.offset)
				fails(r.Unlock(r.ctx, 1), window.ErrRange,
					fmt.Sprintf("rank %d: %s", r.id, verb), fmt.Sprintf("index %d of rank 1", bad.offset), "exposes 4 elements")
			}
		}
		r.fence()
		equal(r.local, make([]int, 4))
	})
}

func TestFlushReportsOnlyItsOwnRanksBadAccess(t *testing.T) {
	run(t, 3, 1, func(r rank[int]) {
		if r.id == 0 {
			r.Put([]int{1}, 1, 0)
			r.Put([]int{1}, 1, 1)
			r.Put([]int{2}, 2, 0)
			must(r.Flush(r.ctx, 2))
			fails(r.Flush(r.ctx, 1), window.ErrRange, "index 1 of rank 1")
			r.Put([]int{1}, 3, 0)
			fails(r.Flush(r.ctx, 1), window.ErrRange, "index 0 of rank 3", "the ranks are 0 to 2")
			fails(r.Flush(r.ctx, 3), window.ErrRange, "flush of rank 3")
		}
		r.fence()
		equal(r.local[0], []int{0, 0, 2}[r.id])
	})
}

func TestMisusedLocksAndAtomics(t *testing.T) {
	run(t, 3, 2, func(r rank[float64]) {
		self := fmt.Sprintf("rank %d: ", r.id)
		fails(r.Unlock(r.ctx, 1), nil, self+"unlock of rank 1", "call Lock first")
		must(r.Lock(r.ctx, 1, window.Shared))
		fails(r.Lock(r.ctx, 1, window.Shared), nil, self+"lock of rank 1", "call Unlock first")
		must(r.Unlock(r.ctx, 1))
		fails(r.Unlock(r.ctx, 1), nil, "call Lock first")
		fails(r.Lock(r.ctx, 3, window.Shared), window.ErrRange, "lock of rank 3")
		fails(r.Unlock(r.ctx, -1), window.ErrRange, "unlock of rank -1")
		fails(r.Lock(r.ctx, 1, 2), nil, "Mode(2) is neither")

		fails(errorOf(window.FetchAndOp(r.ctx, r.Window, 1, 1, 2, window.Sum)), window.ErrRange, self+"index 2 of rank 1")
		fails(errorOf(window.CompareAndSwap(r.ctx, r.Window, 0, 1, 3, 0)), window.ErrRange, "index 0 of rank 3")
		fails(errorOf(window.FetchAndOp(r.ctx, r.Window, 1, 1, 0, window.BitXor)), nil,
			"float64 has no BitXor: use one of [Sum Product Min Max Replace]")
		window.Accumulate(r.Window, []float64{1}, 1, 0, 256)
		fails(r.Fence(r.ctx), nil, "rank 0: accumulate", "has no Op(256)")

		cancelled, cancel := context.WithCancel(r.ctx)
		cancel()
		fails(errorOf(window.FetchAndOp(cancelled, r.Window, 1, 1, 0, window.Sum)), context.Canceled)
		r.fence()
		equal(r.local, []float64{0, 0})
		equal([]int{r.Len(-1), r.Len(2), r.Len(3)}, []int{0, 2, 0})
	})
}

func TestUseAfterClose(t *testing.T) {
	troupetest.Run(t, 3, with(2, func(r rank[int]) {
		must(r.Close(r.ctx))
		self := fmt.Sprintf("rank %d: ", r.id)
		buf := []int{5}
		for _, verb := range verbs {
			queuers[verb](r.Window, buf, 2, 1)
			fails(r.Fence(r.ctx), window.ErrClosed, self+verb+" of index 1 of rank 2")
			queuers[verb](r.Window, buf, 2, 1)
			fails(r.Flush(r.ctx, 2), window.ErrClosed, self+verb+" of index 1 of rank 2")
		}
		fails(r.Fence(r.ctx), window.ErrClosed, self)
		fails(r.Lock(r.ctx, 2, window.Shared), window.ErrClosed, self+"lock of rank 2")
		fails(r.Unlock(r.ctx, 2), window.ErrClosed, self+"unlock of rank 2")
		fails(errorOf(window.FetchAndOp(r.ctx, r.Window, 1, 2, 1, window.Sum)), window.ErrClosed, self+"index 1 of rank 2")
		fails(errorOf(window.CompareAndSwap(r.ctx, r.Window, 0, 1, 2, 1)), window.ErrClosed, self+"index 1 of rank 2")
		fails(r.Close(r.ctx), window.ErrClosed)
		r.barrier()
		equal([][]int{r.local, buf}, [][]int{{0, 0}, {5}})
	}))
}

func TestRanksThatDisagree(t *testing.T) {
	troupetest.Run(t, 3, with(1, func(r rank[int]) {
		types, kinds := r.world.Dup(), r.world.Dup()
		if r.id == 2 {
			fails(errorOf(window.New(r.ctx, types, []float64{})), topology.ErrMismatch, "int", "float64")
			fails(collectives.Barrier(r.ctx, kinds), topology.ErrMismatch, "newwindow", "barrier")
			fails(r.Close(r.ctx), topology.ErrMismatch, "rank 0 calls fence", "rank 2 calls close")
		} else {
			fails(errorOf(window.New(r.ctx, types, []int{})), topology.ErrMismatch, "int", "float64")
			fails(errorOf(window.New(r.ctx, kinds, []int{})), topology.ErrMismatch, "newwindow", "barrier")
			fails(r.Fence(r.ctx), topology.ErrMismatch, "rank 0 calls fence (errors_test.go:", "rank 2 calls close")
			fails(r.Lock(r.ctx, 0, window.Shared), topology.ErrRevoked)
		}
		fails(errorOf(window.New(r.ctx, nil, []int{})), nil, "nil communicator")
		r.barrier()
	}))
}

func TestCancelledCloseStillWithdrawsTheMemory(t *testing.T) {
	troupetest.Run(t, 3, with(1, func(r rank[int]) {
		if r.id == 1 {
			r.hear(0)
			r.hear(2)
			cancelled, cancel := context.WithCancel(r.ctx)
			cancel()
			fails(r.Close(cancelled), context.Canceled)
			r.local[0] = -1
			r.barrier()
			equal(r.local[0], -1)
			return
		}
		r.tell(1)
		var err error
		for err == nil {
			_, err = window.FetchAndOp(r.ctx, r.Window, 1, 1, 0, window.Sum)
		}
		fails(err, topology.ErrRevoked, "rank 1 gave up")
		r.barrier()
	}))
}

func TestAccessToARankThatHasReturned(t *testing.T) {
	troupetest.Run(t, 3, with(1, func(r rank[int]) {
		if r.id == 1 {
			return
		}
		_, _, err := topology.Recv[bool](r.ctx, r.world, 1, 0)
		fails(err, topology.ErrFinished)
		fails(errorOf(window.FetchAndOp(r.ctx, r.Window, 1, 1, 0, window.Sum)), topology.ErrFinished, "rank 1", "call Close")
		fails(r.Lock(r.ctx, 1, window.Shared), topology.ErrFinished, "rank 1")
		r.Put([]int{1}, 1, 0)
		fails(r.Flush(r.ctx, 1), topology.ErrFinished, "rank 1")
		r.tell(2 - r.id)
		r.hear(2 - r.id)
		fails(r.Fence(r.ctx), topology.ErrFinished, "rank 1")
	}))
}

func TestAccessPastTheMessageLimit(t *testing.T) {
	job := with(1<<15, func(r rank[int64]) {
		r.Get(make([]int64, 1<<15), r.next(), 0)
		fails(r.Fence(r.ctx), natsbus.ErrTooLarge, "rank 0: get")
		got := make([]int64, 1<<15)
		for i := 0; i < len(got); i += 1 << 10 {
			r.Get(got[i:][:1<<10], r.next(), i)
		}
		must(r.Close(r.ctx))
	})
	for _, nodeOf := range [][]int{{0, 0}, {0, 1}} {
		jobtest.MustRun(t, nodeOf, job, func(cfg *natsbus.Config) { cfg.MaxMessage = 1 << 16 })
	}
}
