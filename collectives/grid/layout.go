package grid

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// Block returns the stretch that one of several parts gets of n items. The first n%parts get one more.
// It panics if n is negative or there is no such part.
func Block(n, parts, part int) (lo, hi int) {
	if n < 0 || part < 0 || part >= parts {
		panic(fmt.Sprintf("grid.Block(%d, %d, %d): n must not be negative, and part must be from 0 to parts-1", n, parts, part))
	}
	each, spare := n/parts, n%parts
	return part*each + min(part, spare), (part+1)*each + min(part+1, spare)
}

// A layout says which rank holds which cells. It is the same on all ranks.
type layout struct {
	shape    []int
	ranks    []int   // along each dimension
	bounds   [][]int // along each dimension: 0, the cuts and the length, or nil for those of Block
	periodic []bool
	halo     int
	corners  bool
}

// maxBytes is more than any host holds, and less than makes the runtime panic.
const maxBytes = min(1<<46, math.MaxInt)

func newLayout(shape []int, size, cellBytes int, opts []Option) (layout, error) {
	s := settings{cuts: map[int][]int{}}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	l := layout{shape: slices.Clone(shape), periodic: make([]bool, len(shape)), halo: s.halo, corners: s.corners}
	switch {
	case len(shape) == 0:
		return l, errors.New("the shape is empty: give a length for each dimension")
	case slices.Min(shape) < 0:
		return l, fmt.Errorf("the shape %v has a negative length", shape)
	case !fits(shape, 0, math.MaxInt/4):
		return l, fmt.Errorf("the shape %v has more cells than an int can count", shape)
	case s.halo < 0:
		return l, fmt.Errorf("Halo(%d): the width must not be negative", s.halo)
	}
	for _, dims := range s.periodic {
		for i, dim := range dims {
			switch {
			case dim < 0 || dim >= len(shape):
				return l, fmt.Errorf("Periodic(%d): the dimensions are 0 to %d", dim, len(shape)-1)
			case slices.Contains(dims[:i], dim):
				return l, fmt.Errorf("the option Periodic names dimension %d twice: give the numbers of those that wrap, as in Periodic(0, 1), and not a flag for each", dim)
			}
			l.periodic[dim] = true
		}
	}
	counts, err := l.cut(s.cuts, s.ranks, size)
	if err != nil {
		return l, err
	}
	if l.ranks, err = chooseRanks(shape, counts, size); err != nil {
		return l, err
	}
	if largest := l.largest(); !fits(largest, s.halo, maxBytes/cellBytes) {
		return l, fmt.Errorf("a tile of %v cells with a halo of %d is too large to allocate: use more ranks, or a smaller shape or halo", largest, s.halo)
	}
	return l, nil
}

// cut sets the bounds, and returns the counts of ranks with those that the cuts imply.
func (l *layout) cut(cuts map[int][]int, given []int, size int) (counts []int, err error) {
	dims := len(l.shape)
	if len(given) != 0 && len(given) != dims {
		return nil, fmt.Errorf("the option Ranks has %s for %s: give one for each", fault.Count(len(given), "count"), fault.Count(dims, "dimension"))
	}
	counts, l.bounds = make([]int, dims), make([][]int, dims)
	copy(counts, given)
	for _, dim := range slices.Sorted(maps.Keys(cuts)) {
		if dim < 0 || dim >= dims {
			return nil, fmt.Errorf("Cuts(%d, ...): the dimensions are 0 to %d", dim, dims-1)
		}
		bounds, parts := slices.Concat([]int{0}, cuts[dim], []int{l.shape[dim]}), len(cuts[dim])+1
		switch {
		case !slices.IsSorted(bounds):
			return nil, fmt.Errorf("Cuts(%d, ...): the indices %v must be from 0 to %d, and not decrease", dim, cuts[dim], l.shape[dim])
		case counts[dim] != 0 && counts[dim] != parts:
			return nil, fmt.Errorf("Cuts(%d, ...) makes %s, but the option Ranks has %d there", dim, fault.Count(parts, "tile"), counts[dim])
		case size%parts != 0:
			return nil, fmt.Errorf("Cuts(%d, ...) makes %s, which does not divide %s", dim, fault.Count(parts, "tile"), fault.Count(size, "rank"))
		}
		counts[dim], l.bounds[dim] = parts, bounds
	}
	return counts, nil
}

// largest returns the sides of the largest tile.
func (l *layout) largest() []int {
	sides := l.tile(0).sides
	for dim, bounds := range l.bounds {
		for i := 1; i < len(bounds); i++ {
			sides[dim] = max(sides[dim], bounds[i]-bounds[i-1])
		}
	}
	return sides
}

// fits reports whether a box with these sides and a halo has at most limit cells. Sides of 0 count
// as 1, so that no stride overflows either.
func fits(sides []int, halo, limit int) bool {
	for _, side := range sides {
		if side > limit || halo > (limit-side)/2 {
			return false
		}
		limit /= max(side+2*halo, 1)
	}
	return true
}

// chooseRanks fills in the counts that are 0. Each prime factor of the ranks that are left over, from
// the largest down, cuts the dimension along which the tiles are longest.
func chooseRanks(shape, given []int, size int) ([]int, error) {
	ranks, rest := make([]int, len(shape)), size
	var free []int
	for dim, count := range given {
		if ranks[dim] = max(count, 1); count < 0 || rest%ranks[dim] != 0 {
			rest = 0
		} else if rest /= ranks[dim]; count == 0 {
			free = append(free, dim)
		}
	}
	if rest == 0 || rest > 1 && len(free) == 0 {
		return nil, fmt.Errorf("the counts %v of the options Ranks and Cuts do not multiply to %s: set one to 0 to have it chosen", given, fault.Count(size, "rank"))
	}
	var factors []int
	for p := 2; rest > 1; p++ {
		for ; rest%p == 0; rest /= p {
			factors = append(factors, p)
		}
	}
	length := func(dim int) float64 { return float64(shape[dim]) / float64(ranks[dim]) }
	for _, p := range slices.Backward(factors) {
		longest := free[0]
		for _, dim := range free {
			if length(dim) > length(longest) {
				longest = dim
			}
		}
		ranks[longest] *= p
	}
	return ranks, nil
}

func (l *layout) String() string {
	return fmt.Sprintf("shape %v, %s, halo %d, corners %t, periodic %v", l.shape, l.tiling(), l.halo, l.corners, l.periodic)
}

// tiling words which rank owns which cells.
func (l *layout) tiling() string {
	if slices.ContainsFunc(l.bounds, func(bounds []int) bool { return bounds != nil }) {
		return fmt.Sprintf("ranks %v with bounds %v", l.ranks, l.bounds)
	}
	return fmt.Sprintf("ranks %v", l.ranks)
}

// span returns the indices along dim of one of its parts.
func (l *layout) span(dim, part int) (lo, hi int) {
	if bounds := l.bounds[dim]; bounds != nil {
		return bounds[part], bounds[part+1]
	}
	return Block(l.shape[dim], l.ranks[dim], part)
}

// owner returns the part along dim whose span has index i.
func (l *layout) owner(dim, i int) int {
	return sort.Search(l.ranks[dim], func(part int) bool {
		_, hi := l.span(dim, part)
		return hi > i
	})
}

// place returns a rank's coordinates among the ranks.
func (l *layout) place(rank int) []int {
	place := make([]int, len(l.ranks))
	for dim, count := range slices.Backward(l.ranks) {
		place[dim], rank = rank%count, rank/count
	}
	return place
}

// tile returns the cells that a rank owns.
func (l *layout) tile(rank int) box {
	b := newBox(len(l.shape))
	for dim, part := range l.place(rank) {
		lo, hi := l.span(dim, part)
		b.first[dim], b.sides[dim] = lo, hi-lo
	}
	return b
}

// whole returns all the cells.
func (l *layout) whole() box { return box{make([]int, len(l.shape)), l.shape} }
