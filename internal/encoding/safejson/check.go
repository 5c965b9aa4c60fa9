package safejson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/encoding/fault"
)

var unmarshalerType = reflect.TypeFor[json.Unmarshaler]()

// A checker walks valid JSON beside the type that it is to be read into.
type checker struct {
	rest   []byte
	budget int64
	depth  int
}

// peek passes over space and separators, and returns the first byte of the next token.
func (c *checker) peek() byte {
	for c.rest[0] <= ' ' || c.rest[0] == ',' || c.rest[0] == ':' {
		c.rest = c.rest[1:]
	}
	return c.rest[0]
}

// scalar passes over the string, number or word that peek has found, and returns it.
func (c *checker) scalar() (token []byte) {
	n := 1
	if c.rest[0] == '"' {
		for ; c.rest[n] != '"'; n++ {
			if c.rest[n] == '\\' {
				n++
			}
		}
		n++
	} else if n = bytes.IndexAny(c.rest, ",]}"); n < 0 {
		n = len(c.rest)
	}
	token, c.rest = c.rest[:n], c.rest[n:]
	return token
}

func (c *checker) key() []byte {
	token := c.scalar()
	if bytes.IndexByte(token, '\\') < 0 {
		return token[1 : len(token)-1]
	}
	var key string
	_ = json.Unmarshal(token, &key) // it is valid
	return []byte(key)
}

func (c *checker) charge(size uintptr) error {
	if c.budget -= int64(size); c.budget < 0 {
		return errBudget
	}
	return nil
}

// value checks the next value. Its type is nil if nothing tells what it will become. Inside a type
// with an UnmarshalJSON method strict is false: memory is still charged, but any shape may be right.
func (c *checker) value(typ reflect.Type, strict bool) error {
	first := c.peek()
	for first != 'n' && typ != nil && typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
		if err := c.charge(typ.Size()); err != nil {
			return err
		}
	}
	if first != '[' && first != '{' {
		c.scalar()
		return nil
	}
	if c.depth++; c.depth > maxDepth {
		return errDepth
	}
	kind := reflect.Invalid
	if typ != nil {
		kind, strict = typ.Kind(), strict && !reflect.PointerTo(typ).Implements(unmarshalerType)
	}
	var err error
	switch c.rest = c.rest[1:]; {
	case first == '[' && (kind == reflect.Slice || kind == reflect.Array):
		err = c.elements(typ, strict)
	case first == '{' && kind == reflect.Map:
		err = c.entries(typ, strict)
	case first == '{' && kind == reflect.Struct:
		err = c.fields(typ, strict)
	default:
		for err == nil && c.more() {
			err = c.value(nil, false)
		}
	}
	c.depth--
	return err
}

// more reports whether the current array or object goes on, and else passes over its end.
func (c *checker) more() bool {
	if next := c.peek(); next != ']' && next != '}' {
		return true
	}
	c.rest = c.rest[1:]
	return false
}

func (c *checker) elements(typ reflect.Type, strict bool) error {
	elem, n := typ.Elem(), 0
	for ; c.more(); n++ {
		if typ.Kind() == reflect.Slice {
			if err := c.charge(elem.Size()); err != nil {
				return err
			}
		}
		if err := c.value(elem, strict); err != nil {
			return err
		}
	}
	if strict && typ.Kind() == reflect.Array && n != typ.Len() {
		return fmt.Errorf("found %s in place of %s", fault.Count(n, "element"), typ)
	}
	return nil
}

func (c *checker) entries(typ reflect.Type, strict bool) error {
	for c.more() {
		c.scalar()
		if err := c.charge(typ.Key().Size() + typ.Elem().Size()); err != nil {
			return err
		}
		if err := c.value(typ.Elem(), strict); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) fields(typ reflect.Type, strict bool) error {
	const mostNamed = 8
	fs := FieldsOf(typ)
	var unknown []string
	known, embedded := false, uintptr(fs.embedded)
	for c.more() {
		var f Field
		key := c.key()
		if i, ok := fs.Find(key); ok {
			f, known = fs.List[i], true
		} else if !known && len(unknown) < mostNamed {
			unknown = append(unknown, fmt.Sprintf("%.40q", key))
		}
		if f.indirect {
			if err := c.charge(embedded); err != nil {
				return err
			}
			embedded = 0
		}
		if err := c.value(f.Type, strict); err != nil {
			return err
		}
	}
	if !strict || known || len(unknown) == 0 || len(fs.List) == 0 {
		return nil
	}
	var wanted []string
	for _, f := range fs.List {
		wanted = append(wanted, strconv.Quote(f.Name))
	}
	return fmt.Errorf("found {%s} in place of %s {%s}: they share no field, so check the sender's type",
		strings.Join(unknown, ", "), typ, strings.Join(wanted, ", "))
}
