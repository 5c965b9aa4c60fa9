package collectives_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
)

func wantFold[T comparable](t *testing.T, op collectives.Op[T], acc, in, want []T) {
	t.Helper()
	before := slices.Clone(in)
	if op(acc, in); !slices.Equal(acc, want) || !slices.Equal(in, before) {
		t.Errorf("acc is %v and in %v, want %v and %v", acc, in, want, before)
	}
	op(nil, nil)
}

func TestOps(t *testing.T) {
	wantFold(t, collectives.Sum, []int8{1, 127}, []int8{2, 1}, []int8{3, -128})
	wantFold(t, collectives.Sum, []complex64{1 + 2i}, []complex64{3i}, []complex64{1 + 5i})
	wantFold(t, collectives.Product, []complex128{1i, 2}, []complex128{1i, 3}, []complex128{-1, 6})
	wantFold(t, collectives.Min, []string{"a", "c"}, []string{"b", "b"}, []string{"a", "b"})
	wantFold(t, collectives.Max, []float32{1, 3}, []float32{2, 2}, []float32{2, 3})
	wantFold(t, collectives.And, []bool{true, true, false}, []bool{true, false, true}, []bool{true, false, false})
	wantFold(t, collectives.Or, []bool{true, false, false}, []bool{false, true, false}, []bool{true, true, false})
	wantFold(t, collectives.BitAnd, []int{12}, []int{10}, []int{8})
	wantFold(t, collectives.BitOr, []int{12}, []int{10}, []int{14})
	wantFold(t, collectives.BitXor, []int{12}, []int{10}, []int{6})
	wantFold(t, collectives.Replace, []string{"old"}, []string{"new"}, []string{"new"})
	wantFold(t, collectives.Combine(func(a, b string) string { return a + b }), []string{"a"}, []string{"b"}, []string{"ab"})

	type at = []collectives.Located[int]
	wantFold(t, collectives.MinLoc, at{{1, 9}, {2, 0}, {5, 4}, {5, 3}}, at{{2, 0}, {1, 9}, {5, 3}, {5, 4}}, at{{1, 9}, {1, 9}, {5, 3}, {5, 3}})
	wantFold(t, collectives.MaxLoc, at{{2, 9}, {1, 0}, {5, 4}, {5, 3}}, at{{1, 0}, {2, 9}, {5, 3}, {5, 4}}, at{{2, 9}, {2, 9}, {5, 3}, {5, 3}})
}

// wantOrderless checks that every order and grouping of any three values gives one result.
func wantOrderless[T any](t *testing.T, op collectives.Op[T], values []T) {
	t.Helper()
	fold := func(a, b T) T {
		acc := []T{a}
		op(acc, []T{b})
		return acc[0]
	}
	for _, a := range values {
		for _, b := range values {
			for _, c := range values {
				want := fmt.Sprint(fold(fold(a, b), c))
				if fmt.Sprint(fold(a, fold(b, c))) != want || fmt.Sprint(fold(fold(b, a), c)) != want {
					t.Fatalf("the order of %v, %v and %v matters", a, b, c)
				}
			}
		}
	}
}

func TestExtremesDoNotDependOnOrder(t *testing.T) {
	values := []float64{1, math.NaN(), 0, math.Copysign(0, -1), math.Inf(1), math.NaN(), math.Inf(-1), 1}
	var located []collectives.Located[float64]
	for i, v := range values {
		located = append(located, collectives.Located[float64]{Value: v, Index: i})
	}
	wantOrderless(t, collectives.Min, values)
	wantOrderless(t, collectives.Max, values)
	for _, op := range []collectives.Op[collectives.Located[float64]]{collectives.MinLoc[float64], collectives.MaxLoc[float64]} {
		wantOrderless(t, op, located)
		acc := slices.Clone(located[:1])
		if op(acc, located[1:2]); acc[0].Index != 1 {
			t.Errorf("%v beat a NaN", acc[0])
		}
	}
}
