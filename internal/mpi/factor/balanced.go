// Package factor splits a number into factors of nearly equal size.
package factor

import (
	"math"
	"slices"
	"sort"
)

// Balanced returns k factors of n, in descending order, whose first and last differ by as little
// as possible. Of several such lists it returns the lexicographically least. n must be positive,
// and 1 if k is 0.
func Balanced(n, k int) []int {
	p := primes(n)
	if len(p) <= k {
		slices.Reverse(p)
		return append(p, slices.Repeat([]int{1}, k-len(p))...)
	}
	s := search{primes: p, divisors: divisors(p), spread: math.MaxInt, tried: map[rest]int{}}
	s.extend(make([]int, 0, k), rest{n, k}, n)
	return s.best
}

// A rest is a number that has yet to be split into k factors.
type rest struct{ n, k int }

// A search is a branch and bound over descending lists, in lexicographic order.
type search struct {
	primes, divisors []int
	best             []int
	spread           int // of best
	// tried holds the largest factor with which each rest has been begun. The first factor only
	// grows and the spread only shrinks, so what has been tried once cannot do better later.
	tried map[rest]int
}

// extend tries to complete list with factors of r that are at most limit.
func (s *search) extend(list []int, r rest, limit int) {
	if r.k == 0 {
		s.best, s.spread = slices.Clone(list), list[0]-list[len(list)-1]
		return
	}
	// The next factor is the largest of those left, so neither a prime nor their mean exceeds it.
	least := s.tried[r] + 1
	for _, p := range s.primes {
		if r.n%p == 0 {
			least = max(least, p)
		}
	}
	if limit < least {
		return
	}
	s.tried[r] = limit
	from := sort.Search(len(s.divisors), func(i int) bool {
		return s.divisors[i] >= least && exceeds(s.divisors[i], r.k, r.n-1)
	})
	for _, d := range s.divisors[from:] {
		longer := append(list, d) //nolint:gocritic // Each turn reuses the same spare element.
		// To beat the best list, every factor must be at least floor.
		floor := max(1, longer[0]-s.spread+1)
		if d > limit || r.n < floor || exceeds(floor, r.k-1, r.n/d) {
			return
		}
		if r.n%d == 0 && d >= floor {
			s.extend(longer, rest{r.n / d, r.k - 1}, d)
		}
	}
}

// exceeds reports whether base to the power k is more than n.
func exceeds(base, k, n int) bool {
	for range k {
		n /= base
	}
	return n == 0
}
