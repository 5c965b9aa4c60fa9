package method

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
)

// A Named is a method that was found by its name.
type Named struct {
	Name    string
	Message reflect.Type
	Reply   reflect.Type // nil if the method returns only an error

	fn     reflect.Value          // not valid for an interface's method
	caller atomic.Pointer[caller] // if not nil, a faster way to call fn
}

// A table holds the message handlers of one type.
type table struct {
	methods  map[string]*Named
	prepared sync.Once
}

var tables sync.Map // reflect.Type → *table

// Lookup returns the method of typ that has the name and the shape of a message handler.
func Lookup(typ reflect.Type, name string) (*Named, error) {
	if m := tableOf(typ).methods[name]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("%w: %v has no method %.80q that takes a context and a message", ErrNotMethod, typ, name)
}

func tableOf(typ reflect.Type) *table {
	t, ok := tables.Load(typ)
	if !ok {
		t, _ = tables.LoadOrStore(typ, &table{methods: handlersOf(typ)})
	}
	return t.(*table)
}

func handlersOf(typ reflect.Type) map[string]*Named {
	first := 1 // after the receiver
	if typ.Kind() == reflect.Interface {
		first = 0
	}
	handlers := make(map[string]*Named)
	for m := range typ.Methods() {
		sig, results := m.Type, m.Type.NumOut()
		if !m.IsExported() || sig.IsVariadic() || sig.NumIn() != first+2 || results < 1 || results > 2 ||
			sig.In(first) != reflect.TypeFor[context.Context]() || sig.Out(results-1) != reflect.TypeFor[error]() {
			continue
		}
		named := &Named{Name: m.Name, Message: sig.In(first + 1), fn: m.Func}
		if results == 2 {
			named.Reply = sig.Out(0)
		}
		handlers[m.Name] = named
	}
	return handlers
}

// NewMessage returns a zero message that can be set.
func (m *Named) NewMessage() reflect.Value { return reflect.New(m.Message).Elem() }

// Decode replaces msg, which came from NewMessage, with the one in body.
func (m *Named) Decode(body []byte, msg reflect.Value) error {
	if err := codec.UnmarshalValue(body, msg); err != nil {
		return fmt.Errorf("the message does not fit %v: %w", m.Message, err)
	}
	return nil
}

// Call calls the method, which must have been looked up in the actor's own type. It takes the
// context by address, as reflection would otherwise search that one's methods on every call.
// msg came from NewMessage. The reply is not valid if the method has none.
func (m *Named) Call(ctx *context.Context, actor any, msg reflect.Value) (reply reflect.Value, err error) {
	if call := m.caller.Load(); call != nil {
		return (*call)(*ctx, actor, msg)
	}
	results := m.fn.Call([]reflect.Value{reflect.ValueOf(actor), reflect.ValueOf(ctx).Elem(), msg})
	if last := results[len(results)-1]; !last.IsNil() {
		err, _ = reflect.TypeAssert[error](last)
	}
	if m.Reply != nil {
		reply = results[0]
	}
	return reply, err
}
