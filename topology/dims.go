package topology

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/factor"
)

// Dims chooses the shape of a grid of size ranks. It returns a copy of dims in which the zeros
// are replaced, in descending order, so that the product is size and the largest and smallest
// of them are as close as they can be.
func Dims(size int, dims []int) ([]int, error) {
	if size < 1 {
		return nil, fmt.Errorf("dims: size is %d; a grid has at least one rank", size)
	}
	rest, free := size, 0
	for i, n := range dims {
		switch {
		case n < 0:
			return nil, fmt.Errorf("dims: dimension %d is %d; give a length, or 0 to have one chosen", i, n)
		case n == 0:
			free++
		case rest%n != 0:
			return nil, fmt.Errorf("dims: the product of the fixed lengths in %v does not divide size %d", dims, size)
		default:
			rest /= n
		}
	}
	if free == 0 && rest != 1 {
		return nil, fmt.Errorf("dims: %v holds %s, not %d; set a length to 0 to have it chosen", dims, fault.Count(size/rest, "rank"), size)
	}
	filled, lengths := slices.Clone(dims), factor.Balanced(rest, free)
	for i, n := range dims {
		if n == 0 {
			filled[i], lengths = lengths[0], lengths[1:]
		}
	}
	return filled, nil
}
