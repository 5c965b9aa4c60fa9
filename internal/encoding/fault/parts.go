package fault

import (
	"fmt"
	"reflect"
)

// Parts are what is kept of an error, for a form that outlasts [Append]'s.
type Parts struct {
	Text   string
	Marks  []uint64 // for errors.Is: each [Number] in its tree, and the FNV-1a hash of each text
	Values []Value  // for errors.As
}

// A Value is an error of a registered type.
type Value struct {
	Name string
	Err  error
}

// Split takes an error apart, which must not be nil.
func Split(err error) (p Parts) {
	defer func() {
		if recover() != nil { // as in Append
			p = Split(Text(fmt.Sprint(err)))
		}
	}()
	p.Text = err.Error()
	p.Marks, _ = survey(err)
	for _, c := range carriedBy(err) {
		if r, ok := registrationOf(c.name); ok {
			if value, err := r.Decode(c.data); err == nil {
				p.Values = append(p.Values, Value{c.name, value})
			}
		}
	}
	return p
}

// Join returns an error that has the parts.
func (p Parts) Join() error {
	e := &remote{text: p.Text, marks: p.Marks}
	for _, v := range p.Values {
		e.typed = append(e.typed, v.Err)
	}
	return e
}

// TypeOf returns the type that is registered under a name, or nil.
func TypeOf(name string) reflect.Type {
	r, _ := registrationOf(name)
	return r.Type
}

func registrationOf(name string) (Registration, bool) {
	for _, r := range *registry.byType.Load() {
		if r.Name == name {
			return r, true
		}
	}
	return Registration{}, false
}
