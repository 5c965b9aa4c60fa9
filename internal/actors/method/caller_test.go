package method

import (
	"context"
	"errors"
	"io"
	"reflect"
	"testing"
)

type keeper[M any] struct {
	ctx context.Context
	got M
}

var errKept = errors.New("kept")

func (k *keeper[M]) Keep(ctx context.Context, msg M) error {
	k.ctx, k.got = ctx, msg
	return errKept
}

func (k *keeper[M]) Echo(ctx context.Context, msg M) (M, error) { return msg, k.Keep(ctx, msg) }

// callByName checks one call, and whether it had a typed caller.
func callByName[M any](t *testing.T, name string, want M, typed bool) {
	t.Helper()
	k, ctx := new(keeper[M]), t.Context()
	m, err := Lookup(reflect.TypeOf(k), name)
	if err != nil {
		t.Fatal(err)
	}
	if got := m.caller.Load() != nil; got != typed {
		t.Errorf("%s of %v has a typed caller: %v", name, m.Message, got)
	}
	msg := m.NewMessage()
	msg.Set(reflect.ValueOf(&want).Elem())
	reply, err := m.Call(&ctx, k, msg)
	if !errors.Is(err, errKept) || k.ctx != ctx || !reflect.DeepEqual(k.got, want) {
		t.Errorf("%s of %v: got %v and %v, want %v", name, m.Message, k.got, err, want)
	}
	if reply.IsValid() != (m.Reply != nil) || reply.IsValid() && (reply.Type() != m.Reply || !reflect.DeepEqual(reply.Interface(), any(want))) {
		t.Errorf("%s of %v: the reply is %v, want %v", name, m.Message, reply, want)
	}
}

func prepared[M any](t *testing.T, msg M, typed bool) {
	t.Helper()
	tables.Delete(reflect.TypeFor[*keeper[M]]())
	callByName(t, "Keep", msg, false)
	Prepare[*keeper[M]]()
	callByName(t, "Keep", msg, typed)
	callByName(t, "Echo", msg, false)
}

func TestPredeclaredTypesNeedNoReflection(t *testing.T) {
	type celsius float64
	prepared(t, true, true)
	prepared(t, -1, true)
	prepared(t, int32(-2), true)
	prepared(t, int64(-3), true)
	prepared(t, uint(4), true)
	prepared(t, uint32(5), true)
	prepared(t, uint64(6), true)
	prepared(t, float32(0.5), true)
	prepared(t, 0.1, true)
	prepared(t, "text", true)
	prepared(t, []byte{7}, true)
	prepared(t, struct{}{}, true)
	prepared(t, celsius(8), false)
	prepared(t, [2]int{9, 10}, false)
	Prepare[intPutter]() // an interface's methods have no code
}

func sent[M any](t *testing.T, keep func(*keeper[M], context.Context, M) error, echo func(*keeper[M], context.Context, M) (M, error), msgs ...M) {
	t.Helper()
	tables.Delete(reflect.TypeFor[*keeper[M]]())
	known.Clear()
	for i := range recent {
		recent[i].Store(nil)
	}
	for _, typed := range []bool{false, true} {
		for _, msg := range msgs {
			callByName(t, "Keep", msg, typed)
			callByName(t, "Echo", msg, typed)
		}
		_, doErr := OfDo(keep)
		if _, err := OfAsk(echo); err != nil || doErr != nil {
			t.Fatal(err, doErr)
		}
	}
}

func TestSentTypesNeedNoReflection(t *testing.T) {
	type order struct {
		Item  string
		Count [2]int
	}
	sent(t, (*keeper[order]).Keep, (*keeper[order]).Echo, order{"tea", [2]int{1, 2}})
	sent(t, (*keeper[*order]).Keep, (*keeper[*order]).Echo, nil, &order{Item: "tea"})
	sent(t, (*keeper[any]).Keep, (*keeper[any]).Echo, nil, 1, any(order{}))
	sent(t, (*keeper[error]).Keep, (*keeper[error]).Echo, nil, io.EOF)
}

func BenchmarkCall(b *testing.B) {
	ctx, k := b.Context(), new(keeper[int])
	tables.Delete(reflect.TypeOf(k))
	m, _ := Lookup(reflect.TypeOf(k), "Keep")
	msg := m.NewMessage()
	call := func(b *testing.B) {
		for b.Loop() {
			_, _ = m.Call(&ctx, k, msg)
		}
	}
	b.Run("reflection", call)
	Prepare[*keeper[int]]()
	b.Run("typed", call)
}
