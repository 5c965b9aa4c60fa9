package codec

import (
	"fmt"
	"math"
	"reflect"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// Encode returns the bytes of *v, where t is Of[T](). For the raw forms they are a view of the
// value's own memory: nil for a nil slice, and empty but not nil for an empty one.
func Encode[T any](t *Type, v *T) ([]byte, error) { return EncodeWithin(t, v, NoLimit) }

// NoLimit is the limit for values of any size.
const NoLimit = math.MaxInt64

// EncodeWithin is Encode for a user's value, whose msgpack may be far larger than its memory. It
// gives up with [fault.ErrTooLarge] as soon as that passes limit bytes. A raw form costs nothing to
// encode, and its size is for the caller to check.
func EncodeWithin[T any](t *Type, v *T, limit int64) ([]byte, error) {
	switch t.Form {
	case Plain:
		return unsafe.Slice((*byte)(unsafe.Pointer(v)), t.Size), nil
	case PlainSlice:
		s := (*header)(unsafe.Pointer(v))
		return unsafe.Slice(s.data, s.len*t.Size), nil
	default:
		return pack(t, nil, v, limit)
	}
}

// Decode replaces *dst with a copy of the value that Encode made data of. It reuses the capacity
// of a PlainSlice, and leaves *dst alone if it fails.
func Decode[T any](t *Type, data []byte, dst *T) error {
	switch t.Form {
	case Plain:
		if len(data) != t.Size {
			return t.wrongSize(len(data))
		}
		copy(unsafe.Slice((*byte)(unsafe.Pointer(dst)), t.Size), data)
		return nil
	case PlainSlice:
		s := (*header)(unsafe.Pointer(dst))
		n := len(data) / t.Size
		switch {
		case n*t.Size != len(data):
			return t.wrongSize(len(data))
		case data == nil:
			*s = header{}
		case s.data != nil && n <= s.cap:
			copy(unsafe.Slice(s.data, len(data)), data)
			s.len = n
		default:
			*s = header{alignedCopy(data), n, n}
		}
		return nil
	default:
		fresh := new(T) // so that dst need not be on the heap for the raw forms
		if err := t.unpack(data, reflect.ValueOf(fresh).Elem(), native); err != nil {
			return err
		}
		*dst = *fresh
		return nil
	}
}

// Adopt is Decode for a caller that gives data away: a PlainSlice that has no room for it may
// keep it as its memory.
func Adopt[T any](t *Type, data []byte, dst *T) error {
	if t.Form == PlainSlice && len(data)%t.Size == 0 && isAligned(data, t.align) {
		if s, n := (*header)(unsafe.Pointer(dst)), len(data)/t.Size; n > s.cap {
			*s = header{&data[0], n, n}
			return nil
		}
	}
	return Decode(t, data, dst)
}

func (t *Type) wrongSize(n int) error {
	return fmt.Errorf("cannot read %s: got %s, and a value takes %d", t.Name, fault.Count(n, "byte"), t.Size)
}

// Bytes returns the memory of s. T must be Plain.
func Bytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}

// View returns the whole values in b, in b's own memory if that is aligned for them, and
// otherwise in a copy. T must be Plain.
func View[T any](b []byte) []T {
	var zero T
	n := len(b) / int(unsafe.Sizeof(zero))
	switch {
	case b == nil:
		return nil
	case n == 0:
		return []T{}
	case isAligned(b, unsafe.Alignof(zero)):
		return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), n)
	default:
		return unsafe.Slice((*T)(unsafe.Pointer(alignedCopy(b))), n)
	}
}

// Overlap reports whether two slices share an element.
func Overlap[T any](a, b []T) bool {
	at := func(p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
	return len(a) > 0 && len(b) > 0 && at(&a[0]) <= at(&b[len(b)-1]) && at(&b[0]) <= at(&a[len(a)-1])
}

// A header is any slice whose elements hold no pointers.
type header struct {
	data     *byte
	len, cap int
}

func isAligned(b []byte, align uintptr) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))&(align-1) == 0
}

// alignedCopy returns the start of a copy of b that is aligned for any Plain type, and never nil.
func alignedCopy(b []byte) *byte {
	// Unlike make, append does not zero what it is about to fill.
	if c := append([]byte(nil), b...); c != nil && isAligned(c, 8) {
		return &c[0]
	}
	c := Bytes(make([]uint64, (len(b)+7)/8))
	copy(c, b)
	return unsafe.SliceData(c)
}

// Append appends v as msgpack with field names, whatever its Form. If it fails it returns b.
func Append[T any](b []byte, v T) ([]byte, error) { return pack(Of[T](), b, &v, NoLimit) }

// AppendWithin is Append that gives up with [fault.ErrTooLarge] as soon as v passes limit bytes.
func AppendWithin[T any](b []byte, v T, limit int64) ([]byte, error) {
	return pack(Of[T](), b, &v, limit)
}

func pack[T any](t *Type, b []byte, v *T, limit int64) ([]byte, error) {
	box, ok := t.boxes.Get().(*T)
	if !ok {
		box = new(T)
	}
	*box = *v
	b, err := t.pack(b, reflect.ValueOf(box).Elem(), native, limit)
	var zero T
	*box = zero
	t.boxes.Put(box)
	return b, err
}

// AppendValue is AppendWithin for a value whose type is known only at run time.
func AppendValue(b []byte, v reflect.Value, limit int64) ([]byte, error) {
	return typeOf(v.Type()).pack(b, v, native, limit)
}

func (t *Type) pack(b []byte, v reflect.Value, in dialect, limit int64) ([]byte, error) {
	return t.packWith(&encoder{buf: b, dialect: in, start: len(b), limit: limit}, v)
}

func (t *Type) packWith(e *encoder, v reflect.Value) ([]byte, error) {
	b := e.buf
	if t.packErr != nil {
		return b, t.packErr
	}
	err := e.value(t.plan, addressable(v))
	if err == nil && e.room() < 0 {
		err = fault.Exceeds(e.limit)
	}
	if err != nil {
		return b, fmt.Errorf("cannot send %s: %w", t.Name, err)
	}
	return e.buf, nil
}

// Unmarshal replaces *dst with the one msgpack value in data, and keeps no part of data.
// It checks lengths and depth before it allocates. If it fails, *dst is zero.
func Unmarshal[T any](data []byte, dst *T) error {
	return Of[T]().unpack(data, reflect.ValueOf(dst).Elem(), native)
}

// UnmarshalValue is Unmarshal into dst, which is settable or else a pointer to the destination.
func UnmarshalValue(data []byte, dst reflect.Value) error { return unmarshal(data, dst, native) }

func unmarshal(data []byte, dst reflect.Value, in dialect) error {
	if !dst.CanSet() {
		dst = dst.Elem()
	}
	return typeOf(dst.Type()).unpack(data, dst, in)
}

func (t *Type) unpack(data []byte, dst reflect.Value, in dialect) error {
	dst.SetZero()
	if t.packErr != nil {
		return t.packErr
	}
	if t.plan.flat && in != portable {
		if rest, ok := readFlat(data, t.plan, dst); ok && len(rest) == 0 {
			return nil
		}
		dst.SetZero()
	}
	err := scanOne(data, maxDepth)
	if err == nil {
		d := decoder{rest: data, dialect: in, budget: baseBudgets[in] + budgetPerByte*int64(len(data))}
		err = d.value(t.plan, dst)
	}
	if err != nil {
		dst.SetZero()
		return fmt.Errorf("cannot read %s: %w", t.Name, err)
	}
	return nil
}
