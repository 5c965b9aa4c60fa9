package codec

import (
	"bytes"
	"math"
	"reflect"
	"slices"
)

// Most messages to actors are flat: a number, a bool or a string, or a struct of flat fields. Nothing in
// one needs memory that its own bytes do not back, so it is read in one pass, with no scan before it.

// isFlat is called once p's fields have their plans.
func (p *plan) isFlat() bool {
	if p.method != byKind {
		return false
	}
	if p.kind == reflect.Struct {
		return !slices.ContainsFunc(p.fields, func(f field) bool { return !f.plan.flat })
	}
	return p.kind == reflect.String || reflect.Bool <= p.kind && p.kind <= reflect.Float64
}

// Assignable reports whether an assignment gives the same copy of a value as encoding and decoding it would.
func (t *Type) Assignable() bool { return t.packErr == nil && t.plan.flat && !skipsField(t.typ) }

func skipsField(typ reflect.Type) bool {
	if typ.Kind() == reflect.Struct {
		for f := range typ.Fields() {
			if tagName(f) == "-" || skipsField(f.Type) {
				return true
			}
		}
	}
	return false
}

// readFlat reads a flat value that was written from the same type, and returns the rest of b. It gives up
// at anything else, which a decoder may yet read, or else can say what is wrong with.
func readFlat(b []byte, p *plan, v reflect.Value) (rest []byte, ok bool) {
	var t token
	switch b = t.read(b); {
	case t.class == table && p.kind == reflect.Struct && t.n == uint64(len(p.fields)):
		for i := range p.fields {
			f := &p.fields[i]
			if b, ok = bytes.CutPrefix(b, f.key); !ok {
				return nil, false
			}
			if b, ok = readFlat(b, f.plan, v.FieldByIndex(f.index)); !ok {
				return nil, false
			}
		}
	case (t.class == negative || t.class == unsigned && t.n <= math.MaxInt64) && v.CanInt() && !v.OverflowInt(int64(t.n)):
		v.SetInt(int64(t.n))
	case t.class == unsigned && v.CanUint() && !v.OverflowUint(t.n):
		v.SetUint(t.n)
	case t.class == double && p.kind == reflect.Float64, t.class == single && p.kind == reflect.Float32:
		f, _ := t.float()
		v.SetFloat(f)
	case t.class == text && p.kind == reflect.String:
		v.SetString(string(t.data))
	case t.class == boolean && p.kind == reflect.Bool:
		v.SetBool(t.n != 0)
	default:
		return nil, false
	}
	return b, true
}
