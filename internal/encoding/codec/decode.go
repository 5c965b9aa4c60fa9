package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/troupe/troupe/internal/encoding/fault"
)

var errBudget = fmt.Errorf("the value would take over %d times the memory of its message; send its missing fields too", budgetPerByte)

// A decoder reads msgpack that scan has passed into values that are settable and zero.
type decoder struct {
	rest    []byte
	budget  int64
	dialect dialect
}

func (d *decoder) next(t *token) { d.rest = t.read(d.rest) }

// skip passes over one value and returns its bytes.
func (d *decoder) skip() []byte {
	start := d.rest
	var t token
	for lacking := uint64(1); lacking > 0; lacking += t.children() - 1 {
		d.next(&t)
	}
	return start[:len(start)-len(d.rest)]
}

// aside reads v from other bytes than the rest.
func (d *decoder) aside(data []byte, p *plan, v reflect.Value) error {
	after := d.rest
	d.rest = data
	err := d.value(p, v)
	d.rest = after
	return err
}

// charge takes n values of p from the budget. A writer that is not troupe pays for their whole size.
func (d *decoder) charge(n uint64, p *plan) error {
	weight := p.weight
	if d.dialect == portable {
		weight = p.size
	}
	if weight > 0 && n > uint64(d.budget/weight) {
		return errBudget
	}
	d.budget -= int64(n) * weight
	return nil
}

var nilValue = []byte{msgpcode.Nil}

func mismatch(t *token, p *plan) error { return fmt.Errorf("found %s in place of %s", t.class, p.typ) }

func (d *decoder) value(p *plan, v reflect.Value) error {
	start := d.rest
	var t token
	switch d.next(&t); {
	case t.class == null && (!p.readsNil() || isNil(v)):
		return nil
	case p.method != byKind:
		d.rest = start
		return d.byMethod(p, v, &t, d.skip())
	case p.kind == reflect.Pointer:
		if err := d.charge(1, p.elem); err != nil {
			return err
		}
		v.Set(reflect.New(p.elem.typ))
		if t.isExt(extNilValue) {
			return d.aside(nilValue, p.elem, v.Elem())
		}
		d.rest = start
		return d.value(p.elem, v.Elem())
	case p.kind == reflect.Interface:
		return d.dynamic(&t, start, v)
	case p.kind == reflect.Array || p.kind == reflect.Slice:
		return d.list(&t, p, v)
	case p.kind == reflect.Struct && t.class == table:
		return d.fields(t.n, p, v)
	case p.kind == reflect.Map && t.class == table:
		return d.entries(t.n, p, v)
	case p.kind == reflect.String && (t.class == text || t.class == blob):
		v.SetString(string(t.data))
		return nil
	case p.kind == reflect.Bool && t.class == boolean:
		v.SetBool(t.n != 0)
		return nil
	case v.CanComplex() && t.class == array && t.n == 2:
		return d.complex(p, v)
	default:
		return d.number(&t, p, v)
	}
}

// resize gives a slice n elements, or checks that an array has that many.
func (d *decoder) resize(p *plan, v reflect.Value, n uint64) error {
	if p.kind == reflect.Array {
		if n != uint64(v.Len()) {
			return fmt.Errorf("found %s in place of %s", fault.Count(n, "element"), p.typ)
		}
		return nil
	}
	if err := d.charge(n, p.elem); err != nil {
		return err
	}
	if n == 0 {
		v.Set(reflect.MakeSlice(p.typ, 0, 0))
		return nil
	}
	v.SetZero() // a field may come twice
	v.Grow(int(n))
	v.SetLen(int(n))
	return nil
}

func (d *decoder) list(t *token, p *plan, v reflect.Value) error {
	switch {
	case t.class == blob, t.class == text && p.elem.kind == reflect.Uint8:
		return d.numbers(reflect.Uint8, t.data, p, v)
	case t.isExt(extNumbers) && len(t.data) > 0:
		return d.numbers(reflect.Kind(t.data[0]), t.data[1:], p, v)
	case t.class != array:
		return mismatch(t, p)
	}
	if err := d.resize(p, v, t.n); err != nil {
		return err
	}
	for i := range int(t.n) {
		if err := d.value(p.elem, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) entries(n uint64, p *plan, v reflect.Value) error {
	if err := cmp.Or(d.charge(n, p.key), d.charge(n, p.elem)); err != nil {
		return err
	}
	v.Set(reflect.MakeMapWithSize(p.typ, int(n)))
	if n == 0 {
		return nil
	}
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for range n {
		key.SetZero()
		elem.SetZero()
		if err := d.value(p.key, key); err != nil {
			return err
		}
		if p.key.kind != reflect.String && !isNumber(p.key.kind) && !key.Comparable() {
			return errors.New("found a map key that Go cannot compare")
		}
		if err := d.value(p.elem, elem); err != nil {
			return err
		}
		v.SetMapIndex(key, elem)
	}
	if uint64(v.Len()) < n && d.dialect != portable {
		return errSameKeys
	}
	return nil
}

func (d *decoder) fields(n uint64, p *plan, v reflect.Value) error {
	var name token
	start, known := d.rest, false
	for i := range int(n) {
		if d.next(&name); name.class != text {
			return fmt.Errorf("found %s in place of a field name of %s", name.class, p.typ)
		}
		var f *field
		if i < len(p.fields) && p.fields[i].name == string(name.data) {
			f = &p.fields[i]
		} else if f = p.byName[string(name.data)]; f == nil {
			found, err := d.otherField(p, v, name.data)
			if err != nil {
				return err
			}
			known = known || found
			continue
		}
		known = true
		if err := d.value(f.plan, v.FieldByIndex(f.index)); err != nil {
			return p.blame(f, err)
		}
	}
	if !known && n > 0 && len(p.fields) > 0 {
		return noSharedField(start, n, p)
	}
	return nil
}

// otherField reads or skips the value of a field whose name is none of p's.
func (d *decoder) otherField(p *plan, v reflect.Value, name []byte) (found bool, err error) {
	var as *plan
	if d.dialect == portable {
		as, v, err = d.jsonField(p, v, name)
	}
	if as == nil || err != nil {
		d.skip()
		return false, err
	}
	err = d.value(as, v)
	if _, named := errors.AsType[*fieldError](err); err != nil && !named {
		err = &fieldError{p.typ, string(name), err}
	}
	return true, err
}

// noSharedField is the error for n fields, none of which p has. Versions of a type may differ by some
// fields, but this is another type, and would pass for the zero value.
func noSharedField(data []byte, n uint64, p *plan) error {
	const mostNamed = 8
	var found, wanted []string
	d := decoder{rest: data}
	for range min(n, mostNamed) {
		var name token
		d.next(&name)
		d.skip()
		found = append(found, fmt.Sprintf("%.40q", name.data))
	}
	if n > mostNamed {
		found = append(found, "...")
	}
	for _, f := range p.fields {
		wanted = append(wanted, strconv.Quote(f.name))
	}
	return fmt.Errorf("found {%s} in place of %s {%s}: they share no field, so check the sender's type",
		strings.Join(found, ", "), p.typ, strings.Join(wanted, ", "))
}
