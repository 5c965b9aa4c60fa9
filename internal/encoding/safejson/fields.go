package safejson

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Field is a field of a struct as encoding/json sees it.
type Field struct {
	Name  string
	Index []int // may lead through embedded pointers
	Type  reflect.Type

	tagged   bool
	indirect bool // Index does lead through one
}

// Fields holds the fields of a struct that JSON sets.
type Fields struct {
	List []Field

	exact, folded map[string]int
	embedded      int64 // the size of all that its embedded pointers point to
}

// Find returns the place in List of the field that a key sets. Case matters only among several.
func (fs *Fields) Find(key []byte) (int, bool) {
	i, ok := fs.exact[string(key)]
	if !ok {
		i, ok = fs.folded[fold(string(key))]
	}
	return i, ok
}

func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }

var structs sync.Map // reflect.Type to *Fields

// FieldsOf returns the fields of a struct type.
func FieldsOf(typ reflect.Type) *Fields {
	if known, ok := structs.Load(typ); ok {
		return known.(*Fields)
	}
	fs := &Fields{exact: map[string]int{}, folded: map[string]int{}}
	all := fs.collect(Field{Type: typ}, nil)
	for i, f := range all {
		hides := func(g Field) bool { return g.Name == f.Name && g.distance() <= f.distance() }
		if slices.ContainsFunc(all[:i], hides) || slices.ContainsFunc(all[i+1:], hides) {
			continue
		}
		fs.exact[f.Name] = len(fs.List)
		if _, taken := fs.folded[fold(f.Name)]; !taken {
			fs.folded[fold(f.Name)] = len(fs.List)
		}
		fs.List = append(fs.List, f)
	}
	structs.Store(typ, fs)
	return fs
}

// distance orders fields of one name: the least embedded wins, and then the one with a tag.
func (f Field) distance() int {
	if f.tagged {
		return 2*len(f.Index) - 1
	}
	return 2 * len(f.Index)
}

// collect lists the fields of in and of what it embeds. The structs in outer embed it.
func (fs *Fields) collect(in Field, outer []reflect.Type) (all []Field) {
	if slices.Contains(outer, in.Type) {
		return nil
	}
	for f := range in.Type.Fields() {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		field := Field{cmp.Or(name, f.Name), slices.Concat(in.Index, f.Index), f.Type, name != "", in.indirect}
		target := f.Type
		if target.Kind() == reflect.Pointer {
			target = target.Elem()
		}
		embedded := f.Anonymous && target.Kind() == reflect.Struct
		switch {
		case tag == "-" || !f.IsExported() && !embedded:
		case embedded && name == "":
			if target != f.Type {
				field.Type, field.indirect = target, true
				fs.embedded += int64(target.Size())
			}
			all = append(all, fs.collect(field, append(outer, in.Type))...)
		default:
			all = append(all, field)
		}
	}
	return all
}
