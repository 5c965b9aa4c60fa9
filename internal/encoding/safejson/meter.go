package safejson

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/encoding/fault"
)

var (
	marshalerType = reflect.TypeFor[json.Marshaler]()
	textType      = reflect.TypeFor[encoding.TextMarshaler]()
	rawType       = reflect.TypeFor[json.RawMessage]()
)

// A meter finds a lower bound on the size of a value's JSON. That can be far more than the value's
// memory, since parts that share memory are each written out.
// On its way it refuses values that would be written as something else.
type meter struct {
	size, limit int64
	intact      bool // see AppendIntact
}

func (m *meter) add(n int) error {
	if m.size += int64(n); m.size > m.limit {
		return fault.Exceeds(m.limit)
	}
	return nil
}

// value measures v, which lies at the given depth of containers and pointers.
func (m *meter) value(v reflect.Value, depth int) (err error) {
	switch {
	case depth > 3*maxDepth: // a container may be behind a pointer in an interface
		return errDepth
	case !v.IsValid() || isScalar(v.Kind()) || writesItself(v):
		return nil
	}
	switch v.Kind() {
	case reflect.String:
		if m.intact && !utf8.ValidString(v.String()) {
			return errors.New("a string is not UTF-8, as JSON must be; send it as a []byte")
		}
		return m.add(v.Len())
	case reflect.Pointer, reflect.Interface:
		return m.value(v.Elem(), depth+1)
	case reflect.Array, reflect.Slice:
		if err = m.add(v.Len()); isScalar(v.Type().Elem().Kind()) {
			return err
		}
		for i := 0; err == nil && i < v.Len(); i++ {
			err = m.value(v.Index(i), depth+1)
		}
	case reflect.Map:
		err = m.add(v.Len())
		for it := v.MapRange(); err == nil && it.Next(); {
			if err = m.value(it.Key(), depth+1); err == nil {
				err = m.value(it.Value(), depth+1)
			}
		}
	case reflect.Struct:
		fields := FieldsOf(v.Type()).List
		if err = m.add(len("{}")); err == nil && len(fields) == 0 {
			return m.emptied(v)
		}
		for _, f := range fields {
			if field, absent := v.FieldByIndexErr(f.Index); err == nil && absent == nil {
				err = m.value(field, depth+1)
			}
		}
	default:
	}
	return err
}

// emptied returns an error if "{}" is wrong for v, a struct of which encoding/json writes no field.
func (m *meter) emptied(v reflect.Value) error {
	if typ := v.Type(); hasMarshaler(reflect.PointerTo(typ)) {
		return fmt.Errorf("in a map or an interface, JSON writes a %s as {}; use a *%[1]s", typ)
	}
	for f, value := range v.Fields() {
		if m.intact && f.Tag.Get("json") != "-" && !value.IsZero() {
			return fmt.Errorf("JSON writes a %s as {}; export its field %s, or send another type", v.Type(), f.Name)
		}
	}
	return nil
}

func isScalar(k reflect.Kind) bool { return k <= reflect.Complex128 }

func writesItself(v reflect.Value) bool {
	typ := v.Type()
	if v.CanAddr() && v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface {
		typ = reflect.PointerTo(typ)
	}
	return v.Type() != rawType && hasMarshaler(typ)
}

func hasMarshaler(typ reflect.Type) bool {
	return typ.Implements(marshalerType) || typ.Implements(textType)
}
