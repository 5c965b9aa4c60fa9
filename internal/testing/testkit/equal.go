package testkit

import (
	"reflect"
	"slices"
)

// Equal is [reflect.DeepEqual], which the race detector makes a hundred times slower than a loop,
// with a loop for slices of numbers.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case []int:
		return equalSlice(a, b)
	case []int32:
		return equalSlice(a, b)
	case []float64:
		return equalSlice(a, b)
	case [][4]int64:
		return equalSlice(a, b)
	}
	return reflect.DeepEqual(a, b)
}

func equalSlice[T comparable](a []T, other any) bool {
	b, ok := other.([]T)
	return ok && (a == nil) == (b == nil) && slices.Equal(a, b)
}
