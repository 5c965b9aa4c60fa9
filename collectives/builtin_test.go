package collectives_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

type intOp = collectives.Op[int]

func ownSum(acc, in []int) { collectives.Sum(acc, in) }

func TestDifferentOpsAreAMismatch(t *testing.T) {
	calls := map[string]func(context.Context, *topology.Comm, intOp) error{
		"AllReduce": func(ctx context.Context, c *topology.Comm, op intOp) error {
			return errorOf(collectives.AllReduce(ctx, c, c.Rank()+1, op))
		},
		"AllReduceSlice": func(ctx context.Context, c *topology.Comm, op intOp) error {
			return collectives.AllReduceSlice(ctx, c, make([]int, 100), op)
		},
		"Reduce": func(ctx context.Context, c *topology.Comm, op intOp) error {
			return errorOf(collectives.Reduce(ctx, c, 0, 1, op))
		},
		"ScanSlice": func(ctx context.Context, c *topology.Comm, op intOp) error {
			return collectives.ScanSlice(ctx, c, make([]int, 2), op)
		},
		"ReduceScatter": func(ctx context.Context, c *topology.Comm, op intOp) error {
			return errorOf(collectives.ReduceScatter(ctx, c, make([]int, c.Size()), table(c.Size(), func(int) int { return 1 }), op))
		},
	}
	sum, most := collectives.Sum[int], collectives.Max[int]
	for _, size := range []int{4, 7} {
		run(t, size, func(ctx context.Context, world *topology.Comm, k *checker) {
			for _, name := range []string{"AllReduce", "AllReduceSlice", "Reduce", "ScanSlice", "ReduceScatter"} {
				call, c, rank := calls[name], world.Dup(), world.Rank()
				k.want(name+" with Sum", 0)(0, call(ctx, c, sum))
				k.want(name+" with Sum and its equal", 0)(0, call(ctx, c, []intOp{ownSum, sum}[rank%2]))
				k.fails(name, call(ctx, c, []intOp{sum, most, most, sum}[rank%4]), topology.ErrMismatch,
					"rank 0 has the Op Sum (builtin_test.go:", "rank 1 has Max (builtin_test.go:")
				k.fails(name+" after an unknown Op", call(ctx, world.Dup(), []intOp{ownSum, most, ownSum, sum}[rank%4]), topology.ErrMismatch,
					"rank 1 has the Op Max", "rank 3 has Sum")
			}
		})
	}
}

func differ[T any](ctx context.Context, c *topology.Comm, k *checker, names []string, ops ...collectives.Op[T]) {
	for i := 1; i < len(ops); i++ {
		var v T
		k.fails(names[i], errorOf(collectives.AllReduce(ctx, c.Dup(), v, ops[i*c.Rank()])), topology.ErrMismatch,
			fmt.Sprintf("the Op %s (", names[0]), fmt.Sprintf("has %s (", names[i]))
	}
}

func TestEveryBuiltInOpIsKnown(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *topology.Comm, k *checker) {
		differ[uint8](ctx, c, k, []string{"Sum", "Product", "Min", "Max", "BitAnd", "BitOr", "BitXor", "Replace"},
			collectives.Sum[uint8], collectives.Product[uint8], collectives.Min[uint8], collectives.Max[uint8],
			collectives.BitAnd[uint8], collectives.BitOr[uint8], collectives.BitXor[uint8], collectives.Replace[uint8])
		differ(ctx, c, k, []string{"And", "Or"}, collectives.And, collectives.Or)
		differ(ctx, c, k, []string{"Min", "Max"}, collectives.Min[string], collectives.Max[string])
		differ(ctx, c, k, []string{"MinLoc", "MaxLoc"}, collectives.MinLoc[float64], collectives.MaxLoc[float64])
	})
}
