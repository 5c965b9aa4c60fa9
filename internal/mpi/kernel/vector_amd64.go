//go:build !purego

package kernel

import (
	"reflect"
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	step = 128 // bytes that one turn of a loop adds
	// Assembly cannot be preempted, so a long call would hold up the garbage collector.
	maxCall = 256 << 10
)

// A loop names a function in assembly. A func value would make the arguments escape.
type loop int

const (
	streamLoop = -1 - loop(iota) // the adding loops go by their lanes' reflect.Kind
	swapLoop
)

// addVector adds a prefix of in to acc, and returns its length.
func addVector(kind reflect.Kind, acc, in []byte) (done int) { return inSteps(loop(kind), acc, in) }

// inSteps runs a loop on as much of a and b as it can take, and returns that length.
func inSteps(l loop, a, b []byte) (done int) {
	for cpu.X86.HasAVX2 && len(a)-done >= step {
		n := min(len(a)-done, maxCall) &^ (step - 1)
		l.run(&a[done], &b[done], n)
		done += n
	}
	return done
}

// run is a function of its own because its prologue is where the goroutine can be preempted.
//
//go:noinline
func (l loop) run(a, b *byte, n int) {
	switch l {
	case streamLoop:
		stream(a, b, n)
	case swapLoop:
		swap(a, b, n)
	case loop(reflect.Float32):
		addFloat32(a, b, n)
	case loop(reflect.Float64):
		addFloat64(a, b, n)
	case loop(reflect.Uint32):
		addUint32(a, b, n)
	default:
		addUint64(a, b, n)
	}
}

//go:noescape
func addFloat32(acc, in *byte, n int)

//go:noescape
func addFloat64(acc, in *byte, n int)

//go:noescape
func addUint32(acc, in *byte, n int)

//go:noescape
func addUint64(acc, in *byte, n int)

// streamVector copies a prefix of src to dst, which starts a cache line, and returns its length.
func streamVector(dst, src []byte) (done int) { return inSteps(streamLoop, dst, src) }

// swapVector exchanges a prefix of a and b, and returns its length.
func swapVector(a, b []byte) (done int) { return inSteps(swapLoop, a, b) }

//go:noescape
func swap(a, b *byte, n int)

//go:noescape
func stream(dst, src *byte, n int)

// Claim starts to fetch the cache line at p for writing, and does not wait for it.
//
//go:noescape
func Claim(p unsafe.Pointer)
