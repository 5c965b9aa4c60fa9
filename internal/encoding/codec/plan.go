package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A plan says how one type is written as msgpack. Plans of recursive types form cycles.
type plan struct {
	typ       reflect.Type
	kind      reflect.Kind
	method    method
	own       method       // what method would be without a proxy
	proxy     *proxy       // for byProxy
	inner     reflect.Type // the type whose method it is: typ, or the one field that typ embeds
	key, elem *plan        // elem is also that of a proxy
	fields    []field
	byName    map[string]*field // aliases too
	// weight is the memory that a decoded value is charged for: its size, less the parts that
	// have no counterpart in the message.
	weight int64
	size   int64
	flat   bool // see readFlat

	sorted []*field // by name
}

type field struct {
	name, alias string
	key         []byte // the name as msgpack
	index       []int  // more than one for a field of an embedded struct
	typ         reflect.Type
	plan        *plan
}

// A planner holds the plans that one type needs, finished or not.
type planner map[reflect.Type]*plan

func (known planner) plan(typ reflect.Type) (*plan, error) {
	if p := known[typ]; p != nil {
		return p, nil
	}
	p := &plan{typ: typ, kind: typ.Kind(), method: methodOf(typ), own: ownMethod(typ), inner: unwrap(typ), weight: weigh(typ), size: int64(typ.Size())}
	known[typ] = p
	var err error
	if p.method == byProxy {
		if p.proxy = proxyOf(p.inner); methodOf(p.proxy.as) == byProxy {
			return nil, fmt.Errorf("%s is registered to travel as %s, which has an encoding itself; register the plain form", typ, p.proxy.as)
		}
		p.elem, err = known.plan(p.proxy.as)
	}
	if p.method != byKind {
		return p, err
	}
	switch p.kind {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		err = fmt.Errorf("a %s means nothing in another process; send data instead%s", p.kind, optOut)
	case reflect.Interface:
		if typ.NumMethod() > 0 {
			err = fmt.Errorf("the receiver cannot know which type is in the interface %s; use a concrete type", typ)
		}
	case reflect.Map:
		if p.key, err = known.plan(typ.Key()); err == nil {
			p.elem, err = known.plan(typ.Elem())
		}
	case reflect.Pointer:
		if typ.Elem().Kind() == reflect.Pointer {
			return nil, errors.New("msgpack has no pointer to a pointer; use a single one")
		}
		p.elem, err = known.plan(typ.Elem())
	case reflect.Array, reflect.Slice:
		p.elem, err = known.plan(typ.Elem())
	case reflect.Struct:
		err = known.planFields(p)
	default:
	}
	p.flat = err == nil && p.isFlat()
	return p, err
}

func (known planner) planFields(p *plan) (err error) {
	if p.fields, err = fieldsOf(p.typ); err != nil {
		return err
	}
	p.byName = make(map[string]*field, len(p.fields))
	for i := range p.fields {
		f := &p.fields[i]
		place, _ := slices.BinarySearchFunc(p.sorted, f.name, func(g *field, name string) int { return strings.Compare(g.name, name) })
		p.sorted = slices.Insert(p.sorted, place, f)
		f.key = append(appendHead(nil, text, uint64(len(f.name))), f.name...)
		if f.plan, err = known.plan(f.typ); err != nil {
			return &fieldError{p.typ, p.typ.FieldByIndex(f.index).Name, err}
		}
		for _, name := range slices.Compact([]string{f.name, f.alias}) {
			if p.byName[name] != nil {
				return fmt.Errorf("%s has two fields named %q; rename one", p.typ, name)
			}
			p.byName[name] = f
		}
	}
	return nil
}

const optOut = ", or leave a field out with the tag `msgpack:\"-\"`"

var errUnexported = errors.New("it is unexported; export it" + optOut +
	", or, if the type is not yours, give it an encoding with natsbus.RegisterEncoding")

func tagName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("msgpack"), ",")
	return name
}

// fieldsOf lists the fields that travel. As in the msgpack library, those of an embedded struct
// count as the outer one's own, unless names would clash.
func fieldsOf(typ reflect.Type) ([]field, error) {
	var fields []field
	for f := range typ.Fields() {
		name, rest, _ := strings.Cut(f.Tag.Get("msgpack"), ",")
		options := strings.Split(rest, ",")
		embedded := f.Anonymous && f.Type.Kind() == reflect.Struct && methodOf(f.Type) == byKind
		switch {
		case name == "-" || f.Name == "_" || !f.IsExported() && f.Type.Size() == 0:
			continue
		case !f.IsExported() && !embedded:
			return nil, &fieldError{typ, f.Name, errUnexported}
		case embedded && name == "" && !slices.Contains(options, "noinline"):
			inner, err := fieldsOf(f.Type)
			if err != nil {
				return nil, &fieldError{typ, f.Name, err}
			}
			if !slices.ContainsFunc(inner, func(g field) bool { return clashes(typ, f, g) }) {
				for _, g := range inner {
					g.index = slices.Concat(f.Index, g.index)
					fields = append(fields, g)
				}
				continue
			}
		}
		if name == "" {
			name = f.Name
		}
		alias := name
		for _, option := range options {
			if old, ok := strings.CutPrefix(option, "alias:"); ok {
				alias = old
			}
		}
		fields = append(fields, field{name: name, alias: alias, index: f.Index, typ: f.Type})
	}
	return fields, nil
}

// clashes reports whether Go would not promote g, a field of the embedded struct f, to outer.
func clashes(outer reflect.Type, f reflect.StructField, g field) bool {
	promoted, ok := outer.FieldByName(f.Type.FieldByIndex(g.index).Name)
	return !ok || !slices.Equal(promoted.Index, slices.Concat(f.Index, g.index))
}

func weigh(typ reflect.Type) int64 {
	switch {
	case methodOf(typ) != byKind:
		return min(int64(typ.Size()), budgetPerByte/2)
	case typ.Kind() == reflect.Array:
		return int64(typ.Len()) * weigh(typ.Elem())
	case typ.Kind() == reflect.Struct:
		fields, _ := fieldsOf(typ) // planFields reports the error
		var sum int64
		for _, f := range fields {
			sum += weigh(f.typ)
		}
		return sum
	default:
		return int64(typ.Size())
	}
}

// A fieldError names the field that an error is about.
type fieldError struct {
	in   reflect.Type
	name string
	err  error
}

func (e *fieldError) Unwrap() error { return e.err }

func (e *fieldError) Error() string {
	if e.in.Name() == "" {
		return fmt.Sprintf("field %s: %v", e.name, e.err)
	}
	return fmt.Sprintf("field %s of %s: %v", e.name, e.in, e.err)
}

// blame names f in err, unless err names a field already: the whole path may be 1,000 long.
func (p *plan) blame(f *field, err error) error {
	if _, named := errors.AsType[*fieldError](err); named {
		return err
	}
	return &fieldError{p.typ, p.typ.FieldByIndex(f.index).Name, err}
}
