// Package wire writes and reads the fields of troupe's binary headers.
//
// Writers append to a slice. A [Reader] takes the same fields in the same order, never reads or
// allocates past its input, and reports one error at the end, so a decoder needs a single check.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed reports bytes that are cut short or hold an impossible value.
var ErrMalformed = errors.New("malformed frame")

// AppendInt appends a number that is not negative.
func AppendInt(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// AppendSigned appends a number of either sign.
func AppendSigned(b []byte, n int) []byte { return binary.AppendVarint(b, int64(n)) }

// AppendUint appends a counter, in fewer bytes the smaller it is.
func AppendUint(b []byte, n uint64) []byte { return binary.AppendUvarint(b, n) }

// AppendID appends a random or hashed number, in eight bytes.
func AppendID(b []byte, id uint64) []byte { return binary.LittleEndian.AppendUint64(b, id) }

// AppendBool appends a flag.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// AppendString appends s after its length.
func AppendString(b []byte, s string) []byte { return append(AppendInt(b, len(s)), s...) }

// AppendBytes appends data after its length. Nil stays distinct from empty.
func AppendBytes(b, data []byte) []byte { return append(AppendLength(b, data), data...) }

// AppendLength appends what AppendBytes puts before data, for a caller that sends data uncopied.
func AppendLength(b, data []byte) []byte {
	if data == nil {
		return append(b, 0)
	}
	return AppendInt(b, len(data)+1)
}

// AppendInts appends a list of numbers that are not negative.
func AppendInts(b []byte, list []int) []byte {
	b = AppendInt(b, len(list))
	for _, n := range list {
		b = AppendInt(b, n)
	}
	return b
}

// A Reader takes fields from the front of a frame. After the first bad field it yields zeros.
type Reader struct {
	rest []byte
	bad  bool
}

// Read returns a Reader of frame.
func Read(frame []byte) Reader { return Reader{rest: frame} }

// Err returns [ErrMalformed] if any field was bad.
func (r *Reader) Err() error {
	if r.bad {
		return ErrMalformed
	}
	return nil
}

// Reject marks the frame as malformed, for a field that the caller finds impossible.
func (r *Reader) Reject() { r.rest, r.bad = nil, true }

// Len returns the number of bytes left.
func (r *Reader) Len() int { return len(r.rest) }

// Take returns the next n bytes, uncopied.
func (r *Reader) Take(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.Reject()
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// Rest returns all that is left, uncopied.
func (r *Reader) Rest() []byte { return r.Take(len(r.rest)) }

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// ID reads what AppendID wrote.
func (r *Reader) ID() uint64 {
	if b := r.Take(8); len(b) == 8 {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Uint reads what AppendUint wrote.
func (r *Reader) Uint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.Reject()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Signed reads what AppendSigned wrote.
func (r *Reader) Signed() int {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.Reject()
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

// Int reads what AppendInt wrote.
func (r *Reader) Int() int { return r.Below(math.MaxInt) }

// Below reads what AppendInt wrote, and rejects a number that is limit or more.
func (r *Reader) Below(limit int) int {
	n := r.Uint()
	if limit <= 0 || n >= uint64(limit) {
		r.Reject()
		return 0
	}
	return int(n)
}

// Count reads the length of a list. Each element takes at least a byte, so the result is safe to
// allocate and to loop over.
func (r *Reader) Count() int { return r.Below(len(r.rest)) }

// Text reads what AppendString wrote.
func (r *Reader) Text() string { return string(r.Take(r.Int())) }

// Bytes reads what AppendBytes wrote, uncopied.
func (r *Reader) Bytes() []byte {
	n := r.Int()
	if n == 0 {
		return nil
	}
	return r.Take(n - 1)
}

// Ints reads what AppendInts wrote, and rejects a number that is limit or more.
func (r *Reader) Ints(limit int) []int {
	list := make([]int, r.Count())
	for i := range list {
		list[i] = r.Below(limit)
	}
	return list
}
