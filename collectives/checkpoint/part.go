package checkpoint

import (
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
	"unsafe"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/schema"
)

// A Part is a named piece of a job's data. It may hold any type that can travel between ranks.
type Part struct {
	name  string
	kind  partKind
	elem  reflect.Type
	typ   *codec.Type // of elem
	shape []int       // of an Array

	tile   func() tile      // nil if the part was given nil
	resize func(length int) // of a Slice
}

// A partKind is the function that has made a Part. It is stored.
type partKind string

const (
	valuePart partKind = "Value"
	slicePart partKind = "Slice"
	arrayPart partKind = "Array"
)

func newPart[T any](name string, kind partKind) Part {
	return Part{name: name, kind: kind, elem: reflect.TypeFor[T](), typ: codec.Of[T]()}
}

// Value is a value that is the same on all ranks, such as the step. A save fails if it is not. Load
// leaves alone the fields of a struct that have the tag `msgpack:"-"`.
func Value[T any](name string, v *T) Part {
	p := newPart[T](name, valuePart)
	if v != nil {
		p.tile = func() tile { return listTile(unsafe.Slice(v, 1)) }
	}
	return p
}

// Slice is this rank's stretch of one long list. On as many ranks as saved it, each gets its own
// back. On any other number, the list is cut by [grid.Block]. Load reuses the capacity of *s.
func Slice[T any](name string, s *[]T) Part {
	p := newPart[T](name, slicePart)
	if s != nil {
		p.tile = func() tile { return listTile(*s) }
		p.resize = func(length int) {
			if length > cap(*s) {
				*s = make([]T, length)
			}
			*s = (*s)[:length]
		}
	}
	return p
}

// Array is a grid's owned cells. It loads into any layout of the same shape, and leaves the halo alone.
func Array[T any](name string, a *grid.Array[T]) Part {
	p := newPart[T](name, arrayPart)
	if a == nil || reflect.ValueOf(a).Elem().IsZero() {
		return p
	}
	p.shape = a.Shape()
	p.tile = func() tile {
		t := newTile(a.Data(), len(p.shape))
		for dim := range p.shape {
			lo, hi := a.Owned(dim)
			t.First[dim], t.Sides[dim], t.strides[dim] = lo, hi-lo, a.Stride(dim)
		}
		if t.cells() > 0 {
			t.origin = a.Index(t.First...)
		}
		return t
	}
	return p
}

// longestName is troupe's limit for all names.
const longestName = 256

func (p Part) check() error {
	switch {
	case p.kind == "":
		return errors.New("a part is empty: make it with Value, Slice or Array")
	case p.name == "" || len(p.name) > longestName || !utf8.ValidString(p.name):
		return fmt.Errorf("a part is named %.40q: a name is 1 to %d bytes of UTF-8", p.name, longestName)
	case p.tile == nil:
		return fmt.Errorf("the %s %q was given nil", p.kind, p.name)
	case !p.isPlain() && codec.Check(p.elem) != nil:
		return fmt.Errorf("the part %q cannot be stored: %w", p.name, codec.Check(p.elem))
	}
	return nil
}

func (p Part) isPlain() bool { return p.typ.Form == codec.Plain }

func (p Part) schema() *schema.Type { return schema.Of(p.elem, p.isPlain()) }

func (p Part) describe() string {
	if p.kind == arrayPart {
		return fmt.Sprintf("an Array of %s with the shape %v", p.typ.Name, p.shape)
	}
	return fmt.Sprintf("a %s of %s", p.kind, p.typ.Name)
}
