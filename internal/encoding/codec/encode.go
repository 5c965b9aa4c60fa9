package codec

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/troupe/troupe/internal/encoding/fault"
)

var errCycle = errors.New("its pointers form a cycle; use indices instead")

// An encoder appends values, which must be addressable, to buf. After an error it is of no use.
type encoder struct {
	buf     []byte
	dialect dialect
	sparse  bool  // see AppendSparse
	start   int   // of the whole value in buf
	limit   int64 // on its size
	depth   int   // the arrays and maps around the current value
	trail   trail
}

// A trail finds cycles among the pointers and maps that lead to the current value by Brent's
// method: it remembers the one at the latest power of two. The depth limit would find them too,
// but only after a thousand copies of whatever the cycle holds.
type trail struct {
	length int
	plan   *plan
	at     unsafe.Pointer
}

func (t *trail) follow(p *plan, v reflect.Value) error {
	if t.plan == p && t.at == v.UnsafePointer() {
		return errCycle
	}
	if t.length++; t.length&(t.length-1) == 0 {
		t.plan, t.at = p, v.UnsafePointer()
	}
	return nil
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

func isNil(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Interface, reflect.Map, reflect.Pointer, reflect.Slice:
		return v.IsNil()
	default:
		return false
	}
}

func (e *encoder) value(p *plan, v reflect.Value) error {
	if isNil(v) {
		e.buf = append(e.buf, msgpcode.Nil)
		return nil
	}
	if p.method != byKind {
		return e.byMethod(p, v)
	}
	switch p.kind {
	case reflect.Bool:
		code := msgpcode.False
		if v.Bool() {
			code = msgpcode.True
		}
		e.buf = append(e.buf, code)
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		e.buf = appendInt(e.buf, v.Int())
	case reflect.Float32:
		e.buf = appendFloat(e.buf, uint64(math.Float32bits(float32(v.Float()))), 4)
	case reflect.Float64:
		e.buf = appendFloat(e.buf, math.Float64bits(v.Float()), 8)
	case reflect.Complex64, reflect.Complex128:
		return e.complex(v.Complex())
	case reflect.String:
		return e.text(v.String())
	case reflect.Array, reflect.Slice:
		return e.list(p, v)
	case reflect.Map:
		return e.entries(p, v)
	case reflect.Struct:
		if e.sparse {
			return e.sparseFields(p, v)
		}
		return e.fields(p, v)
	case reflect.Pointer:
		return e.pointer(p, v)
	case reflect.Interface:
		return e.dynamic(v.Elem())
	default:
		e.buf = appendHead(e.buf, unsigned, v.Uint())
	}
	return nil
}

// room returns how many more bytes the value may have.
func (e *encoder) room() int64 { return e.limit - int64(len(e.buf)-e.start) }

// head starts something of n bytes, elements or entries, and so of at least n bytes.
func (e *encoder) head(c class, n int) error {
	switch {
	case int64(n) > e.room():
		return fault.Exceeds(e.limit)
	case uint64(n) > math.MaxUint32:
		return fmt.Errorf("a length of %d is more than msgpack can hold; send it in pieces", n)
	case n > cap(e.buf)-len(e.buf):
		// Doubling leaves a quarter of the garbage that append's own steps do.
		const slack = 32
		e.buf = slices.Grow(e.buf, int(min(int64(max(n, len(e.buf))), e.room()))+slack)
	}
	e.buf = appendHead(e.buf, c, uint64(n))
	return nil
}

// open starts an array or a map. The caller ends it by decrementing depth.
func (e *encoder) open(c class, n int) error {
	if e.depth++; e.depth > maxDepth {
		return errDepth
	}
	return e.head(c, n)
}

func (e *encoder) text(s string) error {
	c := text
	if e.dialect != native && !utf8.ValidString(s) { // other readers refuse such text
		c = blob
	}
	if err := e.head(c, len(s)); err != nil {
		return err
	}
	e.buf = append(e.buf, s...)
	return nil
}

// bytes appends a blob, or an extension if prefix starts with its type.
func (e *encoder) bytes(data []byte, prefix ...byte) error {
	c, n := blob, len(data)
	if len(prefix) > 0 {
		c, n = extension, n+len(prefix)-1
	}
	if err := e.head(c, n); err != nil {
		return err
	}
	e.buf = append(append(e.buf, prefix...), data...)
	return nil
}

func (e *encoder) complex(c complex128) error {
	err := e.open(array, 2)
	e.buf = appendFloat(appendFloat(e.buf, math.Float64bits(real(c)), 8), math.Float64bits(imag(c)), 8)
	e.depth--
	return err
}

func (e *encoder) list(p *plan, v reflect.Value) error {
	switch kind := p.elem.rawKind(); {
	case kind == reflect.Uint8:
		return e.bytes(memory(v))
	case kind != reflect.Invalid && e.dialect == native:
		return e.bytes(memory(v), extNumbers, byte(kind))
	}
	if err := e.open(array, v.Len()); err != nil {
		return err
	}
	for i := range v.Len() {
		if err := e.value(p.elem, v.Index(i)); err != nil {
			return err
		}
	}
	e.depth--
	return nil
}

func (e *encoder) entries(p *plan, v reflect.Value) error {
	before := e.trail
	if err := errors.Join(e.trail.follow(p, v), e.open(table, v.Len())); err != nil {
		return err
	}
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	first := len(e.buf)
	for it := v.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		if err := e.value(p.key, key); err != nil {
			return err
		}
		if err := e.value(p.elem, elem); err != nil {
			return err
		}
	}
	e.trail = before
	e.depth--
	if e.dialect == stored && v.Len() > 1 {
		return sortEntries(e.buf[first:], v.Len())
	}
	return nil
}

func (e *encoder) fields(p *plan, v reflect.Value) error {
	if err := e.open(table, len(p.fields)); err != nil {
		return err
	}
	for i := range p.fields {
		f := &p.fields[i]
		e.buf = append(e.buf, f.key...)
		if err := e.value(f.plan, v.FieldByIndex(f.index)); err != nil {
			return p.blame(f, err)
		}
	}
	e.depth--
	return nil
}

func (e *encoder) sparseFields(p *plan, v reflect.Value) error {
	set := make([]*field, 0, 16)
	for _, f := range p.sorted {
		x := v.FieldByIndex(f.index)
		if empty := x.IsZero() || (x.Kind() == reflect.Slice || x.Kind() == reflect.Map) && x.Len() == 0; !empty {
			set = append(set, f)
		}
	}
	if err := e.open(table, len(set)); err != nil {
		return err
	}
	for _, f := range set {
		e.buf = append(e.buf, f.key...)
		if err := e.value(f.plan, v.FieldByIndex(f.index)); err != nil {
			return p.blame(f, err)
		}
	}
	e.depth--
	return nil
}

func (e *encoder) pointer(p *plan, v reflect.Value) error {
	before, start := e.trail, len(e.buf)
	if err := e.trail.follow(p, v); err != nil {
		return err
	}
	if err := e.value(p.elem, v.Elem()); err != nil {
		return err
	}
	e.trail = before
	if e.buf[start] == msgpcode.Nil && e.dialect != portable { // which would be read as a nil pointer
		e.buf = e.buf[:start]
		return e.bytes(nil, extNilValue)
	}
	return nil
}
