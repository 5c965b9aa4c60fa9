package starforest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/topology"
)

func TestOneMessageEachWayBetweenNodesThatShareLinks(t *testing.T) {
	// Node 1 has leaves of both ranks of node 0 and of node 2. Node 3 has only links of its own.
	nodeOf, ghosts := []int{0, 1, 0, 1, 2, 3}, [][]int{{2}, {0, 2, 4}, nil, {4, 2, 0, 1}, nil, {5}}
	const exchanges = 10
	cluster := jobtest.NewCluster(t, 4)
	conn, err := nats.Connect(cluster.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	seen := make(chan *nats.Msg, 10_000)
	if _, err := conn.ChanSubscribe(">", seen); err != nil || conn.Flush() != nil {
		t.Fatal("cannot watch the server: ", err)
	}

	errs := cluster.RunPlaced(t.Context(), nodeOf, func(ctx context.Context, c *topology.Comm) error {
		roots, leaves := make([]int, 1), make([]int, 4)
		f, err := starforest.FromGlobal(ctx, c, 1, ghosts[c.Rank()])
		for range exchanges / 2 {
			// The barriers keep two exchanges from sharing a message.
			err = errors.Join(err, starforest.Broadcast(ctx, f, roots, leaves, collectives.Replace), collectives.Barrier(ctx, c),
				starforest.Reduce(ctx, f, leaves, roots, collectives.Sum), collectives.Barrier(ctx, c))
		}
		return err
	})

	if err := errors.Join(append(errs, conn.Flush())...); err != nil {
		t.Fatal(err)
	}
	got, counted := map[string]int{}, map[[3]uint64]bool{}
	for len(seen) > 0 {
		var f frame.Frame
		m := <-seen
		_, rank, ours := strings.Cut(m.Subject, ".forest1.")
		if !ours || f.Decode(m.Data) != nil {
			continue
		}
		// A link sends a frame again if its acknowledgement is late.
		if id := [3]uint64{f.Node, f.From, f.Seq}; !counted[id] {
			counted[id] = true
			got[rank]++
		}
	}
	// A node is addressed by its first rank.
	if want := map[string]int{"0": exchanges, "1": 2 * exchanges, "4": exchanges}; !maps.Equal(got, want) {
		t.Errorf("messages by rank: got %v, want %v", got, want)
	}
}

func TestNodesWithoutLinksAreNotAwaited(t *testing.T) {
	jobtest.MustRun(t, []int{0, 1, 2}, func(ctx context.Context, c *topology.Comm) error {
		f, err := starforest.FromGlobal(ctx, c, 2, [][]int{{2, 3}, {0, 1}, nil}[c.Rank()])
		for round := 0; round < 10 && err == nil && c.Rank() < 2; round++ {
			err = echo(ctx, f, round)
		}
		return err
	})
}

func TestAnOwnerDoesNotRunAheadOfItsLeaves(t *testing.T) {
	var begun atomic.Int64 // by the rank with the leaf
	jobtest.MustRun(t, []int{0, 1}, func(ctx context.Context, c *topology.Comm) error {
		f, err := starforest.FromGlobal(ctx, c, 1, make([]int, c.Rank()))
		for round := int64(1); round <= 200 && err == nil; round++ {
			if c.Rank() == 1 {
				begun.Store(round)
			}
			if err = starforest.Broadcast(ctx, f, []int{0}, []int{0}, collectives.Replace); begun.Load() < round {
				return fmt.Errorf("exchange %d is over, and the leaf's rank has begun %d", round, begun.Load())
			}
		}
		return err
	})
}

func TestConsecutiveRootsAreReadWhereTheyAre(t *testing.T) {
	const n = 5000
	roots := [2][]int{make([]int, n), make([]int, n)}
	jobtest.MustRun(t, []int{0, 0}, func(ctx context.Context, c *topology.Comm) error {
		other, leaves := 1-c.Rank(), make([]int, n-1)
		f, err := starforest.FromGlobal(ctx, c, n, table(n-1, func(i int) int { return other*n + 1 + i }))
		var direct []bool
		err = errors.Join(err, starforest.Broadcast(ctx, f, roots[c.Rank()], leaves, func(acc, in []int) {
			direct = append(direct, &acc[0] == &leaves[0] && &in[0] == &roots[other][1])
		}))
		return same(err, "calls of the Op", direct, []bool{true})
	})
}

func TestAnOpGetsScatteredValuesInBatches(t *testing.T) {
	const n = 6000
	run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		// Three consecutive leaves to each root, which taken in order would need a call for every other one.
		f, err := starforest.FromGlobal(ctx, c, n, table(n, func(i int) int { return (1-c.Rank())*n + i/3*2 }))
		calls := 0
		err = errors.Join(err, starforest.Reduce(ctx, f, make([]int, n), make([]int, n), func(_, _ []int) { calls++ }))
		if calls == 0 || calls > n/500 {
			return fmt.Errorf("%d calls for %d values", calls, n)
		}
		return err
	})
}

func TestExchangesInOneProcessDoNotAllocate(t *testing.T) {
	const size = 4
	for _, scale := range []int{8, testkit.Size(2000, 20_000)} {
		m := randomModel(rand.New(rand.NewPCG(1, 1)), size, scale, nil)
		jobtest.MustRun(t, make([]int, size), func(ctx context.Context, c *topology.Comm) error {
			f, err := m.forest(ctx, c)
			roots, leaves, small := make([]float64, scale), make([]float64, scale), make([]int8, scale)
			perRoot, failure := starforest.Gather(ctx, f, leaves)
			step := func() {
				failure = errors.Join(failure,
					starforest.Broadcast(ctx, f, roots, leaves, collectives.Replace),
					starforest.Broadcast(ctx, f, small, small, collectives.Max),
					starforest.Reduce(ctx, f, leaves, roots, collectives.Sum),
					starforest.FetchAndOp(ctx, f, leaves, roots, leaves, collectives.Sum),
					starforest.Scatter(ctx, f, perRoot, leaves))
			}
			if n := testkit.Allocs(c.Rank() == 0, step); n > 0 {
				return fmt.Errorf("%v allocations", n)
			}
			return errors.Join(err, failure)
		})
	}
}

// BenchmarkExchange gives each rank 100,000 roots, and leaves of the next rank's.
func BenchmarkExchange(b *testing.B) {
	const roots = 100_000
	patterns := []struct {
		name   string
		leaves int
		root   func(leaf int) int
	}{
		{"one", 1, func(int) int { return 0 }},
		{"run", roots / 2, func(leaf int) int { return leaf }},
		{"scattered", roots / 2, func(leaf int) int { return 2*leaf + leaf/3%2 }},
	}
	for _, layout := range []struct {
		name   string
		nodeOf []int
	}{{"1x2", []int{0, 0}}, {"1x64", make([]int, 64)}, {"2x1", []int{0, 1}}} {
		for _, p := range patterns {
			each := func(name string, step func(context.Context, *starforest.Forest) func() error) {
				b.Run(layout.name+"/"+p.name+"/"+name, func(b *testing.B) {
					jobtest.MustRun(b, layout.nodeOf, func(ctx context.Context, c *topology.Comm) error {
						first := (c.Rank() + 1) % c.Size() * roots
						f, err := starforest.FromGlobal(ctx, c, roots, table(p.leaves, func(i int) int { return first + p.root(i) }))
						call := step(ctx, f)
						if err = errors.Join(err, call(), collectives.Barrier(ctx, c)); c.Rank() == 0 {
							b.ResetTimer()
							defer b.StopTimer()
						}
						for i := 0; i < b.N && err == nil; i++ {
							err = call()
						}
						return err
					})
				})
			}
			each("broadcast-int8", func(ctx context.Context, f *starforest.Forest) func() error {
				all := table(roots+p.leaves, func(int) int8 { return 1 })
				return func() error { return starforest.Broadcast(ctx, f, all, all[roots:], collectives.Replace) }
			})
			each("reduce-float64", func(ctx context.Context, f *starforest.Forest) func() error {
				all := table(roots+p.leaves, func(int) float64 { return 1 })
				return func() error { return starforest.Reduce(ctx, f, all[roots:], all, collectives.Sum) }
			})
		}
	}
}
