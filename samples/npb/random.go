package main

// A random is the state of the benchmarks' generator, x ← 5¹³x mod 2⁴⁶. A uint64 wraps at a multiple
// of 2⁴⁶, so its products need only a mask.
type random uint64

const (
	multiplier = 1220703125 // 5¹³
	mask       = 1<<46 - 1

	seedPi random = 314159265
	seedE  random = 271828183
)

// next returns a number between 0 and 1.
func (x *random) next() float64 {
	*x = *x * multiplier & mask
	return float64(int64(*x)) * 0x1p-46
}

// after returns the state n numbers later, so that each rank can start at its own share.
func (x random) after(n int) random {
	for power := random(multiplier); n > 0; n, power = n/2, power*power {
		if n%2 == 1 {
			x *= power
		}
	}
	return x & mask
}
