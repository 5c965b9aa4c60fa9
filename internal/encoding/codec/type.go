// Package codec turns Go values into bytes and back, and loses nothing in silence.
//
// Between ranks, plain data and slices of it travel as their memory. All else is msgpack, which
// this package writes and reads itself, by a plan made once for each type: the msgpack library
// skips unexported fields, truncates numbers, and trusts the lengths and depth of its input.
// The library serves the types that have methods for it, and its registry is never touched.
//
// A struct travels as a map from field names. The tag `msgpack:"name"` renames a field,
// `msgpack:"name,alias:old"` also accepts an earlier name, and `msgpack:"-"` leaves a field out.
// Empty fields are written too, whatever the tag says. Fields that only one side knows are skipped
// or left zero. Pointers arrive as pointers to copies.
//
// The msgpack has three dialects: for other nodes, for programs that are not troupe
// ([AppendPortable]), and for storage ([AppendStored]).
package codec

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Form is the way in which a type travels between ranks.
type Form uint8

// The forms. The first two are the raw forms.
const (
	Plain      Form = iota // numbers, bools, and arrays and structs of them, of a size above 0
	PlainSlice             // a slice of a Plain type
	Packed                 // msgpack
)

// A Type describes how a Go type travels.
type Type struct {
	// ID hashes the structure, with field names but without type names, and is the same in every
	// program. For the raw forms it covers layout and byte order too, so that types with equal
	// IDs may be cast into each other.
	ID   uint64
	Name string
	Form Form
	Size int   // of the type, or of a PlainSlice's element
	Err  error // why the type cannot travel between ranks

	typ      reflect.Type
	align    uintptr // of a PlainSlice's element
	plan     *plan
	spelling string    // of a type that an interface may hold
	packErr  error     // why the type cannot travel as msgpack
	boxes    sync.Pool // of zeroed *T, in which reflection sees a value without moving it to the heap
}

var (
	types sync.Map // reflect.Type to *Type
	// recent is an open hash table in front of types, several times as fast. Slots are set once.
	recent [1 << recentBits]atomic.Pointer[Type]
)

const (
	recentBits   = 10
	recentProbes = 4
)

// Of describes T. Only the first call for a type allocates.
func Of[T any]() *Type { return typeOf(reflect.TypeFor[T]()) }

// Check says why values of t cannot travel as msgpack, naming the field. What an interface holds
// is checked only when it is encoded.
func Check(t reflect.Type) error { return typeOf(t).packErr }

func typeOf(typ reflect.Type) *Type {
	const fibonacci = 0x9e3779b97f4a7c15
	key := address(typ)
	home := uint64(key) * fibonacci >> (64 - recentBits)
	for i := range uint64(recentProbes) {
		slot := &recent[(home+i)%uint64(len(recent))]
		t := slot.Load()
		if t == nil {
			t = lookUp(typ)
			slot.CompareAndSwap(nil, t)
		}
		if address(t.typ) == key {
			return t
		}
	}
	return lookUp(typ)
}

// address returns the pointer in the interface, which is what == compares, without a call.
func address(typ reflect.Type) uintptr { return (*[2]uintptr)(unsafe.Pointer(&typ))[1] }

func lookUp(typ reflect.Type) *Type {
	t, ok := types.Load(typ)
	if !ok {
		t, _ = types.LoadOrStore(typ, describe(typ))
	}
	return t.(*Type)
}

func describe(typ reflect.Type) *Type {
	t := &Type{Name: typ.String(), Size: int(typ.Size()), typ: typ, spelling: spell(typ)}
	if t.plan, t.packErr = (planner{}).plan(typ); t.packErr != nil {
		t.packErr = fmt.Errorf("%s cannot be sent: %w", typ, t.packErr)
	}
	switch {
	case typ.Size() > 0 && isPlain(typ):
		t.Form, t.ID = Plain, hash(littleEndian, layout(typ))
	case typ.Kind() == reflect.Slice && methodOf(typ) == byKind && typ.Elem().Size() > 0 && isPlain(typ.Elem()):
		t.Form, t.ID = PlainSlice, hash(littleEndian, "slice", layout(typ.Elem()))
		t.Size, t.align = int(typ.Elem().Size()), uintptr(typ.Elem().Align())
	case t.packErr != nil:
		t.Form, t.ID, t.Err = Packed, hash("refused", t.Name), t.packErr
	default:
		t.Form, t.ID = Packed, shapes{}.of(t.plan, shapeDepth)
	}
	return t
}

var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// isPlain reports whether a copy of its memory is a whole value of typ in any process.
// Unexported fields are no obstacle, since they are copied with the rest.
func isPlain(typ reflect.Type) bool {
	if methodOf(typ) != byKind {
		return false
	}
	switch typ.Kind() {
	case reflect.Array:
		return isPlain(typ.Elem())
	case reflect.Struct:
		for f := range typ.Fields() {
			if tagName(f) == "-" || !isPlain(f.Type) {
				return false
			}
		}
		return true
	default:
		return typ.Kind() == reflect.Bool || isNumber(typ.Kind())
	}
}

func isNumber(k reflect.Kind) bool { return reflect.Int <= k && k <= reflect.Complex128 }

// layout hashes the memory layout of a plain type.
func layout(typ reflect.Type) uint64 {
	h := hash(typ.Kind(), typ.Size())
	switch typ.Kind() {
	case reflect.Array:
		h = hash(h, layout(typ.Elem()))
	case reflect.Struct:
		for f := range typ.Fields() {
			h = hash(h, f.Name, f.Offset, layout(f.Type))
		}
	default:
	}
	return h
}

// shapeDepth is how far a type is unrolled for its ID. Cutting every branch at one depth ends
// recursive types without regard to which of their parts have names.
const shapeDepth = 64

type shapes map[shapeKey]uint64

type shapeKey struct {
	plan  *plan
	depth int
}

func (known shapes) of(p *plan, depth int) uint64 {
	if p == nil || depth == 0 {
		return 0
	}
	key := shapeKey{p, depth}
	if h, ok := known[key]; ok {
		return h
	}
	h := hash(p.method, p.kind, known.of(p.key, depth-1), known.of(p.elem, depth-1))
	for _, f := range p.fields {
		h = hash(h, f.name, known.of(f.plan, depth-1))
	}
	switch {
	case p.kind == reflect.Array:
		h = hash(h, p.typ.Len())
	case p.kind == reflect.Struct && p.method != byKind:
		// What the methods write is unknown, but field names tell most such types apart.
		for f := range p.typ.Fields() {
			h = hash(h, f.Name)
		}
	}
	known[key] = h
	return h
}

func hash(parts ...any) uint64 {
	h := fnv.New64a()
	h.Write(fmt.Appendln(nil, parts...))
	return h.Sum64()
}
