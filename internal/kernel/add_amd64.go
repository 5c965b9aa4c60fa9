//go:build !purego

package kernel

import (
	"reflect"

	"golang.org/x/sys/cpu"
)

const (
	step = 128 // bytes that one turn of a loop adds
	// Assembly cannot be preempted, so a long call would hold up the garbage collector.
	maxCall = 256 << 10
)

// addVector adds a prefix of in to acc, and returns its length.
func addVector(kind reflect.Kind, acc, in []byte) (done int) {
	for cpu.X86.HasAVX2 && len(acc)-done >= step {
		n := min(len(acc)-done, maxCall) &^ (step - 1)
		addSteps(kind, &acc[done], &in[done], n)
		done += n
	}
	return done
}

// addSteps is a function of its own because its prologue is where the goroutine can be preempted.
//
//go:noinline
func addSteps(kind reflect.Kind, acc, in *byte, n int) {
	switch kind {
	case reflect.Float32:
		addFloat32(acc, in, n)
	case reflect.Float64:
		addFloat64(acc, in, n)
	case reflect.Uint32:
		addUint32(acc, in, n)
	default:
		addUint64(acc, in, n)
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
