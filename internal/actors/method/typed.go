// Package method finds an actor's methods: from a method expression for a caller, and from a name
// for a message that came over the network.
package method

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// ErrNotMethod reports a func or a name that is not an exported method of the actor's type.
var ErrNotMethod = fault.NotMethod.New("not a method of the actor")

// None is the reply of a method that returns only an error.
type None struct{}

// A Typed is a method of A that takes an M. There is one for each method, so they can be compared.
type Typed[A, M, R any] struct {
	Name string

	// One of these is set.
	Ask func(A, context.Context, M) (R, error)
	Do  func(A, context.Context, M) error

	// LocalOnly says why the message or the reply cannot cross processes, if one cannot.
	LocalOnly error

	// Assignable says that neither the message nor the reply would be changed by a way through the network.
	Assignable bool

	// Spare holds buffers that suit this method's types, for whoever calls it.
	Spare sync.Pool

	code uintptr
}

// Call calls the method.
func (m *Typed[A, M, R]) Call(ctx context.Context, actor A, msg M) (reply R, err error) {
	if m.Do != nil {
		return reply, m.Do(actor, ctx, msg)
	}
	return m.Ask(actor, ctx, msg)
}

// OfAsk returns the method of which f is the method expression.
func OfAsk[A, M, R any](f func(A, context.Context, M) (R, error)) (*Typed[A, M, R], error) {
	code := codeOf(unsafe.Pointer(&f))
	if m, ok := cached(code).(*Typed[A, M, R]); ok && m.code == code {
		return m, nil
	}
	return find(code, func(m *Typed[A, M, R]) { m.Ask = f })
}

// OfDo is OfAsk for a method that returns only an error.
func OfDo[A, M any](f func(A, context.Context, M) error) (*Typed[A, M, None], error) {
	code := codeOf(unsafe.Pointer(&f))
	if m, ok := cached(code).(*Typed[A, M, None]); ok && m.code == code {
		return m, nil
	}
	return find(code, func(m *Typed[A, M, None]) { m.Do = f })
}

// codeOf is reflect.ValueOf(*f).Pointer() for a func, at a fraction of the cost. A func is nil, or
// points to a record that starts with the address of its code.
func codeOf(f unsafe.Pointer) uintptr {
	if record := *(**uintptr)(f); record != nil {
		return *record
	}
	return 0
}

const recentBits = 12

var (
	known  sync.Map                             // identity → *any, which holds a *Typed
	recent [1 << recentBits]atomic.Pointer[any] // by code address; spares every send a map lookup
)

// An identity needs the types too, since instances of a generic interface may share their code.
type identity struct {
	code uintptr
	typ  reflect.Type
}

func slot(code uintptr) *atomic.Pointer[any] {
	return &recent[uint64(code)*0x9e3779b97f4a7c15>>(64-recentBits)]
}

func cached(code uintptr) any {
	if m := slot(code).Load(); m != nil {
		return *m
	}
	return nil
}

func find[A, M, R any](code uintptr, fill func(*Typed[A, M, R])) (*Typed[A, M, R], error) {
	id := identity{code, reflect.TypeFor[*Typed[A, M, R]]()}
	entry, ok := known.Load(id)
	if !ok {
		name, err := nameOf(reflect.TypeFor[A](), code)
		if err != nil {
			return nil, err
		}
		m := &Typed[A, M, R]{Name: name, Assignable: codec.Of[M]().Assignable() && codec.Of[R]().Assignable(), code: code}
		if m.LocalOnly = codec.Check(reflect.TypeFor[M]()); m.LocalOnly == nil {
			m.LocalOnly = codec.Check(reflect.TypeFor[R]())
		}
		fill(m)
		m.offerCaller()
		entry, _ = known.LoadOrStore(id, new(any(m)))
	}
	held := entry.(*any)
	slot(code).Store(held)
	return (*held).(*Typed[A, M, R]), nil
}

// nameOf names the exported method of typ whose method expression starts at code.
func nameOf(typ reflect.Type, code uintptr) (string, error) {
	symbol := "a nil func"
	if f := runtime.FuncForPC(code); f != nil {
		symbol = f.Name()
	}
	for m := range typ.Methods() {
		if typ.Kind() == reflect.Interface {
			if m.IsExported() && isInterfaceMethod(symbol, typ, m.Name) {
				return m.Name, nil
			}
		} else if m.Func.Pointer() == code {
			return m.Name, nil
		}
	}
	return "", fmt.Errorf("%w: got %s: name an exported method, as in (%v).Method; in generic code, an interface's",
		ErrNotMethod, symbol, typ)
}

// isInterfaceMethod goes by the symbol, since reflection has no code for an interface's methods.
// The compiler's are "path.Type.Method", "path.Type[...].Method" and "go:interface {...}.Method".
func isInterfaceMethod(symbol string, typ reflect.Type, name string) bool {
	receiver, ok := strings.CutSuffix(symbol, "."+name)
	if !ok {
		return false
	}
	if strings.HasPrefix(receiver, "go:interface {") {
		return true
	}
	receiver, _, _ = strings.Cut(receiver, "[")
	receiver, _, _ = strings.Cut(receiver, "·") // numbers a type that is declared in a function
	declared, _, _ := strings.Cut(typ.Name(), "[")
	return strings.HasSuffix(receiver, "."+declared)
}
