// Package schema describes a Go type in a form that can be stored beside its values. With that, a later
// program checks that its own type is a version of the stored one, and reads plain data that another
// version or architecture has laid out.
//
// The package does no I/O, and imports only codec.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/encoding/codec"
)

// A Type is the structure of a Go type, without its name. Its JSON is part of the format of
// checkpoints, which docs/checkpoints.md describes.
type Type struct {
	Kind   string  `json:"kind"` // as package reflect words it, or encoded, or repeated
	Size   int     `json:"size"`
	Len    int     `json:"len,omitempty"`
	Key    *Type   `json:"key,omitempty"`
	Elem   *Type   `json:"elem,omitempty"`
	Fields []Field `json:"fields,omitempty"`
}

// A Field is a field of a struct, or of one that it embeds.
type Field struct {
	Name   string `json:"name"` // as in msgpack
	Offset int    `json:"offset"`
	Type   Type   `json:"type"`

	alias string // an earlier name
}

// encoded is the kind of a type that has marshalling methods or a registered encoding. What it stores is its
// own affair.
const encoded = "encoded"

// repeated is the kind of a named type that is reached through a pointer, slice or map for the second
// time. It ends recursive types, and matches any other.
const repeated = "repeated"

// Of describes t. Unexported fields count only in plain data, which is stored as its memory.
func Of(t reflect.Type, plain bool) *Type {
	return describer{plain, map[reflect.Type]bool{}}.describe(t, false)
}

type describer struct {
	plain bool
	seen  map[reflect.Type]bool
}

func (d describer) describe(t reflect.Type, indirect bool) *Type {
	s := &Type{Kind: t.Kind().String(), Size: int(t.Size())}
	if codec.HasEncoding(t) {
		return &Type{Kind: encoded, Size: s.Size}
	}
	if indirect && t.Name() != "" && t.Kind() >= reflect.Array && t.Kind() != reflect.String {
		if d.seen[t] {
			return &Type{Kind: repeated}
		}
		d.seen[t] = true
	}
	switch t.Kind() {
	case reflect.Array:
		s.Len, s.Elem = t.Len(), d.describe(t.Elem(), indirect)
	case reflect.Map:
		s.Key, s.Elem = d.describe(t.Key(), true), d.describe(t.Elem(), true)
	case reflect.Slice, reflect.Pointer:
		s.Elem = d.describe(t.Elem(), true)
	case reflect.Struct:
		s.Fields = d.fields(t, indirect)
	default:
	}
	return s
}

// fields lists those of an embedded struct as t's own, unless Go would not promote them all.
func (d describer) fields(t reflect.Type, indirect bool) (fields []Field) {
	for f := range t.Fields() {
		tag, options, _ := strings.Cut(f.Tag.Get("msgpack"), ",")
		_, alias, _ := strings.Cut(options, "alias:")
		alias, _, _ = strings.Cut(alias, ",")
		embedded := f.Anonymous && f.Type.Kind() == reflect.Struct && !codec.HasEncoding(f.Type)
		switch {
		case tag == "-" || f.Name == "_" || !f.IsExported() && !embedded && !d.plain:
		case embedded && tag == "" && !strings.Contains(options, "noinline") && promotes(t, f):
			for _, inner := range d.fields(f.Type, indirect) {
				inner.Offset += int(f.Offset)
				fields = append(fields, inner)
			}
		default:
			fields = append(fields, Field{cmp.Or(tag, f.Name), int(f.Offset), *d.describe(f.Type, indirect), alias})
		}
	}
	return fields
}

func promotes(outer reflect.Type, embedded reflect.StructField) bool {
	return !slices.ContainsFunc(reflect.VisibleFields(embedded.Type), func(f reflect.StructField) bool {
		found, ok := outer.FieldByName(f.Name)
		return f.Name != "_" && (!ok || found.Index[0] != embedded.Index[0])
	})
}

// String words t much as Go does, but a struct by its fields' names only.
func (t *Type) String() string {
	switch {
	case t == nil:
		return "nothing"
	case t.Kind == encoded:
		return "a type with an encoding of its own"
	case t.Kind == "array":
		return fmt.Sprintf("[%d]%v", t.Len, t.Elem)
	case t.Kind == "slice":
		return fmt.Sprintf("[]%v", t.Elem)
	case t.Kind == "ptr":
		return fmt.Sprintf("*%v", t.Elem)
	case t.Kind == "map":
		return fmt.Sprintf("map[%v]%v", t.Key, t.Elem)
	case t.Kind == "struct":
		names := make([]string, len(t.Fields))
		for i, f := range t.Fields {
			names[i] = f.Name
		}
		return "struct{" + strings.Join(names, ", ") + "}"
	default:
		return t.Kind
	}
}

// field returns the stored field that a wanted one is read from, or nil.
func (t *Type) field(wanted Field) *Field {
	for _, name := range []string{wanted.Name, cmp.Or(wanted.alias, wanted.Name)} {
		if i := slices.IndexFunc(t.Fields, func(f Field) bool { return f.Name == name }); i >= 0 {
			return &t.Fields[i]
		}
	}
	return nil
}

// Equal reports whether two types are alike in all that is stored of them.
func (t *Type) Equal(other *Type) bool {
	if t == nil || other == nil {
		return t == other
	}
	return t.Kind == other.Kind && t.Size == other.Size && t.Len == other.Len && t.Key.Equal(other.Key) && t.Elem.Equal(other.Elem) &&
		slices.EqualFunc(t.Fields, other.Fields, func(a, b Field) bool { return a.Name == b.Name && a.Offset == b.Offset && a.Type.Equal(&b.Type) })
}

// Changes lists the fields that only one of two versions of a type has, such as "Pos.Z".
type Changes struct{ Added, Dropped []string }

// Compare returns an error unless wanted is stored with some fields added or dropped. Stored may come
// from a file, and hold anything.
func Compare(stored, wanted *Type) (Changes, error) {
	var c Changes
	return c, c.compare(stored, wanted, "")
}

func (c *Changes) compare(stored, wanted *Type, path string) error {
	switch {
	case stored == nil:
		return errMalformed
	case stored.Kind == repeated || wanted.Kind == repeated:
		return nil
	case stored.Kind != wanted.Kind || stored.Len != wanted.Len:
		return differ(stored, wanted, path)
	case wanted.Key != nil:
		return cmp.Or(c.compare(stored.Key, wanted.Key, path), c.compare(stored.Elem, wanted.Elem, path))
	case wanted.Elem != nil:
		return c.compare(stored.Elem, wanted.Elem, path)
	}
	below := func(name string) string { return strings.TrimPrefix(path+"."+name, ".") }
	shared := map[string]bool{}
	for _, f := range wanted.Fields {
		if old := stored.field(f); old == nil {
			c.Added = append(c.Added, below(f.Name))
		} else if err := c.compare(&old.Type, &f.Type, below(f.Name)); err != nil {
			return err
		} else {
			shared[old.Name] = true
		}
	}
	for _, f := range stored.Fields {
		if !shared[f.Name] {
			c.Dropped = append(c.Dropped, below(f.Name))
		}
	}
	if len(shared) == 0 && len(stored.Fields) > 0 {
		return differ(stored, wanted, path)
	}
	return nil
}

var errMalformed = errors.New("the description of its stored type is malformed")

func differ(stored, wanted *Type, path string) error {
	subject := "it"
	if path != "" {
		subject = "its field " + path
	}
	return fmt.Errorf("%s was saved as %v, and this program has %v", subject, stored, wanted)
}
