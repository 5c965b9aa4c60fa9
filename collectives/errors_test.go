package collectives_test

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A misuse is a call that is wrong on the ranks where odd is true.
type misuse struct {
	name  string
	words []string // what the error must say, on every rank
	call  func(ctx context.Context, c *topology.Comm, odd bool) error
}

func either[T any](odd bool, wrong, right T) T {
	if odd {
		return wrong
	}
	return right
}

var mismatches = []misuse{
	{"kind", []string{"barrier", "allreduce"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		if odd {
			return collectives.Barrier(ctx, c)
		}
		return errorOf(collectives.AllReduce(ctx, c, 1, collectives.Sum))
	}},
	{"kind of reduction", []string{"scan", "allreduce"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(either(odd, collectives.Scan[int], collectives.AllReduce[int])(ctx, c, 1, collectives.Sum))
	}},
	{"root", []string{"root 0", "root 1"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.Broadcast(ctx, c, either(odd, 1, 0), "v"))
	}},
	{"type", []string{"int64", "float64"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		if odd {
			return errorOf(collectives.Reduce(ctx, c, 0, int64(1), collectives.Sum))
		}
		return errorOf(collectives.Reduce(ctx, c, 0, 1.0, collectives.Sum))
	}},
	{"packed type", []string{"string", "map[int]int"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		if odd {
			return errorOf(collectives.Gather(ctx, c, 0, "v"))
		}
		return errorOf(collectives.Gather(ctx, c, 0, map[int]int{}))
	}},
	{"length", []string{"has 7", "has 8", "float64", "errors_test.go:"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.AllReduceSlice(ctx, c, make([]float64, either(odd, 7, 8)), collectives.Sum)
	}},
	{"empty and large", []string{"50000"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.AllReduceSlice(ctx, c, make([]float64, either(odd, 0, 50_000)), collectives.Sum)
	}},
	{"length of a broadcast", []string{"has 3", "has 2", "string"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.BroadcastSlice(ctx, c, 0, make([]string, either(odd, 3, 2)))
	}},
	{"counts", []string{"counts"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		counts := make([]int, c.Size())
		counts[either(odd, 1, 0)] = 4
		return errorOf(collectives.ReduceScatter(ctx, c, make([]int, 4), counts, collectives.Sum))
	}},
}

func TestRanksThatDisagreeAreNamed(t *testing.T) {
	for _, size := range []int{2, 5, testkit.Size(9, 12)} {
		run(t, size, func(ctx context.Context, c *topology.Comm, k *checker) {
			for _, m := range mismatches {
				for _, odd := range []int{0, size - 1} {
					dup := c.Dup()
					err := m.call(ctx, dup, c.Rank() == odd)
					k.fails(m.name, err, topology.ErrMismatch, append([]string{fmt.Sprint("rank ", odd, " ")}, m.words...)...)
					k.fails("the call after "+m.name, collectives.Barrier(ctx, dup), topology.ErrRevoked)
				}
			}
		})
	}
}

var badArguments = []misuse{
	{"root too large", []string{"root", "77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.Gather(ctx, c, either(odd, 77, 0), 1))
	}},
	{"negative root", []string{"root", "-1"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.BroadcastSlice(ctx, c, either(odd, -1, 0), []int{1})
	}},
	{"root of a reduction", []string{"root", "-1"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.Reduce(ctx, c, either(odd, -1, 0), 1, collectives.Sum))
	}},
	{"no op", []string{"nil"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.AllReduce(ctx, c, 1, either(odd, nil, collectives.Sum[int])))
	}},
	{"no op for a scan", []string{"nil"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.ExScanSlice(ctx, c, []int{1}, either(odd, nil, collectives.Sum[int]))
	}},
	{"values to scatter", []string{"77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.Scatter(ctx, c, oddRank, make([]int, either(odd, 77, 0))))
	}},
	{"values for all", []string{"77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.AllToAll(ctx, c, make([]string, either(odd, 77, c.Size()))))
	}},
	{"destination", []string{"77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.Exchange(ctx, c, map[int]int{either(odd, 77, 0): 1}))
	}},
	{"blocks to gather", []string{"77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.AllGatherSlice(ctx, c, make([]int, either(odd, 77, c.Size())))
	}},
	{"blocks for all", []string{"77"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		return collectives.AllToAllSlice(ctx, c, make([]int, either(odd, 77, c.Size())))
	}},
	{"too few counts", []string{"counts"}, withCounts(4)},
	{"counts that do not add up", []string{"counts"}, withCounts(1, 1, 1, 0, 0)},
	{"a negative count", []string{"count", "-1"}, withCounts(4, -1, 1, 0, 0)},
	{"counts that overflow", []string{"count"}, withCounts(math.MaxInt, math.MaxInt, 6, 0, 0)},
	{"a type that cannot travel", []string{"hidden"}, func(ctx context.Context, c *topology.Comm, _ bool) error {
		return errorOf(collectives.Broadcast(ctx, c, 0, struct{ hidden string }{}))
	}},
	{"a value that cannot travel", []string{"cycle"}, func(ctx context.Context, c *topology.Comm, odd bool) error {
		v := new(record)
		v.Inner = only(odd, v)
		return errorOf(collectives.AllGather(ctx, c, v))
	}},
}

const oddRank = 2

func withCounts(counts ...int) func(context.Context, *topology.Comm, bool) error {
	return func(ctx context.Context, c *topology.Comm, odd bool) error {
		return errorOf(collectives.ReduceScatter(ctx, c, make([]int, 4), either(odd, counts, []int{4, 0, 0, 0, 0}), collectives.Sum))
	}
}

func TestBadArgumentsAreNamedOnEveryRank(t *testing.T) {
	run(t, 5, func(ctx context.Context, c *topology.Comm, k *checker) {
		for _, m := range badArguments {
			k.fails(m.name+" on all ranks", m.call(ctx, c.Dup(), true), nil, m.words...)
			k.fails(m.name+" on one rank", m.call(ctx, c.Dup(), c.Rank() == oddRank), nil, m.words...)
		}
	})
}

func TestNilAndFreedCommunicators(t *testing.T) {
	run(t, 5, func(ctx context.Context, c *topology.Comm, k *checker) {
		freed := c.Dup()
		freed.Free()
		for name, call := range everyCall(5) {
			k.fails(name+" on nil", call(ctx, nil), nil, "nil")
			k.fails(name+" after Free", call(ctx, freed), topology.ErrFreed)
		}
		if freed = c.Dup(); c.Rank() == oddRank {
			freed.Free()
		}
		k.fails("Barrier after one rank's Free", collectives.Barrier(ctx, freed), nil, "freed")
	})
}

// everyCall returns a sound call of each collective, for a communicator of that size.
func everyCall(size int) map[string]func(context.Context, *topology.Comm) error {
	type comm = *topology.Comm
	sum, ints := collectives.Sum[int], func() []int { return make([]int, size) }
	return map[string]func(context.Context, comm) error{
		"Barrier":   collectives.Barrier,
		"Broadcast": func(ctx context.Context, c comm) error { return errorOf(collectives.Broadcast(ctx, c, 0, 1)) },
		"Gather":    func(ctx context.Context, c comm) error { return errorOf(collectives.Gather(ctx, c, 0, 1)) },
		"Scatter":   func(ctx context.Context, c comm) error { return errorOf(collectives.Scatter(ctx, c, 0, ints())) },
		"AllGather": func(ctx context.Context, c comm) error { return errorOf(collectives.AllGather(ctx, c, 1)) },
		"AllToAll":  func(ctx context.Context, c comm) error { return errorOf(collectives.AllToAll(ctx, c, ints())) },
		"Exchange": func(ctx context.Context, c comm) error {
			return errorOf(collectives.Exchange(ctx, c, map[int]int{0: 1}))
		},
		"Reduce":         func(ctx context.Context, c comm) error { return errorOf(collectives.Reduce(ctx, c, 0, 1, sum)) },
		"AllReduce":      func(ctx context.Context, c comm) error { return errorOf(collectives.AllReduce(ctx, c, 1, sum)) },
		"Scan":           func(ctx context.Context, c comm) error { return errorOf(collectives.Scan(ctx, c, 1, sum)) },
		"ExScan":         func(ctx context.Context, c comm) error { return errorOf(collectives.ExScan(ctx, c, 1, sum)) },
		"BroadcastSlice": func(ctx context.Context, c comm) error { return collectives.BroadcastSlice(ctx, c, 0, ints()) },
		"ReduceSlice":    func(ctx context.Context, c comm) error { return collectives.ReduceSlice(ctx, c, 0, ints(), sum) },
		"AllReduceSlice": func(ctx context.Context, c comm) error { return collectives.AllReduceSlice(ctx, c, ints(), sum) },
		"ScanSlice":      func(ctx context.Context, c comm) error { return collectives.ScanSlice(ctx, c, ints(), sum) },
		"ExScanSlice":    func(ctx context.Context, c comm) error { return collectives.ExScanSlice(ctx, c, ints(), sum) },
		"AllGatherSlice": func(ctx context.Context, c comm) error { return collectives.AllGatherSlice(ctx, c, ints()) },
		"AllToAllSlice":  func(ctx context.Context, c comm) error { return collectives.AllToAllSlice(ctx, c, ints()) },
		"ReduceScatter": func(ctx context.Context, c comm) error {
			return errorOf(collectives.ReduceScatter(ctx, c, nil, ints(), sum))
		},
	}
}

func TestDeadlineNamesTheRanksThatHadNotArrived(t *testing.T) {
	t.Parallel()
	for _, size := range []int{5, 12} {
		absent := size - 1
		// On a slow machine, other ranks may be late too.
		named := regexp.MustCompile(fmt.Sprintf(`ranks? ([-0-9, ]*[- ])?%d\b`, absent))
		run(t, size, func(ctx context.Context, c *topology.Comm, k *checker) {
			for _, impatient := range []int{0, 2} {
				dup := c.Dup()
				switch c.Rank() {
				case absent:
				case impatient:
					err := errorOf(collectives.AllReduce(testkit.Briefly(ctx, 50*time.Millisecond), dup, 1, collectives.Sum))
					if k.fails("with a deadline", err, context.DeadlineExceeded); !named.MatchString(fmt.Sprint(err)) {
						k.errorf("%q does not name rank %d", err, absent)
					}
				default:
					k.fails("without a deadline", errorOf(collectives.AllReduce(ctx, dup, 1, collectives.Sum)), topology.ErrRevoked)
				}
				k.want("Barrier on the parent", nil)(nil, collectives.Barrier(ctx, c))
			}
		})
	}
}

// The race detector reports it if another rank touches a buffer after its owner's call has returned.
func TestCancelledCallsLetGoOfTheirBuffers(t *testing.T) {
	run(t, 5, func(ctx context.Context, c *topology.Comm, k *checker) {
		buf := make([]int64, 40_000)
		for round := range 20 {
			patience := either(c.Rank() == round%5, time.Duration(round*round)*5*time.Microsecond, time.Hour)
			brief, cancel := context.WithTimeout(ctx, patience)
			dup := c.Dup()
			for err := error(nil); err == nil; {
				buf[0], buf[len(buf)/2], buf[len(buf)-1] = 1, 1, 1
				if err = collectives.AllReduceSlice(brief, dup, buf, collectives.Max); err == nil {
					k.want("a call that succeeded", int64(1))(buf[len(buf)-1], nil)
				}
			}
			clear(buf)
			cancel()
		}
	})
}

func TestMessageLimitHoldsInEveryLayout(t *testing.T) {
	for _, nodeOf := range [][]int{{0, 0, 0}, {0, 1, 1}} {
		runPlaced(t, nodeOf, func(ctx context.Context, c *topology.Comm, k *checker) {
			const limit = 1 << 16
			got, err := collectives.AllGather(ctx, c, make([]byte, limit-100))
			k.want("pieces that are too large only together", 3)(len(got), err)
			k.fails("Broadcast", errorOf(collectives.Broadcast(ctx, c.Dup(), 1, make([]byte, limit+1))), natsbus.ErrTooLarge)
			k.fails("Gather", errorOf(collectives.Gather(ctx, c.Dup(), 0, make([]byte, c.Rank()*limit))), natsbus.ErrTooLarge)
		}, func(cfg *natsbus.Config) { cfg.MaxMessage = 1 << 16 })
	}
}

func TestPanicInAnOpFailsEveryRank(t *testing.T) {
	faulty := func(_, _ []int) { panic("faulty op") }
	for _, size := range []int{2, 7} {
		run(t, size, func(ctx context.Context, c *topology.Comm, k *checker) {
			for _, n := range []int{1, 100_000} {
				k.fails(fmt.Sprint(n, " elements"), collectives.AllReduceSlice(ctx, c.Dup(), make([]int, n), faulty), nil, "faulty op")
			}
		})
	}
}
