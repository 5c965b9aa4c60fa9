package grid

import "slices"

// An Option sets an Array's layout. All ranks must give the same. Of two that set the same thing, the
// later counts.
type Option func(*settings)

type settings struct {
	halo     int
	corners  bool
	periodic [][]int // as each option has them
	ranks    []int
	cuts     map[int][]int
}

// Halo adds that many cells on each side of the tile. The default is none.
func Halo(width int) Option { return func(s *settings) { s.halo = width } }

// Corners makes [Array.Exchange] fill the halo's edges and corners too, and not only its faces.
func Corners() Option { return func(s *settings) { s.corners = true } }

// Periodic makes these dimensions wrap around, and may be given several times. Along the others,
// [Array.Exchange] leaves the outer halo alone. It takes the dimensions' numbers, each once, and not a flag for each.
func Periodic(dims ...int) Option {
	dims = slices.Clone(dims)
	return func(s *settings) { s.periodic = append(s.periodic, dims) }
}

// Ranks gives the number of ranks along each dimension. 0, the default, leaves it to [New], which
// cuts where the tiles are longest. The ranks take the tiles in row-major order.
func Ranks(counts ...int) Option {
	counts = slices.Clone(counts)
	return func(s *settings) { s.ranks = counts }
}

// Cuts says where the tiles meet along dim, in place of the even cuts of [Block]. One tile starts at 0
// and one at each index, so there are len(at)+1 ranks along dim. The indices must not decrease, and
// equal ones give an empty tile. Give the option once for each dimension that needs it.
func Cuts(dim int, at ...int) Option {
	at = slices.Clone(at)
	return func(s *settings) { s.cuts[dim] = at }
}
