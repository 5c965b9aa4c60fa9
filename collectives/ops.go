package collectives

import (
	"cmp"

	"github.com/troupe/troupe/internal/mpi/kernel"
)

// An Op combines two slices of one length, element by element, and leaves the result in acc.
// The elements of acc come from lower ranks than those of in.
//
// An Op must be associative and the same on every rank; it need not commute. It may be given any
// piece of a vector, and must neither change in nor keep either slice. Every reduction follows one
// fixed tree over the ranks, so a floating-point result has the same bits wherever they run.
//
// Ranks that pass different Ops of this package get topology.ErrMismatch. Other functions cannot be
// compared, nor can an Op that generic code instantiates with its own type parameter.
type Op[T any] func(acc, in []T)

// Combine returns the Op that applies f to each pair of elements, a being from the lower ranks.
func Combine[T any](f func(a, b T) T) Op[T] {
	return func(acc, in []T) {
		for i, v := range in[:len(acc)] {
			acc[i] = f(acc[i], v)
		}
	}
}

// Integer is the constraint of the bitwise Ops.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Number is the constraint of [Sum] and [Product].
type Number interface {
	Integer | ~float32 | ~float64 | ~complex64 | ~complex128
}

// Located is a value and where it was found, for [MinLoc] and [MaxLoc]. Index may be a rank, a
// position in a distributed vector, or any other number.
type Located[T cmp.Ordered] struct {
	Value T
	Index int
}

// Sum adds. Integers wrap around, as they do with Go's +.
func Sum[T Number](acc, in []T) { kernel.Add(acc, in) }

// Product multiplies.
func Product[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] *= v
	}
}

// Min keeps the smaller value. As with Go's min, a NaN wins, and -0 is less than +0.
func Min[T cmp.Ordered](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = min(acc[i], v)
	}
}

// Max keeps the larger value. As with Go's max, a NaN wins, and +0 is more than -0.
func Max[T cmp.Ordered](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = max(acc[i], v)
	}
}

// MinLoc keeps the smaller Value, and of equal ones that with the smaller Index. A NaN wins.
func MinLoc[T cmp.Ordered](acc, in []Located[T]) {
	for i, v := range in[:len(acc)] {
		if a := acc[i]; v.Value < a.Value || v.winsTie(a) {
			acc[i] = v
		}
	}
}

// MaxLoc keeps the larger Value, and of equal ones that with the smaller Index. A NaN wins.
func MaxLoc[T cmp.Ordered](acc, in []Located[T]) {
	for i, v := range in[:len(acc)] {
		if a := acc[i]; v.Value > a.Value || v.winsTie(a) {
			acc[i] = v
		}
	}
}

// winsTie reports whether l beats other for a reason that < and > cannot see.
func (l Located[T]) winsTie(other Located[T]) bool {
	if cmp.Compare(l.Value, other.Value) == 0 { // true of two NaNs
		return l.Index < other.Index
	}
	return l.Value != l.Value //nolint:gocritic // True of NaN alone.
}

// And is true where all ranks are.
func And(acc, in []bool) {
	for i, v := range in[:len(acc)] {
		acc[i] = acc[i] && v
	}
}

// Or is true where any rank is.
func Or(acc, in []bool) {
	for i, v := range in[:len(acc)] {
		acc[i] = acc[i] || v
	}
}

// BitAnd keeps the bits that all ranks have set.
func BitAnd[T Integer](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] &= v
	}
}

// BitOr keeps the bits that any rank has set.
func BitOr[T Integer](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] |= v
	}
}

// BitXor keeps the bits that an odd number of ranks have set.
func BitXor[T Integer](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] ^= v
	}
}

// Replace keeps the incoming value: in a reduction, that of the highest rank.
func Replace[T any](acc, in []T) { copy(acc, in) }
