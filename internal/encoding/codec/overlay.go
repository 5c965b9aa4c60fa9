package codec

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
)

// This file lets two versions of a type share one stored value.

// OverlayStored puts what AppendStored wrote into the value that ptr points to. Unlike UnmarshalStored
// it leaves alone the fields of a struct that data lacks or that do not travel, and gives a value's own
// method the value as it is. If it fails, part of the value may have been set.
func OverlayStored(data []byte, ptr reflect.Value) error {
	t := typeOf(ptr.Type().Elem())
	if t.packErr != nil {
		return t.packErr
	}
	err := scanOne(data, maxDepth)
	if err == nil {
		d := decoder{rest: data, dialect: stored, budget: baseBudgets[stored] + budgetPerByte*int64(len(data))}
		if t.plan.method != byKind {
			err = d.value(t.plan, ptr.Elem())
		} else {
			err = d.overlay(t.plan, ptr.Elem())
		}
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", t.Name, err)
	}
	return nil
}

func (d *decoder) overlay(p *plan, v reflect.Value) error {
	var t token
	rest := t.read(d.rest)
	if p.method == byKind && p.kind == reflect.Pointer && p.elem.kind == reflect.Struct && t.class == table && !v.IsNil() {
		own := reflect.New(p.elem.typ) // others may share the one that is there
		own.Elem().Set(v.Elem())
		v.Set(own)
		p, v = p.elem, own.Elem()
	}
	if p.method != byKind || p.kind != reflect.Struct || t.class != table {
		v.SetZero()
		return d.value(p, v)
	}
	d.rest = rest
	known := false
	for range t.n {
		var name token
		if d.next(&name); name.class != text {
			return fmt.Errorf("found %s in place of a field name of %s", name.class, p.typ)
		}
		f := p.byName[string(name.data)]
		if f == nil {
			d.skip()
			continue
		}
		known = true
		if err := d.overlay(f.plan, v.FieldByIndex(f.index)); err != nil {
			return p.blame(f, err)
		}
	}
	if !known && t.n > 0 && len(p.fields) > 0 {
		return noSharedField(rest, t.n, p)
	}
	return nil
}

// KeepUnknown returns changed, with the fields of old that typ does not have. old is a stored value that
// was read as a typ, base is what AppendStored made of the result, and changed what it makes of it now.
//
// A field stays with the struct's place: its field, its key in a map, or its element of a slice. An
// element is known by its value, and else by its index if the slice has kept its length.
func KeepUnknown(typ reflect.Type, old, base, changed []byte) []byte {
	if bytes.Equal(old, base) {
		return changed
	}
	return keep(make([]byte, 0, len(changed)+max(len(old)-len(base), 0)), typeOf(typ).plan, old, base, changed)
}

// parts returns the class of a value, and the values that it holds: for a map, keys and elements in turn.
func parts(value []byte) (class, [][]byte) {
	d := decoder{rest: value}
	var t token
	d.next(&t)
	all := make([][]byte, t.children())
	for i := range all {
		all[i] = d.skip()
	}
	return t.class, all
}

func keep(b []byte, p *plan, old, base, changed []byte) []byte {
	if p.kind == reflect.Pointer && p.method == byKind {
		p = p.elem
	}
	if old == nil || base == nil || p.method != byKind || bytes.Equal(old, base) {
		return append(b, changed...)
	}
	oldClass, olds := parts(old)
	baseClass, bases := parts(base)
	c, news := parts(changed)
	switch {
	case c != oldClass || c != baseClass:
	case c == table && p.kind == reflect.Struct:
		return keepFields(b, p, olds, byKey(bases), news)
	case c == table && p.kind == reflect.Map:
		b = appendHead(b, table, uint64(len(news)/2))
		oldOf, baseOf := byKey(olds), byKey(bases)
		for pair := range slices.Chunk(news, 2) {
			b = keep(append(b, pair[0]...), p.elem, oldOf[string(pair[0])], baseOf[string(pair[0])], pair[1])
		}
		return b
	case c == array && (p.kind == reflect.Slice || p.kind == reflect.Array) && len(olds) == len(bases):
		return keepElements(appendHead(b, array, uint64(len(news))), p.elem, olds, bases, news)
	}
	return append(b, changed...)
}

func byKey(entries [][]byte) map[string][]byte {
	m := make(map[string][]byte, len(entries)/2)
	for pair := range slices.Chunk(entries, 2) {
		m[string(pair[0])] = pair[1]
	}
	return m
}

func keepFields(b []byte, p *plan, olds [][]byte, bases map[string][]byte, news [][]byte) []byte {
	var unknown []byte
	var name token
	count, oldOf := len(news)/2, map[*field][]byte{}
	for pair := range slices.Chunk(olds, 2) {
		name.read(pair[0])
		if f := p.byName[string(name.data)]; f != nil {
			oldOf[f] = pair[1]
		} else {
			count, unknown = count+1, append(append(unknown, pair[0]...), pair[1]...)
		}
	}
	b = appendHead(b, table, uint64(count))
	for pair := range slices.Chunk(news, 2) {
		name.read(pair[0])
		f := p.byName[string(name.data)]
		b = keep(append(b, pair[0]...), f.plan, oldOf[f], bases[string(pair[0])], pair[1])
	}
	return append(b, unknown...)
}

func keepElements(b []byte, p *plan, olds, bases, news [][]byte) []byte {
	places := map[string][]int{}
	for i, base := range bases {
		places[string(base)] = append(places[string(base)], i)
	}
	from, taken := make([]int, len(news)), make([]bool, len(bases))
	for i, element := range news {
		if from[i] = -1; len(news) == len(bases) && bytes.Equal(element, bases[i]) {
			from[i], taken[i] = i, true
		}
	}
	for i, element := range news {
		for left := places[string(element)]; from[i] < 0 && len(left) > 0; left = left[1:] {
			if places[string(element)] = left[1:]; !taken[left[0]] {
				from[i], taken[left[0]] = left[0], true
			}
		}
	}
	for i, element := range news {
		if from[i] < 0 && len(news) == len(bases) && !taken[i] {
			from[i] = i
		}
		if from[i] < 0 {
			b = append(b, element...)
		} else {
			b = keep(b, p, olds[from[i]], bases[from[i]], element)
		}
	}
	return b
}
