package factor

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// exhaustive tries every descending list, in lexicographic order.
func exhaustive(n, k int) (best []int) {
	var try func(list []int, n, limit int)
	try = func(list []int, n, limit int) {
		if len(list) == k {
			if n == 1 && (best == nil || list[0]-list[k-1] < best[0]-best[k-1]) {
				best = slices.Clone(list)
			}
			return
		}
		for d := 1; d <= min(n, limit); d++ {
			if n%d == 0 {
				try(append(list, d), n/d, d)
			}
		}
	}
	try(nil, n, n)
	return best
}

func TestBalancedMatchesExhaustiveSearch(t *testing.T) {
	numbers := []int{5040, 20160, 46656, 55440, 30030, 101 * 64}
	for n := range 1000 {
		numbers = append(numbers, n+1)
	}
	for _, n := range numbers {
		for k := 1; k <= 6; k++ {
			if got, want := Balanced(n, k), exhaustive(n, k); !slices.Equal(got, want) {
				t.Fatalf("Balanced(%d, %d) = %v, want %v", n, k, got, want)
			}
		}
	}
}

// hard has a prime, a prime's square, a product of two large primes, and numbers with very many divisors.
var hard = []uint64{
	math.MaxInt, 9223372036854775783, 3037000493 * 3037000493, 3037000493 * 3037000453, 1031 * 1031 * 1031,
	9200527969062830400, 897612484786617600, 1 << 62, 2432902008176640000, 963761198400 * 1000003,
}

func TestBalancedTakesAnyInt(t *testing.T) {
	testkit.SkipUnderRace(t)
	numbers := slices.Clone(hard)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 10 {
		numbers = append(numbers, 1+rng.Uint64N(math.MaxInt))
	}
	for _, n := range numbers {
		if n > math.MaxInt {
			continue
		}
		for _, k := range []int{1, 2, 3, 8, 15, 100} {
			got, product := Balanced(int(n), k), uint64(1)
			for _, d := range got {
				product *= uint64(d)
			}
			if slices.Reverse(got); len(got) != k || product != n || !slices.IsSorted(got) {
				t.Errorf("Balanced(%d, %d), reversed, is %v", n, k, got)
			}
		}
	}
}
