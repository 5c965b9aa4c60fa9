package grid

import (
	"iter"
	"slices"
)

// A box is a rectangular set of cells, in global coordinates.
type box struct{ first, sides []int }

func newBox(dims int) box {
	both := make([]int, 2*dims)
	return box{both[:dims:dims], both[dims:]}
}

func (b box) clone() box { return box{slices.Clone(b.first), slices.Clone(b.sides)} }

func (b box) cells() int {
	cells := 1
	for _, side := range b.sides {
		cells *= side
	}
	return cells
}

func (b box) intersect(other box) box {
	both := newBox(len(b.first))
	for dim := range b.first {
		both.first[dim] = max(b.first[dim], other.first[dim])
		both.sides[dim] = max(min(b.first[dim]+b.sides[dim], other.first[dim]+other.sides[dim])-both.first[dim], 0)
	}
	return both
}

// grown returns b with width more cells on each side.
func (b box) grown(width int) box {
	b = b.clone()
	for dim := range b.first {
		b.first[dim] -= width
		b.sides[dim] += 2 * width
	}
	return b
}

// reversed returns b with its dimensions in the opposite order.
func (b box) reversed() box {
	b = b.clone()
	slices.Reverse(b.first)
	slices.Reverse(b.sides)
	return b
}

// split cuts b into boxes of at most limit cells, which follow each other in b's row-major order.
// The cuts depend only on b's sides.
func (b box) split(limit int) iter.Seq[box] {
	return func(yield func(box) bool) {
		if b.cells() > 0 {
			b.splitFrom(0, limit, yield)
		}
	}
}

func (b box) splitFrom(dim, limit int, yield func(box) bool) bool {
	if b.cells() <= limit {
		return yield(b)
	}
	step := max(limit/(b.cells()/b.sides[dim]), 1)
	for done := 0; done < b.sides[dim]; done += step {
		part := b.clone()
		part.first[dim], part.sides[dim] = b.first[dim]+done, min(step, b.sides[dim]-done)
		if !part.splitFrom(dim+1, limit, yield) {
			return false
		}
	}
	return true
}

// A view says where in a slice the cells of a box lie.
type view struct {
	box
	strides []int
}

// rowMajor returns the view of a slice that holds just b.
func rowMajor(b box) view {
	v, stride := view{b, make([]int, len(b.sides))}, 1
	for dim, side := range slices.Backward(b.sides) {
		v.strides[dim], stride = stride, stride*side
	}
	return v
}

func (v view) offset(at []int) (offset int) {
	for dim, i := range at {
		offset += (i - v.first[dim]) * v.strides[dim]
	}
	return offset
}
