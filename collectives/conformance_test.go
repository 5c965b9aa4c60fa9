package collectives_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/conformance"
	"github.com/troupe/troupe/topology"
)

type collectiveCase struct {
	conformance.Header
	Op     string
	Root   int
	Counts []int
	Data   []int64
	Send   []json.RawMessage
	Want   struct{ Recv []json.RawMessage }
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.BySize(t, conformance.Load[collectiveCase](t, "collectives.jsonl"), func(t *testing.T, size int, cases []collectiveCase) {
		run(t, size, func(ctx context.Context, c *topology.Comm, k *checker) {
			for _, tc := range cases {
				tc.run(ctx, c.Dup(), k)
			}
		})
	})
}

// parse returns a rank's entry in one of a case's lists.
func parse[T any](k *checker, list []json.RawMessage, rank int) (v T) {
	if err := json.Unmarshal(list[rank], &v); err != nil {
		k.errorf("%s: %v", list[rank], err)
	}
	return v
}

func (tc *collectiveCase) run(ctx context.Context, c *topology.Comm, k *checker) {
	me, isRoot := c.Rank(), c.Rank() == tc.Root
	list := func(of []json.RawMessage) []int64 { return parse[[]int64](k, of, me) }
	blocks := func(of []json.RawMessage) [][]int64 { return parse[[][]int64](k, of, me) }
	switch tc.Kind {
	case "bcast":
		k.want(tc.ID, list(tc.Want.Recv))(collectives.Broadcast(ctx, c, tc.Root, only(isRoot, tc.Data)))
		buf := make([]int64, len(tc.Data))
		copy(buf, only(isRoot, tc.Data))
		k.want(tc.ID+" in place", list(tc.Want.Recv))(buf, collectives.BroadcastSlice(ctx, c, tc.Root, buf))
	case "gatherv":
		k.want(tc.ID, blocks(tc.Want.Recv))(collectives.Gather(ctx, c, tc.Root, list(tc.Send)))
	case "allgatherv":
		k.want(tc.ID, blocks(tc.Want.Recv))(collectives.AllGather(ctx, c, list(tc.Send)))
	case "alltoallv":
		k.want(tc.ID, blocks(tc.Want.Recv))(collectives.AllToAll(ctx, c, blocks(tc.Send)))
	case "scatterv":
		var pieces [][]int64
		rest := tc.Data
		for _, n := range tc.Counts {
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		k.want(tc.ID, list(tc.Want.Recv))(collectives.Scatter(ctx, c, tc.Root, only(isRoot, pieces)))
	default:
		tc.reduce(ctx, c, k)
	}
}

var integerOps = map[string]collectives.Op[int64]{
	"sum": collectives.Sum[int64], "prod": collectives.Product[int64], "min": collectives.Min[int64], "max": collectives.Max[int64],
	"band": collectives.BitAnd[int64], "bor": collectives.BitOr[int64], "bxor": collectives.BitXor[int64],
}

func (tc *collectiveCase) reduce(ctx context.Context, c *topology.Comm, k *checker) {
	locate := func(pair [2]int) collectives.Located[int] {
		return collectives.Located[int]{Value: pair[0], Index: pair[1]}
	}
	switch op := integerOps[tc.Op]; {
	case op != nil:
		reduceCase(ctx, c, k, tc, op, func(n int64) int64 { return n })
	case tc.Op == "minloc":
		reduceCase(ctx, c, k, tc, collectives.MinLoc, locate)
	case tc.Op == "maxloc":
		reduceCase(ctx, c, k, tc, collectives.MaxLoc, locate)
	case tc.Op == "matmul":
		reduceCase(ctx, c, k, tc, collectives.Combine(multiply), func(m matrix) matrix { return m })
	default:
		k.errorf("%s: unknown kind %q or op %q", tc.ID, tc.Kind, tc.Op)
	}
}

// reduceCase runs a reduction on the whole vector, and again on each element by itself.
func reduceCase[Stored, T any](ctx context.Context, c *topology.Comm, k *checker, tc *collectiveCase, op collectives.Op[T], convert func(Stored) T) {
	vector := func(of []json.RawMessage) []T {
		stored := parse[[]Stored](k, of, c.Rank())
		return only(stored != nil, table(len(stored), func(i int) T { return convert(stored[i]) }))
	}
	send, want := vector(tc.Send), vector(tc.Want.Recv)
	buf := slices.Clone(send)
	var err error
	var single func(context.Context, *topology.Comm, T, collectives.Op[T]) (T, error)
	switch tc.Kind {
	case "reduce":
		err = collectives.ReduceSlice(ctx, c, tc.Root, buf, op)
		single = func(ctx context.Context, c *topology.Comm, v T, op collectives.Op[T]) (T, error) {
			return collectives.Reduce(ctx, c, tc.Root, v, op)
		}
	case "allreduce":
		single, err = collectives.AllReduce[T], collectives.AllReduceSlice(ctx, c, buf, op)
	case "scan":
		single, err = collectives.Scan[T], collectives.ScanSlice(ctx, c, buf, op)
	case "exscan":
		single, err = collectives.ExScan[T], collectives.ExScanSlice(ctx, c, buf, op)
	case "reduce_scatter":
		got, err := collectives.ReduceScatter(ctx, c, buf, tc.Counts, op)
		k.want(tc.ID, want)(append([]T{}, got...), err)
		return
	default:
		k.errorf("%s: unknown kind %q", tc.ID, tc.Kind)
		return
	}
	k.want(tc.ID, want)(only(want != nil, buf), err)
	if want == nil {
		want = make([]T, len(send))
	}
	for i, v := range send {
		k.want(fmt.Sprint(tc.ID, " element ", i), want[i])(single(ctx, c, v, op))
	}
}
