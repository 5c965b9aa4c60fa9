package codec

import (
	"bytes"
	"encoding"
	"fmt"
	"reflect"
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
	byEncoder // this one and the next write msgpack themselves, and may give nil a meaning
	byMarshaler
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

func methodOf(typ reflect.Type) method {
	switch typ {
	case errorType:
		return byFault
	case timeType:
		return byTime
	}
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

func (e *encoder) byMethod(p *plan, v reflect.Value) (err error) {
	defer contain(&err)
	self := v.Addr().Interface()
	var data []byte
	switch p.method {
	case byFault:
		if e.portable {
			return e.text(fmt.Sprint(*self.(*error)))
		}
		return e.bytes(fault.Append(nil, *self.(*error)), extError)
	case byTime:
		if e.portable {
			return e.byLibrary(func(enc *msgpack.Encoder) error { return enc.EncodeTime(*self.(*time.Time)) })
		}
		fallthrough // a msgpack timestamp has no offset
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
	if scanOne(data, maxDepth-e.depth) == nil {
		e.buf = append(e.buf, data...)
		return nil
	}
	if err := scanAll(data, maxDepth-e.depth); err != nil {
		return fmt.Errorf("in what its own method wrote: %w", err)
	}
	return e.bytes(data, extSeveral)
}

// decodeByMethod reads the value whose bytes are whole, and whose first token is t.
func decodeByMethod(p *plan, v reflect.Value, t *token, whole []byte) (err error) {
	defer contain(&err)
	self := v.Addr().Interface()
	if t.isExt(extSeveral) {
		if whole, err = t.data, scanAll(t.data, maxDepth); err != nil {
			return err
		}
	}
	hasBytes := t.class == text || t.class == blob
	switch {
	case p.method == byFault && t.isExt(extError):
		r := wire.Read(t.data)
		*self.(*error) = fault.Read(&r)
		if r.Len() > 0 {
			r.Reject()
		}
		return r.Err()
	case p.method == byFault && t.class == text:
		*self.(*error) = fault.Text(string(t.data))
		return nil
	case p.method == byTime && t.class != blob:
		return readByLibrary(whole, func(dec *msgpack.Decoder) (err error) {
			*self.(*time.Time), err = dec.DecodeTime()
			return err
		})
	case (p.method == byTime || p.method == byBinary) && hasBytes:
		// The msgpack library gives these methods a copy, so some keep what they get.
		return self.(encoding.BinaryUnmarshaler).UnmarshalBinary(bytes.Clone(t.data))
	case p.method == byText && hasBytes:
		return self.(encoding.TextUnmarshaler).UnmarshalText(bytes.Clone(t.data))
	case p.method == byEncoder:
		return readByLibrary(whole, self.(msgpack.CustomDecoder).DecodeMsgpack)
	case p.method == byMarshaler:
		return self.(msgpack.Unmarshaler).UnmarshalMsgpack(bytes.Clone(whole))
	default:
		return mismatch(t, p)
	}
}

func readByLibrary(data []byte, read func(*msgpack.Decoder) error) error {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(data))
	return read(dec)
}
