package window

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/codec"
)

// An Op says how a value is combined with the one in a window. The owner's process applies it, so it
// is one of a fixed set. One that the element type lacks, such as BitXor on floats, is an error.
type Op int

// The Ops. Each computes what its namesake in package collectives does.
const (
	Sum     Op = iota // of any numbers
	Product           // of any numbers
	Min               // of integers and floats
	Max               // of integers and floats
	BitAnd            // of integers
	BitOr             // of integers
	BitXor            // of integers
	Replace           // the incoming value wins
)

var opNames = [...]string{"Sum", "Product", "Min", "Max", "BitAnd", "BitOr", "BitXor", "Replace"}

// String returns the Op's name.
func (op Op) String() string {
	if op < Sum || op > Replace {
		return "Op(" + strconv.Itoa(int(op)) + ")"
	}
	return opNames[op]
}

func (e *elements[T]) checkOp(op Op) error {
	if e.has(op) {
		return nil
	}
	var usable []Op
	for op := range Replace + 1 {
		if e.has(op) {
			usable = append(usable, op)
		}
	}
	return fmt.Errorf("%s has no %v: use one of %v", e.name, op, usable)
}

// combiners holds the Ops of a kind of number, nil where it has none. They take memory as bytes,
// since the process that applies one knows the element type only as any.
type combiners [Replace]func(acc, in []byte)

func combinersOf(kind reflect.Kind) combiners { return combinersByKind[kind] }

var combinersByKind = map[reflect.Kind]combiners{
	reflect.Int: ofInteger[int](), reflect.Uint: ofInteger[uint](),
	reflect.Int8: ofInteger[int8](), reflect.Uint8: ofInteger[uint8](),
	reflect.Int16: ofInteger[int16](), reflect.Uint16: ofInteger[uint16](),
	reflect.Int32: ofInteger[int32](), reflect.Uint32: ofInteger[uint32](),
	reflect.Int64: ofInteger[int64](), reflect.Uint64: ofInteger[uint64](),
	reflect.Float32: ofReal[float32](), reflect.Float64: ofReal[float64](),
	reflect.Complex64: ofNumber[complex64](), reflect.Complex128: ofNumber[complex128](),
}

func ofNumber[N collectives.Number]() combiners {
	return combiners{Sum: onBytes(collectives.Sum[N]), Product: onBytes(collectives.Product[N])}
}

func ofReal[N collectives.Integer | float32 | float64]() combiners {
	c := ofNumber[N]()
	c[Min], c[Max] = onBytes(collectives.Min[N]), onBytes(collectives.Max[N])
	return c
}

func ofInteger[N collectives.Integer]() combiners {
	c := ofReal[N]()
	c[BitAnd], c[BitOr], c[BitXor] = onBytes(collectives.BitAnd[N]), onBytes(collectives.BitOr[N]), onBytes(collectives.BitXor[N])
	return c
}

func onBytes[N collectives.Number](op collectives.Op[N]) func(acc, in []byte) {
	return func(acc, in []byte) { op(codec.View[N](acc), codec.View[N](in)) }
}
