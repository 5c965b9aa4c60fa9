package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

type (
	celsius float64
	count   int32
)

// awkward holds both zeros, both infinities, subnormals, and quiet and signalling NaNs.
var (
	awkward64 = []uint64{0, 1 << 63, 0x7ff << 52, 0xfff << 52, 1, 0x7ff8<<48 | 1, 0xfff8<<48 | 2, 0x7ff<<52 | 3, math.MaxUint64}
	awkward32 = []uint32{0, 1 << 31, 0xff << 23, 0x1ff << 23, 1, 0x7fc<<20 | 1, 0xffc<<20 | 2, 0xff<<23 | 3, math.MaxUint32}
)

func random[T Number, Bits uint8 | uint32 | uint64](rng *rand.Rand, n int, awkward []Bits) []T {
	s := make([]T, n)
	bits := cast[Bits](s)
	for i := range bits {
		if bits[i] = Bits(rng.Uint64()); rng.IntN(2) == 0 {
			bits[i] = awkward[rng.IntN(len(awkward))]
		}
	}
	return s
}

// sameBits compares Add on T with the scalar loop on its lanes, at every length and alignment.
func sameBits[T, Lane Number, Bits uint8 | uint32 | uint64](t *testing.T, awkward []Bits) {
	t.Helper()
	rng := rand.New(rand.NewPCG(1, 2))
	for n := range 140 {
		if n == 139 {
			n = 70_001 // more than one call of the assembly
		}
		from := rng.IntN(8)
		got, in := random[T](rng, from+n+8, awkward), random[T](rng, n+3, awkward)[3:]
		want := slices.Clone(got)
		addScalar(cast[Lane](want[from:from+n]), cast[Lane](in))
		Add(got[from:from+n], in)
		if !bytes.Equal(cast[byte](got), cast[byte](want)) {
			t.Fatalf("%T: the loops differ on %d elements", got, n)
		}
	}
}

func TestEveryLoopGivesTheSameBits(t *testing.T) {
	sameBits[float32, float32](t, awkward32)
	sameBits[float64, float64](t, awkward64)
	sameBits[celsius, float64](t, awkward64)
	sameBits[complex64, float32](t, awkward32)
	sameBits[complex128, float64](t, awkward64)
	sameBits[count, count](t, awkward32)
	sameBits[uint32, uint32](t, awkward32)
	sameBits[int, int](t, awkward32)
	sameBits[int64, int64](t, awkward64)
	sameBits[uint64, uint64](t, awkward64)
	sameBits[int16, int16](t, []uint8{0, 255})
	sameBits[uint8, uint8](t, []uint8{0, 255})
}

func TestScalarLoopIsPlainAddition(t *testing.T) {
	for _, a := range append(cast[float64](awkward64), 1.5) {
		for _, b := range append(cast[float64](awkward64), 0.1) {
			got := []float64{a}
			addScalar(got, []float64{b})
			if want := a + b; math.Float64bits(got[0]) != math.Float64bits(want) && (!isNaN(a) || !isNaN(b) || !isNaN(got[0])) {
				t.Errorf("%v + %v = %v", a, b, got[0])
			}
		}
	}
}

func TestAddDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(10, func() {
		var acc, in [100]celsius
		Add(acc[:], in[:])
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAdd(b *testing.B) {
	plain := func(acc, in []float64) {
		for i, v := range in[:len(acc)] {
			acc[i] += v
		}
	}
	for _, n := range []int{1, short - 1, short, 1 << 10, 1 << 17} {
		acc, in := make([]float64, n), make([]float64, n)
		for name, add := range map[string]func(acc, in []float64){"kernel": Add[float64], "plain": plain} {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) {
				b.SetBytes(int64(8 * n))
				for b.Loop() {
					add(acc, in)
				}
			})
		}
	}
}
