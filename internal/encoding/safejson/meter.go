package safejson

import (
	"encoding"
	"encoding/json"
	"reflect"

	"github.com/troupe/troupe/internal/encoding/fault"
)

var (
	marshalerType = reflect.TypeFor[json.Marshaler]()
	textType      = reflect.TypeFor[encoding.TextMarshaler]()
	rawType       = reflect.TypeFor[json.RawMessage]()
)

// A meter finds a lower bound on the size of a value's JSON. That can be far more than the value's
// memory, since parts that share memory are each written out.
type meter struct{ size, limit int64 }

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
		err = m.add(len("{}"))
		for _, f := range FieldsOf(v.Type()).List {
			if field, absent := v.FieldByIndexErr(f.Index); err == nil && absent == nil {
				err = m.value(field, depth+1)
			}
		}
	default:
	}
	return err
}

func isScalar(k reflect.Kind) bool { return k <= reflect.Complex128 }

func writesItself(v reflect.Value) bool {
	typ := v.Type()
	if v.CanAddr() && v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface {
		typ = reflect.PointerTo(typ)
	}
	return v.Type() != rawType && (typ.Implements(marshalerType) || typ.Implements(textType))
}
