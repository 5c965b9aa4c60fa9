package collectives_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// A model is a type's values and an operation on them, from which every result can be worked out
// on one rank.
type model[T any] struct {
	value   func(seed int) T
	combine func(a, b T) T
	known   *sync.Map
}

func newModel[T any](value func(int) T, combine func(a, b T) T) model[T] {
	return model[T]{value, combine, new(sync.Map)}
}

type record struct {
	Name  string
	Ranks []int32
	Inner *record
}

var (
	matrices = newModel(invertible, multiply)
	integers = newModel(func(seed int) int { return seed * seed }, func(a, b int) int { return a + b })
	nothings = newModel(func(int) struct{} { return struct{}{} }, func(a, _ struct{}) struct{} { return a })
	texts    = newModel(strconv.Itoa, func(a, b string) string { return a + "," + b })
	lists    = newModel(
		func(seed int) []int { return slices.Repeat([]int{seed}, 1+seed%3) },
		func(a, b []int) []int { return slices.Concat(a, b) },
	)
	records = newModel(
		func(seed int) record { return record{strconv.Itoa(seed), []int32{int32(seed)}, &record{}} },
		func(a, b record) record { return record{a.Name + b.Name, slices.Concat(a.Ranks, b.Ranks), b.Inner} },
	)
)

// at returns element i of a rank's vector.
func (m model[T]) at(rank, i int) T { return m.value(rank*7919 + i) }

func (m model[T]) vector(rank, n int) []T { return table(n, func(i int) T { return m.at(rank, i) }) }

// folds returns the reductions of the vectors of no ranks, of the first, of the first two, and so
// on. They take longer than the calls under test, so all ranks share one copy.
func (m model[T]) folds(size, n int) [][]T {
	once, _ := m.known.LoadOrStore([2]int{size, n}, sync.OnceValue(func() [][]T {
		all := [][]T{make([]T, n), m.vector(0, n)}
		for rank := 1; rank < size; rank++ {
			all = append(all, table(n, func(i int) T { return m.combine(all[rank][i], m.at(rank, i)) }))
		}
		return all
	}))
	return once.(func() [][]T)()
}

// values checks every collective that takes and returns values.
func (m model[T]) values(ctx context.Context, c *topology.Comm, k *checker, root int) {
	me, size, op := c.Rank(), c.Size(), collectives.Combine(m.combine)
	v, each, folds := m.at(me, 0), m.vector(me, size), m.folds(size, 1)
	column := func(i int) []T { return table(size, func(rank int) T { return m.at(rank, i) }) }
	want := func(call string, want any) func(any, error) {
		return k.want(fmt.Sprintf("%s of %T", call, v), want)
	}
	want("Broadcast", m.at(root, 0))(collectives.Broadcast(ctx, c, root, v))
	want("Gather", only(me == root, column(0)))(collectives.Gather(ctx, c, root, v))
	want("Scatter", m.at(root, me))(collectives.Scatter(ctx, c, root, only(me == root, each)))
	want("AllGather", column(0))(collectives.AllGather(ctx, c, v))
	want("AllToAll", column(me))(collectives.AllToAll(ctx, c, each))
	want("Reduce", only(me == root, folds[size][0]))(collectives.Reduce(ctx, c, root, v, op))
	want("AllReduce", folds[size][0])(collectives.AllReduce(ctx, c, v, op))
	want("Scan", folds[me+1][0])(collectives.Scan(ctx, c, v, op))
	want("ExScan", folds[me][0])(collectives.ExScan(ctx, c, v, op))

	out, in := map[int]T{}, map[int]T{}
	for rank := range size {
		if (me+2*rank)%3 == 0 {
			out[rank] = m.at(me, rank)
		}
		if (rank+2*me)%3 == 0 {
			in[rank] = m.at(rank, me)
		}
	}
	got, err := collectives.Exchange(ctx, c, out)
	want("Exchange", in)(maps.Collect(maps.All(got)), err)
	want("the arguments", []any{m.at(me, 0), m.vector(me, size)})([]any{v, each}, nil)
}

// vectors checks every collective that works on n elements in place.
func (m model[T]) vectors(ctx context.Context, c *topology.Comm, k *checker, root, n int) {
	me, size, op := c.Rank(), c.Size(), collectives.Combine(m.combine)
	folds := m.folds(size, n)
	mine, total := m.vector(me, n), folds[size]
	check := func(call string, want []T, f func(buf []T) error) {
		buf := slices.Clone(mine[:len(want)])
		k.want(fmt.Sprintf("%s of %d in %T", call, len(buf), buf), want)(buf, f(buf))
	}
	check("BroadcastSlice", m.vector(root, n), func(buf []T) error { return collectives.BroadcastSlice(ctx, c, root, buf) })
	check("AllReduceSlice", total, func(buf []T) error { return collectives.AllReduceSlice(ctx, c, buf, op) })
	check("ReduceSlice", either(me == root, total, mine), func(buf []T) error {
		return collectives.ReduceSlice(ctx, c, root, buf, op)
	})
	check("ScanSlice", folds[me+1], func(buf []T) error { return collectives.ScanSlice(ctx, c, buf, op) })
	check("ExScanSlice", folds[me], func(buf []T) error { return collectives.ExScanSlice(ctx, c, buf, op) })

	block := n / size
	check("AllGatherSlice", table(block*size, func(i int) T { return m.at(i/block, i) }), func(buf []T) error {
		return collectives.AllGatherSlice(ctx, c, buf)
	})
	check("AllToAllSlice", table(block*size, func(i int) T { return m.at(i/block, me*block+i%block) }), func(buf []T) error {
		return collectives.AllToAllSlice(ctx, c, buf)
	})

	start := func(rank int) int { return n * rank / size * rank / size } // uneven, and empty at first
	got, err := collectives.ReduceScatter(ctx, c, mine, table(size, func(r int) int { return start(r+1) - start(r) }), op)
	k.want(fmt.Sprintf("ReduceScatter of %d in %T", n, mine), total[start(me):start(me+1)])(append([]T{}, got...), err)
}

func (m model[T]) all(ctx context.Context, c *topology.Comm, k *checker, root int) {
	m.values(ctx, c, k, root)
	m.vectors(ctx, c, k, root, 2*c.Size()+1)
}

func TestEveryCollectiveOnEveryKindOfType(t *testing.T) {
	for _, size := range []int{1, 2, 7} {
		t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
			run(t, size, func(ctx context.Context, c *topology.Comm, k *checker) {
				matrices.all(ctx, c, k, 0)
				integers.all(ctx, c, k, size-1)
				nothings.all(ctx, c, k, 0)
				texts.all(ctx, c, k, size/2)
				lists.all(ctx, c, k, size-1)
				records.all(ctx, c, k, size/3)
			})
		})
	}
}

func TestLargeVectors(t *testing.T) {
	t.Parallel()
	run(t, 5, func(ctx context.Context, c *topology.Comm, k *checker) {
		matrices.vectors(ctx, c, k, 3, testkit.Size(3001, 10_007))
		texts.vectors(ctx, c, k, 1, 1001)
		long := func(seed int) []byte { return slices.Repeat([]byte{byte(seed)}, 40_000+seed%7) }
		blobs := newModel(long, func(a, b []byte) []byte { return slices.Concat(a[:1], b[len(b)-1:]) })
		blobs.values(ctx, c, k, 2)
	})
}

// Past eight nodes, they no longer all talk to each other.
func TestManyNodes(t *testing.T) {
	t.Parallel()
	b := func(ctx context.Context, c *topology.Comm, k *checker) {
		matrices.all(ctx, c, k, c.Size()*2/3)
		texts.all(ctx, c, k, c.Size()-1)
		matrices.vectors(ctx, c, k, 7, testkit.Size(1031, 2063))
	}
	run(t, testkit.Size(12, 20), b)
	t.Run("scattered", func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 2))
		runPlaced(t, table(testkit.Size(16, 23), func(int) int { return rng.IntN(13) }), b)
	})
}

func TestFloatSumsHaveTheSameBitsEverywhere(t *testing.T) {
	t.Parallel()
	const size = 13
	terms := []float64{1e16, 1, -1e16, 0.1, 3, -1e-3, 1e15}
	var first sync.Map
	b := func(ctx context.Context, c *topology.Comm, k *checker) {
		same := func(key string, sum float64, err error) {
			want, _ := first.LoadOrStore(key, math.Float64bits(sum))
			k.want(key, want)(math.Float64bits(sum), err)
			time.Sleep(rand.N(300 * time.Microsecond)) // varies the order of arrival
		}
		term := func(i int) float64 { return terms[(c.Rank()+i)%len(terms)] }
		for i := range terms {
			sum, err := collectives.AllReduce(ctx, c, term(i), collectives.Sum)
			same(fmt.Sprint("sum ", i), sum, err)
			if sum, err = collectives.Reduce(ctx, c, i, term(i), collectives.Sum); c.Rank() == i {
				same(fmt.Sprint("sum ", i), sum, err)
			}
			sum, err = collectives.Scan(ctx, c, term(i), collectives.Sum)
			same(fmt.Sprint("scan ", i, " on ", c.Rank()), sum, err)
		}
		for _, n := range []int{50, testkit.Size(10_000, 50_000)} {
			sums, scans := table(n, term), table(n, term)
			sumErr, scanErr := collectives.AllReduceSlice(ctx, c, sums, collectives.Sum), collectives.ScanSlice(ctx, c, scans, collectives.Sum)
			for _, i := range []int{0, 1, 2, n / 3, n / 2, n - 2, n - 1} {
				same(fmt.Sprint("sum ", i%len(terms)), sums[i], sumErr)
				same(fmt.Sprint("scan ", i%len(terms), " on ", c.Rank()), scans[i], scanErr)
			}
		}
	}
	run(t, size, b)
	t.Run("blocks", func(t *testing.T) { runPlaced(t, table(size, func(rank int) int { return rank / 5 }), b) })
}

func TestNilAndEmptySlices(t *testing.T) {
	run(t, 4, func(ctx context.Context, c *topology.Comm, k *checker) {
		kinds := [][]int{nil, {}, {1}}
		sparse := newModel(func(seed int) []int { return slices.Clone(kinds[seed%3]) }, func(_, b []int) []int { return b })
		for root := range 3 {
			sparse.all(ctx, c, k, root)
		}
		for _, buf := range [][]int{nil, {}, kinds[c.Rank()%2]} {
			counts := make([]int, c.Size())
			for call, err := range []error{
				collectives.BroadcastSlice(ctx, c, 1, buf), collectives.ReduceSlice(ctx, c, 2, buf, collectives.Sum),
				collectives.AllReduceSlice(ctx, c, buf, collectives.Sum), collectives.ScanSlice(ctx, c, buf, collectives.Sum),
				collectives.ExScanSlice(ctx, c, buf, collectives.Sum), collectives.AllGatherSlice(ctx, c, buf),
				collectives.AllToAllSlice(ctx, c, buf), errorOf(collectives.ReduceScatter(ctx, c, buf, counts, collectives.Sum)),
				errorOf(collectives.Exchange[int](ctx, c, nil)),
			} {
				k.want(fmt.Sprint("call ", call), nil)(nil, err)
			}
		}
		texts.vectors(ctx, c, k, 0, 0)
	})
}

func TestOverlappingArguments(t *testing.T) {
	shared := []int{0, 1, 2, 3, 4} // every rank of a process passes this same memory
	run(t, 3, func(ctx context.Context, c *topology.Comm, k *checker) {
		me, windows := c.Rank(), [][]int{shared[0:3], shared[1:4], shared[2:5]}
		k.want("Scatter", windows[me])(collectives.Scatter(ctx, c, 1, windows))
		k.want("AllGather", windows)(collectives.AllGather(ctx, c, windows[me]))
		k.want("AllToAll", slices.Repeat(windows[me:me+1], 3))(collectives.AllToAll(ctx, c, windows))
		add := collectives.Combine(func(a, b []int) []int { collectives.Sum(a, b); return a })
		k.want("AllReduce", []int{3, 6, 9})(collectives.AllReduce(ctx, c, windows[me], add))
		buf := [][]int{slices.Clone(shared), nil}
		buf[0], buf[1] = buf[0][0:2], buf[0][1:3]
		k.want("AllReduceSlice", [][]int{{0, 3}, {3, 6}})(buf, collectives.AllReduceSlice(ctx, c, buf, add))
		counts := []int{1, 0, 2}
		got, err := collectives.ReduceScatter(ctx, c, counts, counts, collectives.Sum)
		k.want("ReduceScatter", [][]int{{3}, {}, {0, 6}}[me])(append([]int{}, got...), err)
		k.want("the shared memory", []int{0, 1, 2, 3, 4})(shared, nil)
	})
}

func TestResultsAreTheCallersOwn(t *testing.T) {
	run(t, 4, func(ctx context.Context, c *topology.Comm, k *checker) {
		me := c.Rank()
		merge := collectives.Combine(func(a, b map[int]int) map[int]int { maps.Copy(a, b); return a })
		mine, list := map[int]int{me: 0}, []int{me}
		all, err1 := collectives.AllReduce(ctx, c, mine, merge)
		below, err2 := collectives.Scan(ctx, c, mine, merge)
		sent, err3 := collectives.Broadcast(ctx, c, 1, list)
		gathered, err4 := collectives.AllGather(ctx, c, list)
		if k.want("the calls", make([]error, 4))([]error{err1, err2, err3, err4}, nil); len(k.errs) > 0 {
			return
		}
		all[-1], below[-1], sent[0] = me, me, -me
		for i := range gathered {
			gathered[i] = append(gathered[i], -1) // must not run into the next one
		}
		gathered[me][0] = 9
		k.want("Barrier", nil)(nil, collectives.Barrier(ctx, c))
		want := [][]int{{0, -1}, {1, -1}, {2, -1}, {3, -1}}
		want[me][0] = 9
		k.want("the results", []any{5, me, me + 2, me, -me, want})([]any{len(all), all[-1], len(below), below[-1], sent[0], gathered}, nil)
		k.want("the arguments", []any{map[int]int{me: 0}, []int{me}})([]any{mine, list}, nil)
	})
}

func TestGatherOfMoreThanTwoGiB(t *testing.T) {
	if os.Getenv("TROUPE_TEST_HUGE") == "" {
		t.Skip("takes about 12 GiB of memory; set TROUPE_TEST_HUGE=1 to run it")
	}
	const size, stride = 5, 4093
	piece := make([]byte, 420<<20)
	for i := 0; i < len(piece); i += stride {
		piece[i] = byte(i / stride)
	}
	b := func(ctx context.Context, c *topology.Comm, k *checker) {
		got, err := collectives.Gather(ctx, c, 0, piece[c.Rank():])
		k.want("pieces", only(c.Rank() == 0, c.Size()))(len(got), err)
		for rank := range got {
			k.want(fmt.Sprint("piece ", rank, " is right"), true)(slices.Equal(got[rank], piece[rank:]), nil)
		}
	}
	run(t, size, b)
	t.Run("from one node", func(t *testing.T) { runPlaced(t, []int{0, 1, 1, 1, 1, 1}, b) })
}
