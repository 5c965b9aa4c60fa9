package codec

import (
	"fmt"
	"math"
	"reflect"
	"unsafe"
)

// rawSizes has the size of each kind that may stand in an extNumbers. Those whose size depends on
// the machine may not.
var rawSizes = [256]uint8{
	reflect.Int8: 1, reflect.Int16: 2, reflect.Int32: 4, reflect.Int64: 8,
	reflect.Uint8: 1, reflect.Uint16: 2, reflect.Uint32: 4, reflect.Uint64: 8,
	reflect.Float32: 4, reflect.Float64: 8, reflect.Complex64: 8, reflect.Complex128: 16,
}

// rawKind returns the kind under which a list of p is copied as memory, or Invalid if it is not.
func (p *plan) rawKind() reflect.Kind {
	const wide = math.MaxInt == math.MaxInt64
	switch {
	case p.method != byKind, !littleEndian && p.kind != reflect.Uint8:
		return reflect.Invalid
	case p.kind == reflect.Int && wide:
		return reflect.Int64
	case p.kind == reflect.Uint && wide:
		return reflect.Uint64
	case rawSizes[p.kind] == 0:
		return reflect.Invalid
	default:
		return p.kind
	}
}

// memory returns the bytes of a slice, or addressable array, of numbers.
func memory(list reflect.Value) []byte {
	size := list.Len() * int(list.Type().Elem().Size())
	if list.Kind() == reflect.Array {
		list = list.Addr()
	}
	return unsafe.Slice((*byte)(list.UnsafePointer()), size)
}

// numbers reads raw numbers of the given kind into the list v.
func (d *decoder) numbers(kind reflect.Kind, data []byte, p *plan, v reflect.Value) error {
	size := int(rawSizes[kind])
	if size == 0 || len(data)%size != 0 {
		return errShort
	}
	if err := d.resize(p, v, uint64(len(data)/size)); err != nil {
		return err
	}
	if kind == p.elem.rawKind() {
		copy(memory(v), data)
		return nil
	}
	// The sender has another element type. Each number takes the ordinary, checked way.
	var buf []byte
	for i := range v.Len() {
		buf = appendRaw(buf[:0], kind, data[i*size:][:size])
		if err := d.aside(buf, p.elem, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// appendRaw appends one little-endian number as msgpack.
func appendRaw(b []byte, kind reflect.Kind, raw []byte) []byte {
	if kind >= reflect.Complex64 {
		half := len(raw) / 2
		b = appendHead(b, array, 2)
		return appendRaw(appendRaw(b, reflect.Float64, raw[:half]), reflect.Float64, raw[half:])
	}
	var bits uint64
	for i, c := range raw {
		bits |= uint64(c) << (8 * i)
	}
	switch {
	case kind >= reflect.Float32:
		return appendFloat(b, bits, len(raw))
	case kind >= reflect.Uint:
		return appendHead(b, unsigned, bits)
	default:
		return appendInt(b, int64(signExtend(bits, len(raw))))
	}
}

func (t *token) isNumber() bool { return unsigned <= t.class && t.class <= double }

// float returns the number in t, and whether t is a number that a float64 holds exactly.
func (t *token) float() (f float64, exact bool) {
	switch t.class {
	case single:
		return float64(math.Float32frombits(uint32(t.n))), true
	case double:
		return math.Float64frombits(t.n), true
	case unsigned:
		f = float64(t.n)
		return f, f < 1<<64 && uint64(f) == t.n
	case negative:
		f = float64(int64(t.n))
		return f, int64(f) == int64(t.n)
	default:
		return 0, false
	}
}

// fits reports whether a float of the given size takes the number f, of which exact is as from
// token.float. It must hold it exactly, but for a writer that is not troupe, which may have no other
// floats than doubles.
func (d *decoder) fits(f float64, exact bool, size int64) bool {
	rounded := f
	if size == 4 {
		rounded = float64(float32(f))
	}
	if d.dialect == portable {
		return math.IsInf(rounded, 0) == math.IsInf(f, 0)
	}
	return exact && rounded == f || math.IsNaN(f)
}

// number stores the number in t, unless that would change it.
func (d *decoder) number(t *token, p *plan, v reflect.Value) error {
	if !t.isNumber() || !isNumber(p.kind) || v.CanComplex() {
		return mismatch(t, p)
	}
	f, exact := t.float()
	c, n := t.class, t.n
	if c >= single && f == math.Trunc(f) { // some languages have no other integers
		switch {
		case 0 <= f && f < 1<<64:
			c, n = unsigned, uint64(f)
		case math.MinInt64 <= f && f < 0:
			c, n = negative, uint64(int64(f))
		}
	}
	switch {
	case v.CanInt() && (c == negative || c == unsigned && n <= math.MaxInt64) && !v.OverflowInt(int64(n)):
		v.SetInt(int64(n))
	case v.CanUint() && c == unsigned && !v.OverflowUint(n):
		v.SetUint(n)
	case v.CanFloat() && d.fits(f, exact, p.size):
		v.SetFloat(f)
	case t.class == unsigned:
		return fmt.Errorf("%d does not fit in %s", n, p.typ)
	case t.class == negative:
		return fmt.Errorf("%d does not fit in %s", int64(n), p.typ)
	default:
		return fmt.Errorf("%g does not fit in %s", f, p.typ)
	}
	return nil
}

// complex reads the two elements of an array.
func (d *decoder) complex(p *plan, v reflect.Value) error {
	var parts [2]float64
	var t token
	for i := range parts {
		d.next(&t)
		f, exact := t.float()
		if !t.isNumber() || !d.fits(f, exact, p.size/2) {
			return fmt.Errorf("found a pair that does not fit in %s", p.typ)
		}
		parts[i] = f
	}
	v.SetComplex(complex(parts[0], parts[1]))
	return nil
}
