package fault

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// This file lets errors of registered types travel as values, beside the text of the error that holds them.

// A CodedError has a code for a plain NATS client. Its text is Err's. The names of its fields are stored.
type CodedError struct {
	Code int
	Err  error
}

func (e *CodedError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *CodedError) Unwrap() error { return e.Err }

// A Registration says how the errors of one type travel.
type Registration struct {
	Name   string
	Type   reflect.Type
	Encode func(error) ([]byte, error)
	Decode func([]byte) (error, error)
}

var registry struct {
	mu     sync.Mutex
	byType atomic.Pointer[map[reflect.Type]Registration] // replaced, never changed
}

func init() {
	coded := Registration{
		Name: "troupe.code", Type: reflect.TypeFor[*CodedError](),
		Encode: func(err error) ([]byte, error) {
			return wire.AppendSigned(nil, err.(*CodedError).Code), nil //nolint:errorlint // It has that type.
		},
		Decode: func(data []byte) (error, error) {
			in := wire.Read(data)
			code := in.Signed()
			return &CodedError{code, fmt.Errorf("code %d", code)}, in.Err()
		},
	}
	registry.byType.Store(&map[reflect.Type]Registration{coded.Type: coded})
}

// Register adds a type. To repeat a registration is harmless, but a name has one type, and a type one name.
func Register(r Registration) error {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	all := maps.Clone(*registry.byType.Load())
	for _, old := range all {
		if (old.Name == r.Name) != (old.Type == r.Type) {
			return fmt.Errorf("%v is registered as %q already", old.Type, old.Name)
		}
	}
	all[r.Type] = r
	registry.byType.Store(&all)
	return nil
}

// A carried is an encoded error of a registered type. It is decoded only for errors.As, so users' code
// does not run on the goroutine that reads a link, and a process that lacks the type can pass it on.
type carried struct {
	name string
	data []byte
}

// carriedBy returns the first error of each registered type in a tree, in the order of errors.As.
// One that cannot be encoded travels as text alone.
func carriedBy(root error) (all []carried) {
	keepFirst := func(c carried) {
		if !slices.ContainsFunc(all, func(old carried) bool { return old.name == c.name }) {
			all = append(all, c)
		}
	}
	types := *registry.byType.Load()
	for err := range tree(root) {
		if e, ok := err.(*remote); ok { //nolint:errorlint // This is the walk.
			for _, c := range e.carried {
				keepFirst(c)
			}
		} else if r, ok := types[reflect.TypeOf(err)]; ok {
			if data, err := r.Encode(err); err == nil {
				keepFirst(carried{r.Name, data})
			}
		}
	}
	return all
}

func appendCarried(b []byte, all []carried) []byte {
	b = wire.AppendInt(b, len(all))
	for _, c := range all {
		b = wire.AppendBytes(wire.AppendString(b, c.name), c.data)
	}
	return b
}

func readCarried(r *wire.Reader) (all []carried) {
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		all = append(all, carried{r.Text(), slices.Clone(r.Bytes())})
	}
	return all
}

// As finds the carried errors for errors.As, which has checked that target is a pointer.
func (e *remote) As(target any) bool {
	dst := reflect.ValueOf(target).Elem()
	for _, c := range e.carried {
		for _, r := range *registry.byType.Load() {
			if r.Name != c.name || !r.Type.AssignableTo(dst.Type()) {
				continue
			}
			if found, err := r.Decode(c.data); err == nil {
				dst.Set(reflect.ValueOf(found))
				return true
			}
		}
	}
	return false
}
