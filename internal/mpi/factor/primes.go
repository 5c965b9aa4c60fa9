package factor

import (
	"math/big"
	"math/bits"
	"slices"
)

// primes returns the prime factors of n in ascending order, with repeats.
func primes(n int) (found []int) {
	const small = 1 << 10
	for p := 2; p < small && p <= n; p++ {
		for ; n%p == 0; n /= p {
			found = append(found, p)
		}
	}
	for pending := []int{n}; len(pending) > 0; pending = pending[1:] {
		switch m := pending[0]; {
		case m == 1:
		case big.NewInt(int64(m)).ProbablyPrime(0): // exact below 2⁶⁴
			found = append(found, m)
		default:
			d := int(split(uint64(m)))
			pending = append(pending, d, m/d)
		}
	}
	slices.Sort(found)
	return found
}

// split returns a proper divisor of a composite n, by Pollard's rho method. Trial division would
// take seconds for the largest.
func split(n uint64) uint64 {
	for c := uint64(1); ; c++ {
		next := func(x uint64) uint64 {
			hi, lo := bits.Mul64(x, x)
			return (bits.Rem64(hi, lo, n) + c) % n
		}
		slow, fast, d := uint64(2), uint64(2), uint64(1)
		for d == 1 {
			slow, fast = next(slow), next(next(fast))
			d = gcd(max(slow, fast)-min(slow, fast), n)
		}
		if d != n {
			return d
		}
	}
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// divisors returns all divisors of the product of sorted primes, in ascending order.
func divisors(primes []int) []int {
	all, from := []int{1}, 0
	for i, p := range primes {
		if i == 0 || p != primes[i-1] {
			from = 0
		}
		// A repeated prime extends only the divisors that its last copy made.
		end := len(all)
		for _, d := range all[from:end] {
			all = append(all, d*p)
		}
		from = end
	}
	slices.Sort(all)
	return all
}
