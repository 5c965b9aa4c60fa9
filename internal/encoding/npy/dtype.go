package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A dtype is the layout of a value, in a file or in memory.
type dtype struct {
	kind      byte
	size      int
	bigEndian bool
	code      string  // of a kind that Go lacks, as the file has it
	fields    []field // of a record, without those of size 0
	dims      []int   // of an array
	element   *dtype  // of an array, and no array itself
}

type field struct {
	name   string
	offset int
	*dtype
}

// The kinds. Those of numbers are NumPy's letters.
const (
	boolean  = 'b'
	signed   = 'i'
	unsigned = 'u'
	float    = 'f'
	complexN = 'c'
	record   = '{'
	array    = '['
	foreign  = '?'
)

var nativeIsBig = binary.NativeEndian.Uint16([]byte{0, 1}) == 1

// typeOf describes the memory of plain data.
func typeOf(typ reflect.Type) *dtype {
	t := &dtype{size: int(typ.Size()), bigEndian: nativeIsBig}
	switch zero := reflect.Zero(typ); {
	case typ.Kind() == reflect.Array:
		element := typeOf(typ.Elem())
		t.kind, t.dims, t.element = array, slices.Concat([]int{typ.Len()}, element.dims), element.base()
	case typ.Kind() == reflect.Struct:
		t.kind = record
		for f := range typ.Fields() {
			if f.Name != "_" && f.Type.Size() > 0 {
				t.fields = append(t.fields, field{f.Name, int(f.Offset), typeOf(f.Type)})
			}
		}
	case zero.CanInt():
		t.kind = signed
	case zero.CanUint():
		t.kind = unsigned
	case zero.CanFloat():
		t.kind = float
	case zero.CanComplex():
		t.kind = complexN
	default:
		t.kind = boolean
	}
	return t
}

// base returns an array's element, and any other type itself.
func (t *dtype) base() *dtype {
	if t.kind == array {
		return t.element
	}
	return t
}

func arrayOf(t *dtype, dims []int) (*dtype, error) {
	if len(dims) == 0 {
		return t, nil
	}
	size, ok := product(t.size, dims)
	if !ok {
		return nil, fmt.Errorf("the shape %v has more bytes than an int can count", dims)
	}
	return &dtype{kind: array, size: size, dims: slices.Concat(dims, t.dims), element: t.base()}, nil
}

// descr spells a type from typeOf, other than an array, for a header.
func (t *dtype) descr() string {
	if t.kind != record {
		order := '<'
		if t.size == 1 {
			order = '|'
		} else if t.bigEndian {
			order = '>'
		}
		return fmt.Sprintf("'%c%c%d'", order, t.kind, t.size)
	}
	var entries []string
	end := 0
	padTo := func(offset int) {
		if offset > end {
			entries = append(entries, fmt.Sprintf("('', '|V%d')", offset-end))
		}
	}
	for _, f := range t.fields {
		padTo(f.offset)
		entry := fmt.Sprintf("('%s', %s", f.name, f.base().descr())
		if f.kind == array {
			entry += ", " + tupleOf(f.dims)
		}
		entries, end = append(entries, entry+")"), f.offset+f.size
	}
	padTo(t.size)
	return "[" + strings.Join(entries, ", ") + "]"
}

var errDescr = errors.New("descr is no type")

// parseType is the reverse of descr.
func parseType(value any) (*dtype, error) {
	switch value := value.(type) {
	case string:
		return parseCode(value), nil
	case list:
		return parseRecord(value)
	case tuple: // a type, and perhaps a shape
		if len(value) == 0 || len(value) > 2 {
			return nil, errDescr
		}
		t, err := parseType(value[0])
		if err != nil || len(value) == 1 {
			return t, err
		}
		dims, err := parseShape(value[1])
		if err != nil {
			return nil, err
		}
		return arrayOf(t, dims)
	default:
		return nil, errDescr
	}
}

var numberCodes = strings.Fields("b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16")

// parseCode parses the likes of "<f8".
func parseCode(code string) *dtype {
	t := &dtype{kind: foreign, code: code, bigEndian: nativeIsBig}
	if code != "" && strings.Contains("<>|=", code[:1]) {
		t.bigEndian, code = code[0] == '>' || code[0] != '<' && nativeIsBig, code[1:]
	}
	if slices.Contains(numberCodes, code) {
		t.kind = code[0]
	}
	if size, err := strconv.ParseUint(code[min(1, len(code)):], 10, 31); err == nil {
		t.size = int(size)
	}
	return t
}

func parseRecord(entries list) (*dtype, error) {
	t := &dtype{kind: record}
	for _, entry := range entries {
		parts, _ := entry.(tuple)
		if len(parts) < 2 {
			return nil, errDescr
		}
		if titled, ok := parts[0].(tuple); ok && len(titled) == 2 {
			parts[0] = titled[1]
		}
		name, ok := parts[0].(string)
		member, err := parseType(parts[1:])
		if err != nil {
			return nil, err
		}
		isPadding := name == "" && strings.HasPrefix(member.code, "|V")
		if !isPadding && (member.size > 0 || member.base().kind == foreign) {
			t.fields = append(t.fields, field{name, t.size, member})
		}
		if t.size += member.size; !ok || t.size < 0 {
			return nil, errDescr
		}
	}
	return t, nil
}

var (
	numberNames  = map[byte]string{signed: "int", unsigned: "uint", float: "float", complexN: "complex"}
	foreignNames = map[byte]string{
		'O': "object", 'U': "str", 'S': "bytes", 'V': "void", 'M': "datetime64", 'm': "timedelta64", 'f': "longdouble", 'c': "clongdouble",
	}
)

// String names the type as NumPy does.
func (t *dtype) String() string {
	switch t.kind {
	case boolean:
		return "bool"
	case array:
		return fmt.Sprintf("%s of the shape %v", t.element, t.dims)
	case record:
		names := make([]string, len(t.fields))
		for i, f := range t.fields {
			names[i] = f.name
		}
		return fmt.Sprintf("records of %.40q", names[:min(len(names), 20)])
	case foreign:
		if letters := strings.TrimLeft(t.code, "<>|="); letters != "" && foreignNames[letters[0]] != "" {
			return fmt.Sprintf("%s (%.40q)", foreignNames[letters[0]], t.code)
		}
		return fmt.Sprintf("the unknown type %.40q", t.code)
	default:
		return numberNames[t.kind] + strconv.Itoa(8*t.size)
	}
}
