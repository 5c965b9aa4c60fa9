package main

import (
	"math"
	"math/bits"
	"math/cmplx"
)

// The signs of a transform's exponent.
const (
	forward  = -1
	backward = 1
)

// An fft transforms lines whose length is a power of two, by Cooley and Tukey's method. It works on a
// copy of several lines at a time, which stays in the cache.
type fft struct {
	roots []complex128 // of unity, over half the circle
	room  [][batch]complex128
}

const batch = 16

func newFFT(n int, sign float64) *fft {
	f := &fft{make([]complex128, n/2), make([][batch]complex128, n)}
	for k := range f.roots {
		f.roots[k] = cmplx.Rect(1, sign*2*math.Pi*float64(k)/float64(n))
	}
	return f
}

// transform works in place on a number of lines that is a multiple of batch. Cell i of line j is
// cells[i*step+j*lineStep].
func (f *fft) transform(cells []complex128, step, lines, lineStep int) {
	shift := bits.LeadingZeros(uint(len(f.room) - 1))
	for line := 0; line < lines; line += batch {
		first := cells[line*lineStep:]
		for i := range f.room {
			to := &f.room[bits.Reverse(uint(i))>>shift]
			for j := range to {
				to[j] = first[i*step+j*lineStep]
			}
		}
		f.butterflies()
		for i := range f.room {
			for j, value := range &f.room[i] {
				first[i*step+j*lineStep] = value
			}
		}
	}
}

func (f *fft) butterflies() {
	n := len(f.room)
	for half := 1; half < n; half *= 2 {
		for k := range half {
			root := f.roots[k*(n/2/half)]
			for i := k; i < n; i += 2 * half {
				even, odd := &f.room[i], &f.room[i+half]
				for j := range even {
					turned := root * odd[j]
					even[j], odd[j] = even[j]+turned, even[j]-turned
				}
			}
		}
	}
}
