// Package kernel has the inner loops of collectives, with vector instructions and cache hints where
// the processor has them.
//
// A result has the same bits whichever loop computes it, because how a vector is cut into pieces
// depends on where the ranks run.
package kernel

import (
	"reflect"
	"unsafe"
)

// A Number is what Add takes.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// short is the length below which choosing a loop costs more than it saves.
const short = 48

// Add adds in to acc, element by element. The sum of two NaNs is the one from acc.
func Add[T Number](acc, in []T) {
	in = in[:len(acc)]
	if len(acc) >= short {
		addLong(acc, in)
		return
	}
	for i, v := range in {
		sum := acc[i] + v
		if isNaN(sum) {
			addLong(acc[i:], in[i:])
			return
		}
		acc[i] = sum
	}
}

func addLong[T Number](acc, in []T) {
	switch kind, size := reflect.TypeFor[T]().Kind(), unsafe.Sizeof(acc[0]); {
	case kind == reflect.Float32 || kind == reflect.Complex64:
		addAs[float32](reflect.Float32, acc, in)
	case kind == reflect.Float64 || kind == reflect.Complex128:
		addAs[float64](reflect.Float64, acc, in)
	case size == 4:
		addAs[uint32](reflect.Uint32, acc, in)
	case size == 8:
		addAs[uint64](reflect.Uint64, acc, in)
	default:
		addScalar(acc, in)
	}
}

// addAs adds the memory of acc and in as lanes of type L, whose kind is given.
func addAs[L, T Number](kind reflect.Kind, acc, in []T) {
	a, b := cast[L](acc), cast[L](in)
	done := addVector(kind, cast[byte](acc), cast[byte](in)) / int(unsafe.Sizeof(a[0]))
	addScalar(a[done:], b[done:])
}

// addScalar is not for complex numbers, whose parts are NaN separately.
func addScalar[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		// Of two NaNs the processor keeps the first, and the compiler is free to swap them.
		if isNaN(acc[i]) {
			v = acc[i]
		}
		acc[i] += v
	}
}

func isNaN[T Number](v T) bool { return v != v } //nolint:gocritic // True of NaN alone.

func cast[To, From any](s []From) []To {
	var to To
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(s[0])/unsafe.Sizeof(to))
}
