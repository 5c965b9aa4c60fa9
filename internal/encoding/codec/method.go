package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A method is a way of travelling other than by a type's structure.
type method uint8

const (
	byKind method = iota // none
	byFault
	byTime
	byBinary
	byText
	byEncoder // this one and the next write msgpack themselves
	byMarshaler
	byProxy
)

var (
	errorType = reflect.TypeFor[error]()
	timeType  = reflect.TypeFor[time.Time]()
)

// pairs lists the methods in the msgpack library's order of preference.
var pairs = []struct {
	method      method
	write, read reflect.Type
}{
	{byEncoder, reflect.TypeFor[msgpack.CustomEncoder](), reflect.TypeFor[msgpack.CustomDecoder]()},
	{byMarshaler, reflect.TypeFor[msgpack.Marshaler](), reflect.TypeFor[msgpack.Unmarshaler]()},
	{byBinary, reflect.TypeFor[encoding.BinaryMarshaler](), reflect.TypeFor[encoding.BinaryUnmarshaler]()},
	{byText, reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()},
}

// HasEncoding reports whether typ travels other than by its structure, as a time does.
func HasEncoding(typ reflect.Type) bool { return methodOf(typ) != byKind }

func methodOf(typ reflect.Type) method {
	switch inner := unwrap(typ); {
	case typ == errorType:
		return byFault
	case proxyOf(inner) != nil:
		return byProxy
	case inner == timeType:
		return byTime
	default:
		return ownMethod(typ)
	}
}

// unwrap returns the time or the type with a proxy that is all there is to typ, or else typ. A
// struct that embeds only such a type has its lossy methods, and the same memory.
func unwrap(typ reflect.Type) reflect.Type {
	for inner := typ; ; inner = inner.Field(0).Type {
		if inner == timeType || proxyOf(inner) != nil {
			return inner
		}
		if inner.Kind() != reflect.Struct || inner.NumField() != 1 || !inner.Field(0).Anonymous {
			return typ
		}
		if own := ownMethod(inner); own != byBinary && own != byText {
			return typ
		}
	}
}

// ownMethod returns the pair of marshalling methods that typ has.
func ownMethod(typ reflect.Type) method {
	ptr := reflect.PointerTo(typ)
	for _, pair := range pairs {
		if ptr.Implements(pair.write) && ptr.Implements(pair.read) && !borrows(typ, pair.write) {
			return pair.method
		}
	}
	return byKind
}

// borrows reports whether typ may have its methods from an embedded field that is not all there
// is to it. A struct that embeds a time.Time has MarshalBinary, which would drop its other fields.
func borrows(typ, methods reflect.Type) bool {
	if typ.Kind() != reflect.Struct {
		return false
	}
	for f := range typ.Fields() {
		switch {
		case !f.Anonymous:
		case f.Type.Kind() == reflect.Pointer || f.Type.Kind() == reflect.Interface:
			if f.Type.Implements(methods) { // and may be nil
				return true
			}
		case reflect.PointerTo(f.Type).Implements(methods):
			if typ.NumField() > 1 || borrows(f.Type, methods) {
				return true
			}
		}
	}
	return false
}

// contain turns a panic in a type's own methods into an error, since bytes from the network and
// goroutines that are not the user's get here.
func contain(err *error) {
	if v := recover(); v != nil {
		*err = fault.Recovered(v)
	}
}

// readsNil reports whether nil is for the user's code to read. Otherwise it is the zero value.
func (p *plan) readsNil() bool {
	return p.method == byEncoder || p.method == byMarshaler || p.method == byProxy && !p.proxy.standard
}

// choose returns the method for the addressable v, and the pointer to apply it to. If own is set,
// what this package knows of the standard library gives way to the type's own methods.
func (p *plan) choose(v reflect.Value, own bool) (method, any) {
	if own && p.own != byKind && p.typ != timeType && (p.method == byTime || p.method == byProxy && p.proxy.standard) {
		return p.own, v.Addr().Interface()
	}
	if p.inner != p.typ {
		return p.method, reflect.NewAt(p.inner, v.Addr().UnsafePointer()).Interface()
	}
	return p.method, v.Addr().Interface()
}

func (e *encoder) byMethod(p *plan, v reflect.Value) (err error) {
	defer contain(&err)
	var data []byte
	switch m, self := p.choose(v, e.dialect == portable); m {
	case byFault:
		if e.dialect != native {
			return e.text(fmt.Sprint(*self.(*error)))
		}
		return e.bytes(fault.Append(nil, *self.(*error)), extError)
	case byTime:
		return e.time(*self.(*time.Time))
	case byProxy:
		return e.byProxy(p, self)
	case byBinary:
		if data, err = self.(encoding.BinaryMarshaler).MarshalBinary(); err != nil {
			return err
		}
		return e.bytes(data)
	case byText:
		if data, err = self.(encoding.TextMarshaler).MarshalText(); err != nil {
			return err
		}
		return e.text(string(data))
	case byEncoder:
		return e.byLibrary(self.(msgpack.CustomEncoder).EncodeMsgpack)
	default:
		if data, err = self.(msgpack.Marshaler).MarshalMsgpack(); err != nil {
			return err
		}
		return e.splice(data)
	}
}

func (e *encoder) byLibrary(write func(*msgpack.Encoder) error) error {
	var out bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&out)
	if err := write(enc); err != nil {
		return err
	}
	return e.splice(out.Bytes())
}

// splice appends what a type's own method wrote, as one value.
func (e *encoder) splice(data []byte) error {
	if int64(len(data)) > e.room() {
		return fault.Exceeds(e.limit)
	}
	if scanOne(data, maxDepth-e.depth) == nil {
		e.buf = append(e.buf, data...)
		return nil
	}
	if err := scanAll(data, maxDepth-e.depth); err != nil {
		return fmt.Errorf("in what its own method wrote: %w", err)
	}
	return e.bytes(data, extSeveral)
}

// byMethod reads the value whose bytes are whole, and whose first token is t.
func (d *decoder) byMethod(p *plan, v reflect.Value, t *token, whole []byte) (err error) {
	defer contain(&err)
	hasBytes := t.class == text || t.class == blob
	m, self := p.choose(v, d.dialect == portable && hasBytes)
	if d.dialect == portable && m > byFault && m < byEncoder {
		if done, err := asInJSON(v.Addr().Interface(), t); done {
			return err
		}
	}
	if t.isExt(extSeveral) && (m == byEncoder || m == byMarshaler) {
		if whole, err = t.data, scanAll(t.data, maxDepth); err != nil {
			return err
		}
	}
	switch {
	case m == byFault && t.isExt(extError):
		r := wire.Read(t.data)
		*self.(*error) = fault.Read(&r)
		if r.Len() > 0 {
			r.Reject()
		}
		return r.Err()
	case m == byFault && hasBytes:
		*self.(*error) = fault.Text(string(t.data))
		return nil
	case m == byTime && (t.class == extension || t.class == array):
		*self.(*time.Time), err = d.time(whole)
		return err
	case m == byTime && t.class == blob, m == byBinary && hasBytes:
		// The msgpack library gives these methods a copy, so some keep what they get.
		return self.(encoding.BinaryUnmarshaler).UnmarshalBinary(bytes.Clone(t.data))
	case (m == byTime || m == byText) && hasBytes:
		return self.(encoding.TextUnmarshaler).UnmarshalText(bytes.Clone(t.data))
	case m == byEncoder:
		return readByLibrary(whole, self.(msgpack.CustomDecoder).DecodeMsgpack)
	case m == byMarshaler:
		return self.(msgpack.Unmarshaler).UnmarshalMsgpack(bytes.Clone(whole))
	case m == byProxy:
		return d.byProxy(p, self, whole)
	default:
		return mismatch(t, p)
	}
}

// asInJSON reads a string or a number by the method that JSON would use, if self has it. To a
// type's binary method, the text of a value is some other value.
func asInJSON(self any, t *token) (done bool, err error) {
	if u, ok := self.(encoding.TextUnmarshaler); ok && t.class == text {
		return true, u.UnmarshalText(bytes.Clone(t.data))
	}
	u, ok := self.(json.Unmarshaler)
	switch {
	case !ok || !t.isNumber():
		return false, nil
	case t.class == unsigned:
		return true, u.UnmarshalJSON(strconv.AppendUint(nil, t.n, 10))
	case t.class == negative:
		return true, u.UnmarshalJSON(strconv.AppendInt(nil, int64(t.n), 10))
	default:
		f, _ := t.float()
		return true, u.UnmarshalJSON(strconv.AppendFloat(nil, f, 'f', -1, 64))
	}
}

func readByLibrary(data []byte, read func(*msgpack.Decoder) error) error {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(data))
	return read(dec)
}
