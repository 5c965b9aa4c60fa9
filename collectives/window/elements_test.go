package window_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

type record struct {
	Name string
	Tags []string
	Next *int
}

func TestValuesWithPointersAreCopiedDeeply(t *testing.T) {
	of := func(n int) record { return record{fmt.Sprint("n", n), []string{fmt.Sprint(n)}, &n} }
	run(t, 4, 3, func(r rank[record]) {
		r.local[0] = of(r.id)
		got, src := make([]record, 2), []record{of(10 + r.id)}
		r.Get(got, r.next(), 0)
		r.Put(src, r.next(), 1)
		src[0].Tags[0] = "changed"
		r.fence()
		equal(r.local[1], of(10+(r.id+3)%4))
		r.local[0].Tags[0], *r.local[0].Next = "changed", -1
		r.barrier()
		equal(got, []record{of(r.next()), {}})

		must(r.Lock(r.ctx, r.next(), window.Exclusive))
		r.Get(got[:1], r.next(), 1)
		r.Put([]record{of(20)}, r.next(), 2)
		must(r.Unlock(r.ctx, r.next()))
		r.barrier()
		equal([]record{got[0], r.local[2]}, []record{of(10 + r.id), of(20)})
	})
}

func TestCompareAndSwapOfStrings(t *testing.T) {
	type claim struct {
		Owner string
		Turn  int
	}
	run(t, 4, 1, func(r rank[claim]) {
		for seen, done := (claim{}), false; !done; {
			old := value(window.CompareAndSwap(r.ctx, r.Window, seen, claim{seen.Owner + "x", seen.Turn + 1}, 1, 0))
			seen, done = old, old == seen
		}
		if r.barrier(); r.id == 1 {
			equal(r.local[0], claim{"xxxx", 4})
		}
	})
}

func TestCompareAndSwapOfFloatsUsesEquality(t *testing.T) {
	run(t, 2, 1, func(r rank[float64]) {
		value(window.CompareAndSwap(r.ctx, r.Window, math.Copysign(0, -1), math.NaN(), r.next(), 0))
		value(window.CompareAndSwap(r.ctx, r.Window, math.NaN(), 1, r.next(), 0))
		r.barrier()
		equal(math.IsNaN(r.local[0]), true)
	})
}

// A level is a number that travels as text.
type level int16

func (l level) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(l), 10), nil }

func (l *level) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	*l = level(n)
	return err
}

func sumOn[T level | uint8 | float32 | complex128](ctx context.Context, world *topology.Comm) {
	must(with(2, func(r rank[T]) {
		window.Accumulate(r.Window, []T{1, 2}, 1, 0, window.Sum)
		r.fence()
		value(window.FetchAndOp(ctx, r.Window, 2, 1, 1, window.Product))
		if must(r.Close(ctx)); r.id == 1 {
			equal(r.local, []T{3, 48})
		}
	})(ctx, world))
}

func TestOpsOnOtherNumbers(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		sumOn[level](ctx, world)
		sumOn[uint8](ctx, world)
		sumOn[float32](ctx, world)
		sumOn[complex128](ctx, world)
		return nil
	})
}

func TestElementsOfNoSize(t *testing.T) {
	run(t, 2, 3, func(r rank[struct{}]) {
		r.Get(make([]struct{}, 2), r.next(), 1)
		r.Put(make([]struct{}, 3), r.next(), 0)
		r.fence()
		r.Get(make([]struct{}, 2), r.next(), 2)
		fails(r.Fence(r.ctx), window.ErrRange)
	})
}

func TestValuesThatCannotTravelAreRefused(t *testing.T) {
	type private struct{ secret string }
	run(t, 3, 1, func(r rank[any]) {
		fails(errorOf(window.New(r.ctx, r.world.Dup(), []private{{"x"}})), nil, "secret")
		fails(errorOf(window.CompareAndSwap[any](r.ctx, r.Window, nil, 1, r.next(), 0)), nil, "Get and Put under a Lock")
		r.Put([]any{make(chan int)}, r.next(), 0)
		fails(r.Fence(r.ctx), nil, "rank 0: put of index 0 of rank 1", "chan")
		equal(r.local[0], nil)

		r.local[0] = func() {}
		r.barrier()
		r.Get(make([]any, 1), r.next(), 0)
		r.Put([]any{1}, r.next(), 0)
		fails(r.Flush(r.ctx, r.next()), nil, "func")
		r.barrier()
		_, kept := r.local[0].(func())
		equal(kept, true)
	})
}
