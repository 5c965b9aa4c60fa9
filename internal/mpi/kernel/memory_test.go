package kernel

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestStreamIsCopy(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for n := range 400 {
		if n == 399 {
			n = 300_001 // more than one call of the assembly
		}
		from, spare := rng.IntN(130), rng.IntN(3)
		got, src := random[byte](rng, from+n+70, []uint8{0}), random[byte](rng, n+4, []uint8{0})[2+spare:]
		want := slices.Clone(got)
		copy(want[from:from+n+1], src)
		if Stream(got[from:from+n+1], src); !bytes.Equal(got, want) {
			t.Fatalf("Stream and copy differ on %d bytes at offset %d", n, from)
		}
	}
}

func TestSwapExchangesJustTheBytesOfTheFirst(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for n := range 700 {
		a, b := random[byte](rng, n+9, []uint8{0}), random[byte](rng, n+9, []uint8{0})
		wantA, wantB := slices.Concat(a[:3], b[1:1+n], a[3+n:]), slices.Concat(b[:1], a[3:3+n], b[1+n:])
		if Swap(a[3:3+n], b[1:]); !bytes.Equal(a, wantA) || !bytes.Equal(b, wantB) {
			t.Fatalf("Swap is wrong on %d bytes", n)
		}
	}
}
