package npy

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"
)

// A converter fills the value at the start of dst from that at the start of src.
type converter func(dst, src []byte) error

// newConverter fails unless every value of from is one of to. The exception is that a float64 takes
// 64-bit integers, as in NumPy: the converter then refuses those that it would round.
func newConverter(to, from *dtype) (converter, error) {
	switch {
	case to.kind == record && from.kind == record:
		return recordConverter(to, from)
	case to.kind == array && from.kind == array && slices.Equal(to.dims, from.dims):
		convert, err := newConverter(to.element, from.element)
		return repeat(convert, to.size/to.element.size, to.element.size, from.element.size), err
	case !holds(to, from):
		return nil, fmt.Errorf("%s does not convert to %s without loss: choose another cell type, or use NumPy's astype", from, to)
	case to.kind == complexN && from.kind == complexN:
		return repeat(numberConverter(to.half(), from.half()), 2, to.size/2, from.size/2), nil
	case to.kind == complexN:
		convert := numberConverter(to.half(), from)
		return func(dst, src []byte) error {
			clear(dst[:to.size])
			return convert(dst, src)
		}, nil
	default:
		return numberConverter(to, from), nil
	}
}

func repeat(convert converter, count, dstStride, srcStride int) converter {
	return func(dst, src []byte) error {
		for i := range count {
			if err := convert(dst[i*dstStride:], src[i*srcStride:]); err != nil {
				return err
			}
		}
		return nil
	}
}

// recordConverter pairs fields by name, and by name in another case if there is none.
func recordConverter(to, from *dtype) (converter, error) {
	if len(to.fields) != len(from.fields) {
		return nil, fmt.Errorf("%s do not convert to %s: the fields must be the same", from, to)
	}
	converters, unpaired := make([]converter, len(to.fields)), slices.Clone(from.fields)
	offsets := make([]int, len(to.fields))
	for i, f := range to.fields {
		at := slices.IndexFunc(unpaired, func(other field) bool { return other.name == f.name })
		if at < 0 {
			at = slices.IndexFunc(unpaired, func(other field) bool { return strings.EqualFold(other.name, f.name) })
		}
		if at < 0 {
			return nil, fmt.Errorf("%s have no field %s", from, f.name)
		}
		var err error
		if converters[i], err = newConverter(f.dtype, unpaired[at].dtype); err != nil {
			return nil, fmt.Errorf("field %s: %w", f.name, err)
		}
		offsets[i] = unpaired[at].offset
		unpaired = slices.Delete(unpaired, at, at+1)
	}
	return func(dst, src []byte) error {
		for i, convert := range converters {
			if err := convert(dst[to.fields[i].offset:], src[offsets[i]:]); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// holds is NumPy's rule for safe casts between numbers.
func holds(to, from *dtype) bool {
	if to.kind == complexN && from.kind != complexN {
		to = to.half()
	}
	switch from.kind {
	case boolean:
		return to.kind != record && to.kind != array
	case signed, unsigned:
		if to.kind == float {
			return to.size > from.size || to.size == 8
		}
		return to.kind == from.kind && to.size >= from.size || to.kind == signed && to.size > from.size
	case float, complexN:
		return to.kind == from.kind && to.size >= from.size
	default:
		return false
	}
}

// half returns the type of a complex number's parts.
func (t *dtype) half() *dtype { return &dtype{kind: float, size: t.size / 2, bigEndian: t.bigEndian} }

// isSameNumber reports whether values of from, or arrays of them, need no converter. Bools do, since a
// file may have any byte for true.
func isSameNumber(to, from *dtype) bool {
	to, from = to.base(), from.base()
	return to.kind == from.kind && to.kind != record && to.kind != boolean &&
		to.size == from.size && (to.bigEndian == from.bigEndian || to.size == 1)
}

func numberConverter(to, from *dtype) converter {
	return func(dst, src []byte) error {
		word := from.load(src)
		if to.kind == float && (from.kind != float || from.size != to.size) {
			x, err := from.toFloat(word)
			if err != nil {
				return err
			}
			if word = math.Float64bits(x); to.size == 4 {
				word = uint64(math.Float32bits(float32(x)))
			}
		}
		to.store(dst, word)
		return nil
	}
}

// load returns the bits of a number, with an integer's sign extended.
func (t *dtype) load(src []byte) (word uint64) {
	switch t.size {
	case 1:
		word = uint64(src[0])
	case 2:
		word = uint64(binary.LittleEndian.Uint16(src))
	case 4:
		word = uint64(binary.LittleEndian.Uint32(src))
	default:
		word = binary.LittleEndian.Uint64(src)
	}
	spare := 64 - 8*t.size
	if t.bigEndian {
		word = bits.ReverseBytes64(word) >> spare
	}
	switch t.kind {
	case signed:
		return uint64(int64(word<<spare) >> spare)
	case boolean:
		return min(word, 1)
	default:
		return word
	}
}

func (t *dtype) store(dst []byte, word uint64) {
	switch t.size {
	case 1:
		dst[0] = byte(word)
	case 2:
		binary.NativeEndian.PutUint16(dst, uint16(word))
	case 4:
		binary.NativeEndian.PutUint32(dst, uint32(word))
	default:
		binary.NativeEndian.PutUint64(dst, word)
	}
}

// toFloat returns the value of a word from load, which is no float64.
func (t *dtype) toFloat(word uint64) (float64, error) {
	if t.kind == float {
		if t.size == 2 {
			return fromFloat16(word), nil
		}
		return float64(math.Float32frombits(uint32(word))), nil
	}
	sign, minus := 1.0, ""
	if t.kind == signed && int64(word) < 0 {
		sign, minus, word = -1, "-", -word
	}
	if bits.Len64(word)-bits.TrailingZeros64(word) > 53 {
		return 0, fmt.Errorf("the %s %s%d does not convert to float64 without loss: choose another cell type, or use NumPy's astype", t, minus, word)
	}
	return sign * float64(word), nil
}

func fromFloat16(word uint64) (x float64) {
	switch exponent, fraction := int(word>>10&31), float64(word&1023); {
	case exponent == 0:
		x = math.Ldexp(fraction, -24)
	case exponent < 31:
		x = math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		x = math.Inf(1)
	default:
		x = math.NaN()
	}
	if word>>15 == 1 {
		return -x
	}
	return x
}
