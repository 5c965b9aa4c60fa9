package method

import (
	"context"
	"errors"
	"reflect"
	"testing"
)

type plain struct{ n int }

func (p *plain) Put(_ context.Context, n int) error   { return store(p, n) }
func (p plain) Get(context.Context, int) (int, error) { return p.n, nil }
func (p *plain) Odd(int) error                        { return nil }
func (p *plain) hidden(context.Context, int) error    { return nil }
func (p *plain) Pipe(context.Context, chan int) error { return nil }

// store is inlined at the very start of Put, where the runtime reports it in Put's place.
func store(p *plain, n int) error { p.n = n; return nil }

type outer struct{ *plain }

type box[T any] struct{ v T }

func (b *box[T]) Put(_ context.Context, v T) error { b.v = v; return nil }

type putter[T any] interface {
	Put(context.Context, T) error
}

type intPutter interface{ putter[int] }

// Put has the name and the type of intPutter.Put.
func Put(intPutter, context.Context, int) error { return nil }

func name[A, M any](f func(A, context.Context, M) error) string {
	m, err := OfDo(f)
	if errors.Is(err, ErrNotMethod) {
		return "refused"
	}
	return m.Name
}

func inGenericCode[T any]() string { return name(putter[T].Put) }

func TestOnlyMethodExpressionsAreAccepted(t *testing.T) {
	type local interface{ intPutter }
	type unnamed = interface{ intPutter }
	for what, got := range map[string]string{
		"pointer":           name((*plain).Put),
		"promoted":          name(outer.Put),
		"generic type":      name((*box[string]).Put),
		"interface":         name(intPutter.Put),
		"local interface":   name(local.Put),
		"unnamed interface": name(unnamed.Put),
		"generic interface": name(putter[[]int].Put),
		"generic code":      inGenericCode[*int](),
		"shared shape":      inGenericCode[*string](),
	} {
		if got != "Put" {
			t.Errorf("%s: got %s", what, got)
		}
	}
	for what, got := range map[string]string{
		"nil":        name[*plain, int](nil),
		"unexported": name((*plain).hidden),
		"closure":    name(func(p *plain, ctx context.Context, n int) error { return p.Put(ctx, n) }),
		"function":   name(Put),
	} {
		if got != "refused" {
			t.Errorf("%s: got %s", what, got)
		}
	}
	if m, err := OfAsk((*plain).Get); err != nil || m.Name != "Get" || m.LocalOnly != nil {
		t.Errorf("a value's method through a pointer: %v, %v", m, err)
	}
	if m, _ := OfDo((*plain).Pipe); m.LocalOnly == nil {
		t.Error("a channel may travel")
	}
}

func TestLookupFindsHandlersAlone(t *testing.T) {
	actor, ctx := &plain{7}, t.Context()
	m, err := Lookup(reflect.TypeOf(actor), "Get")
	if err != nil {
		t.Fatal(err)
	}
	if reply, err := m.Call(&ctx, actor, m.NewMessage()); err != nil || reply.Int() != 7 {
		t.Errorf("got %v, %v", reply, err)
	}
	for _, name := range []string{"Odd", "hidden", ""} {
		if _, err := Lookup(reflect.TypeOf(actor), name); !errors.Is(err, ErrNotMethod) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
