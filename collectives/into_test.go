package collectives_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// checkIntoForms compares each form with a model that every rank works out from the seed.
func checkIntoForms[T any](ctx context.Context, c *topology.Comm, k *checker, seed uint64, value func(int) T) {
	random, size, me := rand.New(rand.NewPCG(seed, 0)), c.Size(), c.Rank()
	most, root, inPlace := []int{1, 4, 3000}[seed%3], random.IntN(size), seed%2 == 1
	pieces := table(size, func(int) [][]T { // by sender and receiver
		return table(size, func(int) []T {
			return table(random.IntN(most)*random.IntN(2), func(int) T { return value(random.Int()) })
		})
	})
	lengths := func(pieces [][]T) []int { return table(len(pieces), func(i int) int { return len(pieces[i]) }) }
	check := func(name string, src []T, want [][]T, call func(dst *[]T, src []T, counts []int) error) {
		name, dst, counts := fmt.Sprint(name, " of seed ", seed), make([]T, 2, 5), lengths(pieces[me])
		if inPlace {
			dst = append(make([]T, 0, 2*len(src)), src...)
			src = dst
		}
		room := dst[:cap(dst)]
		err := call(&dst, src, counts)
		if want == nil {
			k.want(name, 0)(0, err)
			return
		}
		k.want(name, append([]T{}, slices.Concat(want...)...))(append([]T{}, dst...), err)
		if len(want) == size && len(want) > 1 {
			k.want(name+": received", lengths(want))(counts, nil)
		}
		if n := len(dst); n > 0 && n <= len(room) && &dst[0] != &room[0] {
			k.errorf("%s has not reused its memory", name)
		}
	}
	to := func(rank int) [][]T { return table(size, func(from int) []T { return pieces[from][rank] }) }
	check("AllToAllInto", slices.Concat(pieces[me]...), to(me), func(dst *[]T, src []T, counts []int) error {
		return collectives.AllToAllInto(ctx, c, dst, src, counts, counts)
	})
	check("AllGatherInto", pieces[me][0], to(0), func(dst *[]T, src []T, received []int) error {
		return collectives.AllGatherInto(ctx, c, dst, src, received)
	})
	check("GatherInto", pieces[me][root], only(me == root, to(root)), func(dst *[]T, src []T, received []int) error {
		return collectives.GatherInto(ctx, c, root, only(me == root, dst), src, received)
	})
	check("ScatterInto", slices.Concat(pieces[me]...), pieces[root][me:me+1], func(dst *[]T, src []T, counts []int) error {
		return collectives.ScatterInto(ctx, c, root, dst, src, counts)
	})
}

func TestIntoFormsMatchAModel(t *testing.T) {
	all := func(ctx context.Context, c *topology.Comm, k *checker) {
		for seed := range uint64(6) {
			checkIntoForms(ctx, c, k, seed, func(i int) int { return i })
			checkIntoForms(ctx, c, k, seed+6, func(i int) [3]byte { return [3]byte{byte(i), 1, byte(i >> 8)} })
		}
		for _, seed := range []uint64{0, 1, 4} {
			checkIntoForms(ctx, c, k, seed, strconv.Itoa)
		}
	}
	run(t, 1, all)
	run(t, 6, all)
}

func TestIntoFormsRefuseBadArguments(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *topology.Comm, k *checker) {
		var dst []int
		src, counts, odd := []int{1, 2, 3}, []int{1, 1, 1}, c.Rank() == 1
		k.fails("short src", collectives.AllToAllInto(ctx, c.Dup(), &dst, src[only(odd, 1):], counts, nil), nil, "rank 1", "add up to 3", "length 2")
		k.fails("no dst", collectives.AllGatherInto(ctx, c.Dup(), only(!odd, &dst), src, nil), nil, "rank 1", "dst is nil")
		k.fails("short received", collectives.GatherInto(ctx, c.Dup(), 1, &dst, src, counts[:2]), nil, "rank 1", "received has 2 values")
		k.fails("no counts", collectives.ScatterInto(ctx, c.Dup(), 1, &dst, src, nil), nil, "rank 1", "counts has 0 values")
		k.fails("root", collectives.GatherInto(ctx, c.Dup(), 3, &dst, src, nil), nil, "root 3 is out of range")
		k.fails("roots", collectives.GatherInto(ctx, c.Dup(), only(odd, 1), &dst, src, nil), topology.ErrMismatch)
		k.fails("nil", collectives.AllGatherInto(ctx, nil, &dst, src, nil), nil, "nil communicator")
	})
}
