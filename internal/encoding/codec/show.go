package codec

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

// ShowStored turns what AppendStored wrote into JSON for a person, without knowing its type. Bytes are
// base64, a time is RFC 3339, and whatever else JSON lacks is text.
func ShowStored(data []byte) (json.RawMessage, error) {
	if err := scanOne(data, maxDepth); err != nil {
		return nil, err
	}
	d := decoder{rest: data, dialect: stored}
	return d.show(nil), nil
}

func appendJSON(b []byte, v any) []byte {
	data, err := json.Marshal(v)
	if err != nil { // such as NaN, or the year 10000
		data, _ = json.Marshal(fmt.Sprint(v))
	}
	return append(b, data...)
}

func (d *decoder) show(b []byte) []byte {
	var t, first token
	rest := t.read(d.rest)
	if t.class == array && t.n > 0 {
		first.read(rest)
	}
	if t.isExt(extTimestamp) || first.isExt(extTimestamp) {
		if at, err := d.time(d.rest); err == nil {
			d.skip()
			return appendJSON(b, at)
		}
	}
	d.rest = rest
	switch t.class {
	case null:
		return append(b, "null"...)
	case boolean:
		return strconv.AppendBool(b, t.n != 0)
	case unsigned:
		return strconv.AppendUint(b, t.n, 10)
	case negative:
		return strconv.AppendInt(b, int64(t.n), 10)
	case single:
		return appendJSON(b, math.Float32frombits(uint32(t.n)))
	case double:
		return appendJSON(b, math.Float64frombits(t.n))
	case array, table:
		return d.showAll(b, &t)
	case extension:
		return appendJSON(b, fmt.Sprintf("extension %d: %x", int8(t.ext), t.data))
	case text:
		if utf8.Valid(t.data) {
			return appendJSON(b, string(t.data))
		}
	default:
	}
	return appendJSON(b, append([]byte{}, t.data...))
}

func (d *decoder) showAll(b []byte, t *token) []byte {
	brackets := "[]"
	if t.class == table {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for i := range t.n {
		if i > 0 {
			b = append(b, ',')
		}
		if t.class == table {
			b = append(d.showKey(b), ':')
		}
		b = d.show(b)
	}
	return append(b, brackets[1])
}

// showKey gives a map's key as text. One that holds others is its bytes, as quoting within quoting would
// double at each level.
func (d *decoder) showKey(b []byte) []byte {
	var t token
	if t.read(d.rest); t.children() > 0 {
		return appendJSON(b, d.skip())
	}
	key := d.show(nil)
	if key[0] != '"' {
		return appendJSON(b, string(key))
	}
	return append(b, key...)
}
