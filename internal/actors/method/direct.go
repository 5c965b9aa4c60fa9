package method

import (
	"context"
	"math"
	"reflect"
	"runtime"
	"unsafe"
)

// This file holds all that troupe assumes about Go's calling convention (go.dev/s/regabi), which is
// outside the Go 1 promise: an argument is taken apart into its numbers and pointers, these fill the
// integer and the floating-point registers in order, and a callee ignores the registers and bits that
// it has no use for. So one func type can call every method whose message fits in registers, at a
// fraction of the cost of reflection. It is used only where knownConvention says so.

// The registers left after a receiver and a context, on amd64.
const (
	intRegisters   = 6
	floatRegisters = 6 // there are more, but each costs every call
)

// A direct calls a method that has a pointer receiver and returns only an error.
type direct struct {
	fn func(actor unsafe.Pointer, ctx context.Context,
		i0, i1, i2, i3, i4, i5 uint64, f0, f1, f2, f3, f4, f5 float64) error
	ints, floats []piece
}

// A piece is the part of a message that goes in one register.
type piece struct{ offset, size uintptr }

// newDirect returns nil if the method must be called by reflection.
func newDirect(fn reflect.Value) *direct {
	sig, d := fn.Type(), new(direct)
	if !knownConvention || sig.In(0).Kind() != reflect.Pointer || sig.NumOut() != 1 ||
		!d.assign(sig.In(2), 0) || len(d.ints) > intRegisters || len(d.floats) > floatRegisters {
		return nil
	}
	reflect.NewAt(sig, unsafe.Pointer(&d.fn)).Elem().Set(fn)
	return d
}

// assign adds the pieces of a value at an offset, and reports whether it knows how that is passed.
func (d *direct) assign(t reflect.Type, offset uintptr) bool {
	const word = 8
	switch t.Kind() {
	case reflect.Array, reflect.Complex64, reflect.Complex128:
		return false
	case reflect.Struct:
		for f := range t.Fields() {
			if !d.assign(f.Type, offset+f.Offset) {
				return false
			}
		}
	case reflect.Float32, reflect.Float64:
		d.floats = append(d.floats, piece{offset, t.Size()})
	default: // strings, slices and interfaces have several words
		for at := uintptr(0); at < t.Size(); at += word {
			d.ints = append(d.ints, piece{offset + at, min(t.Size(), word)})
		}
	}
	return true
}

// call passes the pointers in msg as numbers. That is safe since msg, which is on the heap, keeps
// what they point to in place.
func (d *direct) call(ctx context.Context, actor, msg unsafe.Pointer) error {
	var i [intRegisters]uint64
	var f [floatRegisters]float64
	for n, p := range d.ints {
		i[n] = p.load(msg)
	}
	for n, p := range d.floats {
		f[n] = math.Float64frombits(p.load(msg))
	}
	err := d.fn(actor, ctx, i[0], i[1], i[2], i[3], i[4], i[5], f[0], f[1], f[2], f[3], f[4], f[5])
	runtime.KeepAlive(msg)
	return err
}

func (p piece) load(msg unsafe.Pointer) uint64 {
	switch at := unsafe.Add(msg, p.offset); p.size {
	case 1:
		return uint64(*(*uint8)(at))
	case 2:
		return uint64(*(*uint16)(at))
	case 4:
		return uint64(*(*uint32)(at))
	default:
		return *(*uint64)(at)
	}
}
