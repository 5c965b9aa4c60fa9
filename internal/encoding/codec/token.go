package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// maxDepth limits how many arrays and maps may lie inside one another.
const maxDepth = 1000

var (
	errDepth = fmt.Errorf("the value is nested more than %d deep, or holds itself; flatten it", maxDepth)
	errShort = errors.New("the msgpack is malformed or cut short")
)

// extTimestamp is the one extension that msgpack defines, -1.
const extTimestamp = 0xff

// This package's msgpack extensions. The numbers of the last three are stored.
const (
	extNumbers  = 0x70 + iota // a reflect.Kind, then numbers of that kind in little-endian order
	extError                  // what fault.Append wrote
	extType                   // the spelling of a type; the first of a pair, whose second is the value
	extNilValue               // a pointer that is not nil, to something that is
	extSeveral                // the values of an EncodeMsgpack method that did not write exactly one
)

// A class is one of msgpack's families of formats.
type class uint8

const (
	invalid class = iota
	null
	boolean
	unsigned
	negative
	single
	double
	text
	blob
	extension
	array
	table
)

func (c class) String() string {
	return [...]string{
		"nothing", "nil", "a bool", "an integer", "an integer", "a float", "a float",
		"a string", "bytes", "an extension", "an array", "a map",
	}[c]
}

// A token is a scalar, or the head of an array or map.
type token struct {
	class class
	ext   byte
	n     uint64 // a scalar's bits, or the number of elements or entries
	data  []byte // of text, a blob or an extension
}

func (t *token) isExt(ext byte) bool { return t.class == extension && t.ext == ext }

// children returns the number of values that follow the token and belong to it.
func (t *token) children() uint64 {
	switch t.class {
	case array:
		return t.n
	case table:
		return 2 * t.n
	default:
		return 0
	}
}

// A format is what a token's first byte says: its class, and either its n or the width of the
// big-endian n that follows.
type format struct {
	class    class
	width, n uint8
}

var formats = func() (all [256]format) {
	fixed := func(first byte, c class, count int) {
		for n := range count {
			all[int(first)+n] = format{class: c, n: uint8(n)}
		}
	}
	sized := func(first byte, c class, widths ...uint8) {
		for i, width := range widths {
			all[int(first)+i] = format{class: c, width: width}
		}
	}
	fixed(0, unsigned, 128)
	fixed(msgpcode.FixedMapLow, table, 16)
	fixed(msgpcode.FixedArrayLow, array, 16)
	fixed(msgpcode.FixedStrLow, text, 32)
	fixed(msgpcode.Nil, null, 1)
	fixed(msgpcode.False, boolean, 2)
	fixed(msgpcode.NegFixedNumLow, negative, 32)
	sized(msgpcode.Bin8, blob, 1, 2, 4)
	sized(msgpcode.Ext8, extension, 1, 2, 4)
	sized(msgpcode.Float, single, 4)
	sized(msgpcode.Double, double, 8)
	sized(msgpcode.Uint8, unsigned, 1, 2, 4, 8)
	sized(msgpcode.Int8, negative, 1, 2, 4, 8)
	sized(msgpcode.Str8, text, 1, 2, 4)
	sized(msgpcode.Array16, array, 2, 4)
	sized(msgpcode.Map16, table, 2, 4)
	for i := range byte(5) {
		all[msgpcode.FixExt1+i] = format{class: extension, n: 1 << i}
	}
	return all
}()

// read takes t from the front of b and returns the rest. If b has no whole token, t is invalid.
func (t *token) read(b []byte) []byte {
	t.class = invalid
	if len(b) == 0 || len(b) <= int(formats[b[0]].width) {
		return nil
	}
	f := formats[b[0]]
	n := uint64(f.n)
	for _, c := range b[1 : 1+f.width] {
		n = n<<8 | uint64(c)
	}
	first, b := b[0], b[1+f.width:]
	switch f.class {
	case negative:
		if f.width == 0 {
			n = signExtend(uint64(first), 1)
		} else if n = signExtend(n, int(f.width)); int64(n) >= 0 {
			f.class = unsigned
		}
	case extension:
		if len(b) == 0 {
			return nil
		}
		t.ext, b = b[0], b[1:]
		fallthrough
	case text, blob:
		if n > uint64(len(b)) {
			return nil
		}
		t.data, b = b[:n], b[n:]
	default:
	}
	t.class, t.n = f.class, n
	return b
}

func signExtend(n uint64, width int) uint64 {
	unused := 64 - 8*width
	return uint64(int64(n<<unused) >> unused)
}

// scan checks the value at the front of b, without recursion, and returns what follows it.
// Once it has passed, every length in the value is backed by bytes.
func scan(b []byte, depth int) ([]byte, error) {
	var t token
	outer := make([]uint64, 0, 16) // how many values each enclosing array or map still lacks
	for lacking := uint64(1); ; {
		if b = t.read(b); t.class == invalid {
			return nil, errShort
		}
		lacking--
		if t.class == array || t.class == table {
			if len(outer) >= depth {
				return nil, errDepth
			}
			outer, lacking = append(outer, lacking), t.children()
		}
		for lacking == 0 {
			if len(outer) == 0 {
				return b, nil
			}
			outer, lacking = outer[:len(outer)-1], outer[len(outer)-1]
		}
	}
}

// scanOne checks that b is exactly one value.
func scanOne(b []byte, depth int) error {
	rest, err := scan(b, depth)
	if len(rest) > 0 {
		return fmt.Errorf("the msgpack value is followed by %s", fault.Count(len(rest), "byte"))
	}
	return err
}

// scanAll checks that b is any number of whole values.
func scanAll(b []byte, depth int) (err error) {
	for len(b) > 0 && err == nil {
		b, err = scan(b, depth)
	}
	return err
}

// appendHead appends the shortest token of class c that holds n. The caller has checked that a
// length fits in 32 bits, and appends what follows.
func appendHead(b []byte, c class, n uint64) []byte {
	h := &heads[c]
	switch {
	case n < h.fixedBelow:
		return append(b, h.fixed+byte(n))
	case n <= math.MaxUint8 && h.code8 != 0:
		return append(b, h.code8, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(b, h.code16), uint16(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(b, h.code16+1), uint32(n))
	default:
		return binary.BigEndian.AppendUint64(append(b, msgpcode.Uint64), n)
	}
}

var heads = [...]struct {
	fixedBelow           uint64
	fixed, code8, code16 byte
}{
	unsigned:  {128, 0, msgpcode.Uint8, msgpcode.Uint16},
	text:      {32, msgpcode.FixedStrLow, msgpcode.Str8, msgpcode.Str16},
	blob:      {0, 0, msgpcode.Bin8, msgpcode.Bin16},
	extension: {0, 0, msgpcode.Ext8, msgpcode.Ext16},
	array:     {16, msgpcode.FixedArrayLow, 0, msgpcode.Array16},
	table:     {16, msgpcode.FixedMapLow, 0, msgpcode.Map16},
}

func appendInt(b []byte, n int64) []byte {
	switch {
	case n >= 0:
		return appendHead(b, unsigned, uint64(n))
	case n >= -32:
		return append(b, byte(n))
	case n >= math.MinInt16:
		return binary.BigEndian.AppendUint16(append(b, msgpcode.Int16), uint16(n))
	case n >= math.MinInt32:
		return binary.BigEndian.AppendUint32(append(b, msgpcode.Int32), uint32(n))
	default:
		return binary.BigEndian.AppendUint64(append(b, msgpcode.Int64), uint64(n))
	}
}

// appendFloat appends the float of size bytes that has the given bits.
func appendFloat(b []byte, bits uint64, size int) []byte {
	if size == 4 {
		return binary.BigEndian.AppendUint32(append(b, msgpcode.Float), uint32(bits))
	}
	return binary.BigEndian.AppendUint64(append(b, msgpcode.Double), bits)
}
