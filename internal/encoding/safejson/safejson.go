// Package safejson is encoding/json for bytes from outside the program, with the guards that
// package codec has for msgpack: on depth, on memory, on size, on values of another shape, and on
// panics in a type's own methods. It may import only package fault.
package safejson

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// Three bytes, "{},", can stand for a struct of any size. So a value has a budget of memory.
const (
	BudgetPerByte = 64      // for each byte of the message
	BaseBudget    = 8 << 20 // for any message
)

// maxDepth limits how many arrays and objects may lie inside one another.
const maxDepth = 1000

var (
	errBudget = fmt.Errorf("the value would take over %d times the memory of its message; send its missing fields too", BudgetPerByte)
	errDepth  = fmt.Errorf("the value is nested more than %d deep, or holds itself; flatten it", maxDepth)
)

// Unmarshal replaces dst, which is settable, with the one JSON value in data. It checks the value
// before it allocates any of it. If it fails, dst is zero.
func Unmarshal(data []byte, dst reflect.Value) (err error) {
	dst.SetZero()
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
		if err != nil {
			dst.SetZero()
		}
	}()
	if !utf8.Valid(data) {
		return errors.New("the text is not UTF-8, as JSON must be")
	}
	if json.Valid(data) { // otherwise Unmarshal says why not, and decodes nothing
		c := checker{rest: data, budget: BaseBudget + BudgetPerByte*int64(len(data))}
		if err := c.value(dst.Type(), true); err != nil {
			return err
		}
	}
	return json.Unmarshal(data, dst.Addr().Interface())
}

// Append appends v as JSON. It returns [fault.ErrTooLarge], before it encodes anything, if the
// strings and elements of v alone take more than limit bytes. If it fails it returns b.
func Append(b []byte, v reflect.Value, limit int64) ([]byte, error) {
	return marshal(b, v, &meter{limit: limit})
}

// AppendIntact is Append, but refuses what encoding/json would spoil without a word: a string that is
// not UTF-8, and a struct that has its whole value in unexported fields.
func AppendIntact(b []byte, v reflect.Value, limit int64) ([]byte, error) {
	return marshal(b, v, &meter{limit: limit, intact: true})
}

func marshal(b []byte, v reflect.Value, m *meter) (out []byte, err error) {
	defer func() {
		if v := recover(); v != nil {
			out, err = b, fault.Recovered(v)
		}
	}()
	// Only through a pointer does encoding/json find the methods that take one, such as a big.Int's.
	ptr := reflect.New(v.Type())
	ptr.Elem().Set(v)
	if err := m.value(ptr.Elem(), 0); err != nil {
		return b, err
	}
	data, err := json.Marshal(ptr.Interface())
	return append(b, data...), err
}
