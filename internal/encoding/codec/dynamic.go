package codec

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

// A value in an interface arrives with the type that it had, or is refused. Where msgpack's own
// class implies that type, the value is written bare. Otherwise it is written as a pair of an
// extType, which spells the type as Go does, and the value.

// leaves has the types that an interface may hold, alone or in slices and maps, by their spelling.
var leaves = func() map[string]reflect.Type {
	all := map[string]reflect.Type{"any": reflect.TypeFor[any](), "error": errorType}
	for _, v := range []any{
		false, "", time.Time{}, time.Duration(0), float32(0), 0.0, complex64(0), 0i,
		0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), uintptr(0),
	} {
		all[reflect.TypeOf(v).String()] = reflect.TypeOf(v)
	}
	return all
}()

// spell returns the spelling of a type that an interface may hold, and "" for any other.
func spell(typ reflect.Type) string {
	switch {
	case typ == leaves["any"]:
		return "any"
	case typ == leaves[typ.String()]:
		return typ.String()
	case typ.Name() != "" || typ.Kind() != reflect.Slice && typ.Kind() != reflect.Map:
		return ""
	}
	prefix, elem := "[]", spell(typ.Elem())
	if typ.Kind() == reflect.Map {
		prefix = "map[" + spell(typ.Key()) + "]"
	}
	if prefix == "map[]" || elem == "" || len(prefix)+len(elem) > longestSpelling {
		return ""
	}
	return prefix + elem
}

// The runtime keeps each type that is built from a message for good, so there are bounds.
const (
	longestSpelling = 128
	mostSpelled     = 4096
)

var (
	spelled      sync.Map // spelling to reflect.Type
	spelledCount atomic.Int64
)

func typeSpelled(spelling []byte) (reflect.Type, error) {
	if typ := leaves[string(spelling)]; typ != nil {
		return typ, nil
	}
	if typ, ok := spelled.Load(string(spelling)); ok {
		return typ.(reflect.Type), nil
	}
	if spelledCount.Load() >= mostSpelled {
		return nil, fmt.Errorf("interfaces have held over %d types; declare the value as its type", mostSpelled)
	}
	var typ reflect.Type
	if len(spelling) <= longestSpelling {
		typ = build(string(spelling))
	}
	if typ == nil {
		return nil, fmt.Errorf("found an interface that holds the unknown type %.40q", spelling)
	}
	spelled.Store(string(spelling), typ)
	spelledCount.Add(1)
	return typ, nil
}

// build undoes spell. For a bad spelling it builds nothing, and returns nil.
func build(spelling string) reflect.Type {
	prefix, rest, ok := strings.Cut(spelling, "]")
	if !ok {
		return leaves[spelling]
	}
	name, isMap := strings.CutPrefix(prefix, "map[")
	if prefix != "[" && (!isMap || leaves[name] == nil) {
		return nil
	}
	switch elem := build(rest); {
	case elem == nil:
		return nil
	case isMap:
		return reflect.MapOf(leaves[name], elem)
	default:
		return reflect.SliceOf(elem)
	}
}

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

// isBare reports whether the class that v is written in implies its type.
func (e *encoder) isBare(v reflect.Value) bool {
	if v.Kind() == reflect.String && e.dialect == stored && !utf8.ValidString(v.String()) {
		return false
	}
	return v.Type() != timeType && !isNil(v) && slices.Contains(implied[:], v.Type())
}

// dynamic writes v, which was in an empty interface.
func (e *encoder) dynamic(v reflect.Value) error {
	if v.Type().Implements(errorType) {
		v = v.Convert(errorType)
	}
	v = addressable(v)
	t := typeOf(v.Type())
	switch {
	case t.packErr != nil:
		return t.packErr
	case e.dialect == portable || e.isBare(v):
		return e.value(t.plan, v)
	case t.spelling == "":
		return fmt.Errorf("an interface holds %s, which the receiver could not rebuild; declare it as that type", t.typ)
	}
	if err := e.open(array, 2); err != nil {
		return err
	}
	e.buf = append(append(appendHead(e.buf, extension, uint64(len(t.spelling))), extType), t.spelling...)
	err := e.value(t.plan, v)
	e.depth--
	return err
}

// dynamic reads the value that begins at start, with the token t, into an empty interface.
func (d *decoder) dynamic(t *token, start []byte, v reflect.Value) (err error) {
	typ := implied[t.class]
	switch {
	case t.class == unsigned && t.n > math.MaxInt:
		typ = reflect.TypeFor[uint64]()
	case t.class == array && t.n == 2 && d.dialect != portable:
		var first token
		if d.next(&first); first.isExt(extType) {
			if typ, err = typeSpelled(first.data); err != nil {
				return err
			}
			start = d.rest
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
