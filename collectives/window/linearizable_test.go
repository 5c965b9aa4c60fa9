package window_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
)

// An event is one finished operation on a register. Its times come from a counter that all ranks
// share, since the nodes of a test are in one process.
type event struct {
	Register         int
	Kind             string
	Value, Expected  int
	Old              int
	Called, Returned int64
}

var registers = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, input, _ any) (bool, any) {
		e, next := input.(event), state.(int)
		switch {
		case e.Kind == "add":
			next += e.Value
		case e.Kind == "replace", e.Kind == "swap" && next == e.Expected:
			next = e.Value
		case e.Kind == "modify":
			next = next*3%1009 + e.Value
		}
		return e.Old == state, next
	},
}

// checkHistory gathers the ranks' events, and checks each register's.
func checkHistory(r rank[int], own []event, want int) {
	all := slices.Concat(value(collectives.Gather(r.ctx, r.world, 0, own))...)
	if r.id != 0 {
		return
	}
	equal(len(all), want)
	histories := map[int][]porcupine.Operation{}
	for _, e := range all {
		histories[e.Register] = append(histories[e.Register], porcupine.Operation{Input: e, Call: e.Called, Return: e.Returned})
	}
	for _, history := range histories {
		equal(porcupine.CheckOperations(registers, history), true)
		// The check can fail: no order explains a value that was never there.
		forged := history[0].Input.(event)
		forged.Old = -1
		history[0].Input = forged
		equal(porcupine.CheckOperations(registers, history[:1]), false)
	}
}

func TestAtomicsAreLinearizable(t *testing.T) {
	const size, goroutines, steps = 5, 2, 40
	var clock atomic.Int64
	run(t, size, 1, func(r rank[int]) {
		var wg sync.WaitGroup
		events := make([][]event, goroutines)
		for g := range events {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(r.id), uint64(g)))
				for range steps {
					e := event{Register: random.IntN(2), Value: random.IntN(3), Expected: random.IntN(3), Called: clock.Add(1)}
					switch e.Kind = []string{"add", "replace", "swap"}[random.IntN(3)]; e.Kind {
					case "add":
						e.Old = value(window.FetchAndOp(r.ctx, r.Window, e.Value, e.Register, 0, window.Sum))
					case "replace":
						e.Old = value(window.FetchAndOp(r.ctx, r.Window, e.Value, e.Register, 0, window.Replace))
					default:
						e.Old = value(window.CompareAndSwap(r.ctx, r.Window, e.Expected, e.Value, e.Register, 0))
					}
					e.Returned = clock.Add(1)
					events[g] = append(events[g], e)
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		checkHistory(r, slices.Concat(events...), size*goroutines*steps)
	})
}

func TestLockedUpdatesAreLinearizable(t *testing.T) {
	const size, steps = 5, 30
	var clock atomic.Int64
	run(t, size, 1, func(r rank[int]) {
		random := rand.New(rand.NewPCG(uint64(r.id), 1))
		var events []event
		for range steps {
			e := event{Register: random.IntN(2), Kind: "modify", Value: 1 + random.IntN(9), Called: clock.Add(1)}
			mode, old := window.Exclusive, []int{-1}
			if random.IntN(3) == 0 {
				e.Kind, mode = "read", window.Shared
			}
			must(r.Lock(r.ctx, e.Register, mode))
			r.Get(old, e.Register, 0)
			must(r.Flush(r.ctx, e.Register))
			if runtime.Gosched(); e.Kind == "modify" {
				r.Put([]int{old[0]*3%1009 + e.Value}, e.Register, 0)
			}
			must(r.Unlock(r.ctx, e.Register))
			e.Old, e.Returned = old[0], clock.Add(1)
			events = append(events, e)
		}
		checkHistory(r, events, size*steps)
	})
}
