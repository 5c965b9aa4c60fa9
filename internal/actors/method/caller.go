package method

import (
	"context"
	"reflect"
)

// A caller calls one method through a func of the method's own type, at a fraction of the cost of
// reflection. Only generic code that knows the actor's, the message's and the reply's types can make
// one, so a method has one if the process has itself sent to it, or through [Prepare].
type caller func(ctx context.Context, actor any, msg reflect.Value) (reply reflect.Value, err error)

func doCaller[A, M any](f func(A, context.Context, M) error) caller {
	return func(ctx context.Context, actor any, msg reflect.Value) (reflect.Value, error) {
		return reflect.Value{}, f(actor.(A), ctx, messageOf[M](msg))
	}
}

func askCaller[A, M, R any](f func(A, context.Context, M) (R, error)) caller {
	return func(ctx context.Context, actor any, msg reflect.Value) (reflect.Value, error) {
		reply, err := f(actor.(A), ctx, messageOf[M](msg))
		return reflect.ValueOf(&reply).Elem(), err
	}
}

func messageOf[M any](msg reflect.Value) M {
	m, _ := reflect.TypeAssert[M](msg) // fails only for a nil interface, which m then is
	return m
}

// offerCaller lets calls by name use the method expression.
func (m *Typed[A, M, R]) offerCaller() {
	named := tableOf(reflect.TypeFor[A]()).methods[m.Name]
	switch {
	case named == nil:
	case m.Do != nil:
		named.caller.Store(new(doCaller(m.Do)))
	default:
		named.caller.Store(new(askCaller(m.Ask)))
	}
}

// Prepare speeds up calls by name to those methods of A that take a number, a string or the like,
// and return only an error. It is cheap to repeat.
func Prepare[A any]() {
	t := tableOf(reflect.TypeFor[A]())
	t.prepared.Do(func() {
		for _, m := range t.methods {
			if !m.fn.IsValid() {
				continue
			}
			if c := predeclaredCaller[A](m.fn.Interface()); c != nil {
				m.caller.Store(&c)
			}
		}
	})
}

// predeclaredCaller knows only the common types, since each case is compiled for each type of actor.
func predeclaredCaller[A any](f any) caller {
	switch f := f.(type) {
	case func(A, context.Context, bool) error:
		return doCaller(f)
	case func(A, context.Context, int) error:
		return doCaller(f)
	case func(A, context.Context, int32) error:
		return doCaller(f)
	case func(A, context.Context, int64) error:
		return doCaller(f)
	case func(A, context.Context, uint) error:
		return doCaller(f)
	case func(A, context.Context, uint32) error:
		return doCaller(f)
	case func(A, context.Context, uint64) error:
		return doCaller(f)
	case func(A, context.Context, float32) error:
		return doCaller(f)
	case func(A, context.Context, float64) error:
		return doCaller(f)
	case func(A, context.Context, string) error:
		return doCaller(f)
	case func(A, context.Context, []byte) error:
		return doCaller(f)
	case func(A, context.Context, struct{}) error:
		return doCaller(f)
	}
	return nil
}
