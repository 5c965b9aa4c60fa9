package collectives_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

// An element's size divides no stripe, and there are enough for two stripes and a part.
func TestSlicesOfSeveralStripes(t *testing.T) {
	type element [125]int
	const size, each = 5, 500
	sum := func(acc, in []element) {
		for i := range acc {
			acc[i][124] += in[i][124]
		}
	}
	troupetest.Run(t, size, func(ctx context.Context, c *topology.Comm) error {
		me, buf := c.Rank(), make([]element, size*each)
		value := func(rank, i int) int { return (rank + 1) * (i + 1) }
		sumBelow := func(ranks, i int) int { return ranks * (ranks + 1) / 2 * (i + 1) }
		var errs []error
		check := func(name string, call func() ([]element, error), want func(i int) int) {
			for i := range buf {
				buf[i][124] = value(me, i)
			}
			got, err := call()
			for i := 0; i < len(got) && err == nil; i++ {
				if got[i][124] != want(i) {
					err = fmt.Errorf("%s: element %d is %d, want %d", name, i, got[i][124], want(i))
				}
			}
			errs = append(errs, err)
		}
		check("broadcast", func() ([]element, error) { return buf, collectives.BroadcastSlice(ctx, c, 2, buf) },
			func(i int) int { return value(2, i) })
		check("allgather", func() ([]element, error) { return buf, collectives.AllGatherSlice(ctx, c, buf) },
			func(i int) int { return value(i/each, i) })
		check("alltoall", func() ([]element, error) { return buf, collectives.AllToAllSlice(ctx, c, buf) },
			func(i int) int { return value(i/each, me*each+i%each) })
		check("allreduce", func() ([]element, error) { return buf, collectives.AllReduceSlice(ctx, c, buf, sum) },
			func(i int) int { return sumBelow(size, i) })
		check("reduce", func() ([]element, error) { return buf, collectives.ReduceSlice(ctx, c, 3, buf, sum) },
			func(i int) int {
				if me == 3 {
					return sumBelow(size, i)
				}
				return value(me, i)
			})
		check("exscan", func() ([]element, error) { return buf, collectives.ExScanSlice(ctx, c, buf, sum) },
			func(i int) int { return sumBelow(me, i) })
		check("reducescatter", func() ([]element, error) {
			return collectives.ReduceScatter(ctx, c, buf, []int{each, each, each, each, each}, sum)
		}, func(i int) int { return sumBelow(size, me*each+i) })
		return errors.Join(errs...)
	})
}
