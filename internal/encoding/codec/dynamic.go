package codec

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"
)

// A value in an interface arrives with the type that it had, or is refused. Where msgpack's own
// class implies that type, the value is written bare. Otherwise it is written as a pair of an
// extType and the value. Types are never built from a message, since the runtime keeps each for good.

// dynamicTypes lists what an interface may hold. The indices travel, so it grows only at its end.
var dynamicTypes = sync.OnceValue(func() (all []reflect.Type) {
	elems := []reflect.Type{reflect.TypeFor[any](), errorType}
	for _, v := range []any{
		false, "", []byte(nil), time.Time{}, time.Duration(0),
		0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
		float32(0), 0.0, complex64(0), 0i, map[string]any(nil),
	} {
		elems = append(elems, reflect.TypeOf(v))
	}
	for _, elem := range elems {
		all = append(all, elem, reflect.SliceOf(elem),
			reflect.MapOf(reflect.TypeFor[string](), elem), reflect.MapOf(reflect.TypeFor[int](), elem))
	}
	return all
})

// implied has the type that a bare value of each class gets in an interface.
var implied = [...]reflect.Type{
	boolean:   reflect.TypeFor[bool](),
	unsigned:  reflect.TypeFor[int](),
	negative:  reflect.TypeFor[int](),
	single:    reflect.TypeFor[float32](),
	double:    reflect.TypeFor[float64](),
	text:      reflect.TypeFor[string](),
	blob:      reflect.TypeFor[[]byte](),
	extension: timeType,
	array:     reflect.TypeFor[[]any](),
	table:     reflect.TypeFor[map[string]any](),
}

// dynamic writes v, which was in an empty interface.
func (e *encoder) dynamic(v reflect.Value) error {
	if v.Type().Implements(errorType) {
		v = v.Convert(errorType)
	}
	v = addressable(v)
	t := typeOf(v.Type())
	if t.packErr != nil {
		return t.packErr
	}
	if e.portable || t.typ != timeType && !isNil(v) && slices.Contains(implied[:], t.typ) {
		return e.value(t.plan, v)
	}
	index := slices.Index(dynamicTypes(), t.typ)
	if index < 0 {
		return fmt.Errorf("an interface holds %s, which the receiver could not rebuild; declare it as that type", t.typ)
	}
	if err := e.open(array, 2); err != nil {
		return err
	}
	e.buf = append(appendHead(e.buf, extension, 1), extType, byte(index))
	err := e.value(t.plan, v)
	e.depth--
	return err
}

// dynamic reads the value that begins at start, with the token t, into an empty interface.
func (d *decoder) dynamic(t *token, start []byte, v reflect.Value) error {
	typ := implied[t.class]
	switch {
	case t.class == unsigned && t.n > math.MaxInt:
		typ = reflect.TypeFor[uint64]()
	case t.class == array && t.n == 2:
		var first token
		if d.next(&first); first.isExt(extType) {
			if len(first.data) != 1 || int(first.data[0]) >= len(dynamicTypes()) {
				return errShort
			}
			typ, start = dynamicTypes()[first.data[0]], d.rest
		}
	}
	d.rest = start
	held := reflect.New(typ).Elem()
	if err := d.value(typeOf(typ).plan, held); err != nil {
		return err
	}
	v.Set(held)
	return nil
}
