package window_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// On the fake clock the owner's sleep ends only when all the others wait in their fence.
func TestGetSeesWhatASlowOwnerStoredBeforeItsFence(t *testing.T) {
	slowOwners := with(1, func(r rank[int]) {
		for round := range 8 {
			slow, got := round%4, []int{0}
			if r.id == slow {
				time.Sleep(time.Second)
				r.local[0] = 100 + round
			}
			r.Get(got, slow, 0)
			r.fence()
			r.local[0] = -1
			equal(got[0], 100+round)
		}
		must(r.Close(r.ctx))
	})
	for _, nodeOf := range [][]int{{0, 0, 0, 0}, {0, 1, 1, 2}} {
		synctest.Test(t, func(t *testing.T) { jobtest.MustRun(t, nodeOf, slowOwners) })
	}
}

func TestGetsIntoExposedMemorySeeItAsItWas(t *testing.T) {
	run(t, 5, 3, func(r rank[int]) {
		for i := range r.local {
			r.local[i] = 10*r.id + i
		}
		r.Get(r.local, r.next(), 0)
		r.Put([]int{-1}, r.next(), 2)
		r.fence()
		equal(r.local, []int{10 * r.next(), 10*r.next() + 1, -1})

		r.Get(r.local[:1], r.id, 1)
		r.Get(r.local[1:2], r.id, 0)
		must(r.Flush(r.ctx, r.id))
		equal(r.local, []int{10*r.next() + 1, 10 * r.next(), -1})
	})
}

// A rank with no traffic of its own leaves a fence while the owner is still applying another's writes.
func TestOfTwoGetsIntoOneElementTheLaterWins(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		buf := []int{10, 20, 0}
		w, err := window.New(ctx, world, buf[:2])
		must(err)
		other := 1 - world.Rank()
		w.Get(buf[1:2], other, 0) // exposed, unlike the rest of its getRun
		w.Get(buf[2:3], other, 0)
		w.Get(buf[2:3], other, 1)
		must(w.Close(ctx))
		equal([3]int(buf), [3]int{10, 10, 20})
		return nil
	})
}

func TestAtomicAfterAFenceComesAfterItsWrites(t *testing.T) {
	run(t, 4, 2000, func(r rank[int]) {
		for round := range testkit.Size(8, 30) {
			switch r.id {
			case 0:
				for i := range r.local {
					r.Put([]int{round + 1}, 1, i)
				}
			case 1:
				r.Get(make([]int, 2000), 0, 0)
			}
			r.fence()
			if r.id == 3 {
				equal(value(window.FetchAndOp(r.ctx, r.Window, 0, 1, 1999, window.Sum)), round+1)
			}
		}
	})
}

func TestCloseCompletesWhatIsQueuedAndUnlocks(t *testing.T) {
	troupetest.Run(t, 3, with(2, func(r rank[int]) {
		must(r.Lock(r.ctx, 0, window.Exclusive))
		window.Accumulate(r.Window, []int{1}, 0, 0, window.Sum)
		r.Put([]int{7}, r.next(), 1)
		must(r.Close(r.ctx))
		equal(r.local, [][]int{{3, 7}, {0, 7}, {0, 7}}[r.id])
	}))
}

func TestWindowsOfOneCommunicatorKeepApart(t *testing.T) {
	run(t, 4, 1, func(r rank[int]) {
		half := value(r.world.Split(r.ctx, r.id%2, -r.id))
		local := []int{r.id}
		other := value(window.New(r.ctx, half, local))
		half.Free()
		other.Put([]int{r.id}, 1-half.Rank(), 0)
		r.Put([]int{r.id}, r.next(), 0)

		done := make(chan error)
		go func() { done <- other.Close(r.ctx) }()
		r.fence()
		must(<-done)
		equal([]int{local[0], r.local[0]}, []int{(r.id + 2) % 4, (r.id + 3) % 4})
	})
}

// An access is one step of a random program, or else a flush of its origin and target.
type access struct {
	get, flush                    bool
	origin, target, offset, count int
	into                          int // where in its own memory a get lands, or -1
	op                            window.Op
	data                          []int32
}

// A model runs a program in one goroutine.
type model struct {
	memory [][]int32
	queued []*access
}

var modelOps = map[window.Op]func(a, b int32) int32{
	window.Sum:     func(a, b int32) int32 { return a + b },
	window.Product: func(a, b int32) int32 { return a * b },
	window.Min:     func(a, b int32) int32 { return min(a, b) },
	window.Max:     func(a, b int32) int32 { return max(a, b) },
	window.BitAnd:  func(a, b int32) int32 { return a & b },
	window.BitOr:   func(a, b int32) int32 { return a | b },
	window.BitXor:  func(a, b int32) int32 { return a ^ b },
	window.Replace: func(_, b int32) int32 { return b },
}

// complete carries out the queued accesses that are chosen, and leaves in each get what it read.
func (m *model) complete(chosen func(*access) bool) {
	batch := slices.DeleteFunc(slices.Clone(m.queued), func(a *access) bool { return !chosen(a) })
	m.queued = slices.DeleteFunc(m.queued, chosen)
	slices.SortStableFunc(batch, func(a, b *access) int { return a.origin - b.origin })
	for _, a := range batch {
		if a.get {
			a.data = slices.Clone(m.memory[a.target][a.offset:][:a.count])
		}
	}
	for _, a := range batch {
		if a.get && a.into >= 0 {
			copy(m.memory[a.origin][a.into:], a.data)
		}
	}
	for _, a := range batch {
		for i := 0; !a.get && i < a.count; i++ {
			at := &m.memory[a.target][a.offset+i]
			*at = modelOps[a.op](*at, a.data[i])
		}
	}
}

func (m *model) draw(random *rand.Rand, flushes bool) *access {
	size := len(m.memory)
	a := &access{get: random.IntN(2) == 0, origin: random.IntN(size), target: random.IntN(size), into: -1}
	if a.flush = flushes && random.IntN(8) == 0; a.flush {
		m.complete(func(b *access) bool { return b.origin == a.origin && b.target == a.target })
		return a
	}
	length := len(m.memory[a.target])
	a.offset = random.IntN(length + 1)
	a.count = min(random.IntN(4), length-a.offset)
	if room := len(m.memory[a.origin]) - a.count; a.get && !flushes && room >= 0 && random.IntN(4) == 0 {
		a.into = random.IntN(room + 1)
	}
	a.op = window.Op(random.IntN(len(modelOps)))
	for range a.count {
		a.data = append(a.data, random.Int32())
	}
	m.queued = append(m.queued, a)
	return a
}

func TestRandomProgramsMatchASequentialModel(t *testing.T) {
	for _, size := range []int{1, 3, 7} {
		t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
			troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
				for seed := range uint64(testkit.Size(2, 4)) {
					playRandomly(ctx, world, rand.New(rand.NewPCG(seed, uint64(size))))
				}
				return nil
			})
		})
	}
}

// playRandomly has every rank draw the same program, and play its own part.
func playRandomly(ctx context.Context, world *topology.Comm, random *rand.Rand) {
	m := &model{memory: make([][]int32, world.Size())}
	for rank := range m.memory {
		for range random.IntN(10) {
			m.memory[rank] = append(m.memory[rank], random.Int32())
		}
	}
	local := slices.Clone(m.memory[world.Rank()])
	r := rank[int32]{value(window.New(ctx, world, local)), ctx, world, world.Rank(), local}
	for epoch := range 6 {
		got := map[*access][]int32{}
		for range random.IntN(20 * world.Size()) {
			a := m.draw(random, epoch%3 == 2)
			switch {
			case a.flush:
				if r.barrier(); a.origin == r.id {
					must(r.Flush(ctx, a.target))
				}
			case a.origin != r.id:
			case a.get && a.into >= 0:
				r.Get(local[a.into:][:a.count], a.target, a.offset)
			case a.get:
				got[a] = make([]int32, a.count)
				r.Get(got[a], a.target, a.offset)
			default:
				src := slices.Clone(a.data)
				window.Accumulate(r.Window, src, a.target, a.offset, a.op)
				clear(src)
			}
		}
		r.fence()
		m.complete(func(*access) bool { return true })
		equal(fmt.Sprint(local), fmt.Sprint(m.memory[r.id]))
		for a, values := range got {
			equal(fmt.Sprint(values), fmt.Sprint(a.data))
		}
	}
	must(r.Close(ctx))
}

func TestManyGetsAreSharedAmongCores(t *testing.T) {
	const n = 10_000
	run(t, 3, n, func(r rank[int]) {
		got, want := make([]int, n), make([]int, n)
		for i := range n {
			r.local[i], want[i] = n*r.id+i, n*r.next()+i*7%n
			r.Get(got[i:i+1], r.next(), i*7%n)
		}
		r.fence()
		equal(slices.Equal(got, want), true)
	})
}

// Gets whose destinations are adjacent share a getRun, unless their ranks, lengths or slices differ.
func TestAdjacentGetsEachGetTheirOwn(t *testing.T) {
	const size, n = 3, 200
	run(t, size, n, func(r rank[int]) {
		random := rand.New(rand.NewPCG(7, uint64(r.id)))
		for i := range n {
			r.local[i] = n*r.id + i
		}
		r.fence()
		for _, locked := range []bool{false, true} {
			got, want, from := make([]int, n), make([]int, n), 0
			for rank := 0; locked && rank < size; rank++ {
				must(r.Lock(r.ctx, rank, window.Shared))
			}
			for i := 0; i < n-1; {
				dst, offset := got[i:i+1], random.IntN(n-1)
				switch random.IntN(12) {
				case 0:
					from = random.IntN(size)
				case 1:
					dst = got[i : i+2]
				case 2:
					dst = slices.Clip(dst)
				case 3:
					dst = nil
					i++
				case 4:
					if locked {
						must(r.Flush(r.ctx, random.IntN(size)))
					}
				}
				r.Get(dst, from, offset)
				for k := range dst {
					want[i] = n*from + offset + k
					i++
				}
			}
			for rank := 0; locked && rank < size; rank++ {
				must(r.Unlock(r.ctx, rank))
			}
			r.fence()
			equal(slices.Equal(got, want), true)
		}
		got := make([]int, 2)
		r.Get(got[:1], 0, 0)
		r.Get(got[1:], 0, n)
		must(testkit.WantError(r.Fence(r.ctx), window.ErrRange))
	})
}

func TestSteadyStateInOneProcessDoesNotAllocate(t *testing.T) {
	job := with(100, func(r rank[float64]) {
		got := make([]float64, 100)
		step := func() {
			for i := range got {
				r.Get(got[i:i+1], r.next(), i)
			}
			r.Get(r.local[:2], r.next(), 2)
			r.Put([]float64{1, 2}, r.next(), 0)
			window.Accumulate(r.Window, []float64{1}, 0, 5, window.Sum)
			r.fence()
			value(window.FetchAndOp(r.ctx, r.Window, 1, 0, 6, window.Sum))
			value(window.CompareAndSwap(r.ctx, r.Window, 1, 2, 0, 7))
			must(r.Lock(r.ctx, r.next(), window.Shared))
			r.Get(got[:1], r.next(), 8)
			must(r.Unlock(r.ctx, r.next()))
		}
		equal(testkit.Allocs(r.id == 0, step), 0)
		must(r.Close(r.ctx))
	})
	jobtest.MustRun(t, make([]int, 3), job)
}
