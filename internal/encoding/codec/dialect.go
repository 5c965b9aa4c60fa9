package codec

import (
	"bytes"
	"errors"
	"reflect"
	"slices"

	"github.com/troupe/troupe/internal/encoding/safejson"
)

// A dialect is the use of msgpack that suits one kind of reader.
type dialect uint8

const (
	native   dialect = iota // another node
	portable                // a program that is not troupe
	stored                  // any later release, on any machine
)

// A byte of msgpack can stand for a struct of any size, whose fields are all missing. So a decoder
// has a budget of memory. What an encoder writes for the same type needs at most 40 bytes for one.
const budgetPerByte = safejson.BudgetPerByte

// baseBudgets has what any message may take besides. A stored type may have gained large fields.
var baseBudgets = [...]int64{native: 1 << 20, portable: safejson.BaseBudget, stored: 256 << 20}

// AppendPortable is AppendValue for a reader that is not troupe. It writes none of this package's
// extensions: numeric slices are arrays, errors are their text, times are msgpack's timestamps, a
// string that is not UTF-8 is bytes, and an interface is what it holds.
func AppendPortable(b []byte, v reflect.Value, limit int64) ([]byte, error) {
	return typeOf(v.Type()).pack(b, v, portable, limit)
}

// UnmarshalPortable is UnmarshalValue for a writer that is not troupe, and takes what JSON would:
// a field under its JSON name, a number that a float must round, and a value as its text.
func UnmarshalPortable(data []byte, dst reflect.Value) error {
	return unmarshal(data, dst, portable)
}

// AppendStored is AppendValue for bytes that outlive the program. They depend on neither the
// machine nor the release, and equal values give equal bytes, provided that their own marshalling
// methods do. An error keeps only its text. The format is in docs/values.md, and may only grow.
func AppendStored(b []byte, v reflect.Value, limit int64) ([]byte, error) {
	return typeOf(v.Type()).pack(b, v, stored, limit)
}

// AppendSparse is AppendStored without the fields of structs that are zero or empty, and with the rest in
// the order of their names. So a value's bytes stay the same when its type gains a field, or moves one.
func AppendSparse(b []byte, v reflect.Value) ([]byte, error) {
	return typeOf(v.Type()).packWith(&encoder{buf: b, dialect: stored, sparse: true, start: len(b), limit: NoLimit}, v)
}

// UnmarshalStored is UnmarshalValue for what AppendStored wrote, also for another version of the type.
func UnmarshalStored(data []byte, dst reflect.Value) error { return unmarshal(data, dst, stored) }

var errSameKeys = errors.New("two keys of a map differ only in what is not sent, such as a time's monotonic clock; use keys that differ")

// sortEntries puts the n entries of a map, which are all of b, in the order of their keys' bytes.
func sortEntries(b []byte, n int) error {
	type entry struct{ key, whole []byte }
	entries := make([]entry, n)
	d := decoder{rest: bytes.Clone(b)}
	for i := range entries {
		start := d.rest
		key := d.skip()
		entries[i] = entry{key, start[:len(key)+len(d.skip())]}
	}
	slices.SortFunc(entries, func(x, y entry) int { return bytes.Compare(x.key, y.key) })
	for i, e := range entries {
		if i > 0 && bytes.Equal(e.key, entries[i-1].key) {
			return errSameKeys
		}
		b = b[copy(b, e.whole):]
	}
	return nil
}

// jsonField finds the field of the struct v that a key would set in JSON, and makes the embedded
// structs that lead to it. It returns nil if there is none, or if that field does not travel.
func (d *decoder) jsonField(p *plan, v reflect.Value, key []byte) (*plan, reflect.Value, error) {
	fields := safejson.FieldsOf(p.typ)
	i, ok := fields.Find(key)
	if !ok {
		return nil, v, nil
	}
	for _, step := range fields.List[i].Index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				if err := d.charge(1, typeOf(v.Type().Elem()).plan); err != nil {
					return nil, v, err
				}
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		f := v.Type().Field(step)
		if tagName(f) == "-" || !f.IsExported() && f.Type.Kind() != reflect.Struct {
			return nil, v, nil
		}
		v = v.Field(step)
	}
	t := typeOf(v.Type())
	return t.plan, v, t.packErr
}
