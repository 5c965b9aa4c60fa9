package collectives_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestCallsInOneProcessDoNotAllocate(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	const size = 4
	sum := collectives.Sum[float64]
	runPlaced(t, make([]int, size), func(ctx context.Context, c *topology.Comm, k *checker) {
		count := func(name string, call func() error) {
			var failed error
			f := func() {
				if err := call(); err != nil {
					failed = err
				}
			}
			n := testkit.Allocs(c.Rank() == 0, f)
			k.want("allocations in "+name, 0.0)(n, failed)
		}
		count("Barrier", func() error { return collectives.Barrier(ctx, c) })
		count("Broadcast", func() error { return errorOf(collectives.Broadcast(ctx, c, 1, 1.0)) })
		count("AllReduce", func() error { return errorOf(collectives.AllReduce(ctx, c, 1.0, collectives.Sum)) })
		count("Reduce", func() error { return errorOf(collectives.Reduce(ctx, c, 1, 1.0, sum)) })
		count("Scan", func() error { return errorOf(collectives.Scan(ctx, c, 1.0, sum)) })
		for _, n := range []int{size, size << 12} {
			buf := make([]float64, n)
			count(fmt.Sprint("BroadcastSlice of ", n), func() error { return collectives.BroadcastSlice(ctx, c, 1, buf) })
			count(fmt.Sprint("ReduceSlice of ", n), func() error { return collectives.ReduceSlice(ctx, c, 1, buf, sum) })
			count(fmt.Sprint("AllReduceSlice of ", n), func() error { return collectives.AllReduceSlice(ctx, c, buf, sum) })
			count(fmt.Sprint("ScanSlice of ", n), func() error { return collectives.ScanSlice(ctx, c, buf, sum) })
			count(fmt.Sprint("ExScanSlice of ", n), func() error { return collectives.ExScanSlice(ctx, c, buf, sum) })
			count(fmt.Sprint("AllGatherSlice of ", n), func() error { return collectives.AllGatherSlice(ctx, c, buf) })
			count(fmt.Sprint("AllToAllSlice of ", n), func() error { return collectives.AllToAllSlice(ctx, c, buf) })
			var dst []float64
			counts, received := []int{n / 2, 0, n / 4, n / 4}, make([]int, size)
			count(fmt.Sprint("AllToAllInto of ", n), func() error { return collectives.AllToAllInto(ctx, c, &dst, buf, counts, received) })
			count(fmt.Sprint("AllGatherInto of ", n), func() error { return collectives.AllGatherInto(ctx, c, &dst, buf, received) })
			count(fmt.Sprint("GatherInto of ", n), func() error { return collectives.GatherInto(ctx, c, 1, &dst, buf, received) })
			count(fmt.Sprint("ScatterInto of ", n), func() error { return collectives.ScatterInto(ctx, c, 1, &dst, buf, counts) })
		}
	})
}
