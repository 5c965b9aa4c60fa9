package method

import (
	"context"
	"errors"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

type keeper[M any] struct {
	ctx context.Context
	got M
}

var errKept = errors.New("kept")

func (k *keeper[M]) Keep(ctx context.Context, msg M) error {
	runtime.GC() // with the message in registers or their spill slots
	k.ctx, k.got = ctx, msg
	return errKept
}

func passes[M any](t *testing.T, inRegisters bool, want M) {
	t.Helper()
	k, ctx := new(keeper[M]), t.Context()
	m, err := Lookup(reflect.TypeOf(k), "Keep")
	if err != nil {
		t.Fatal(err)
	}
	if got := m.direct != nil; got != (inRegisters && knownConvention) {
		t.Errorf("%T is passed in registers: %v", want, got)
	}
	msg := m.NewMessage()
	msg.Set(reflect.ValueOf(&want).Elem())
	if _, err := m.Call(&ctx, k, msg); !errors.Is(err, errKept) || k.ctx != ctx || !reflect.DeepEqual(k.got, want) {
		t.Errorf("%T: got %v and %v, want %v", want, k.got, err, want)
	}
}

func TestCallPassesEveryShapeOfMessage(t *testing.T) {
	type mixed struct {
		A int8
		B float32
		C struct{}
		D int16
		E struct {
			F float64
			G bool
		}
		H int32
		I string
	}
	m := mixed{A: -1, B: -2.5, D: -3, H: -4, I: strings.Repeat("i", 40)}
	m.E.F, m.E.G = math.Pi, true
	passes(t, true, m)
	passes(t, true, &m)
	passes(t, true, struct{}{})
	passes(t, true, int8(-128))
	passes(t, true, uint64(math.MaxUint64))
	passes(t, true, float32(math.SmallestNonzeroFloat32))
	passes(t, true, map[string]int{"a": 1})
	passes(t, true, any(m))
	passes(t, true, struct{ A, B []int }{[]int{1, 2}, make([]int, 1, 9)})
	passes(t, true, struct{ A, B, C, D, E, F float64 }{1, 2, 3, 4, 5, 6})

	passes(t, false, struct{ A, B, C, D, E, F, G float64 }{1, 2, 3, 4, 5, 6, 7})
	passes(t, false, struct{ A, B, C, D, E, F, G byte }{1, 2, 3, 4, 5, 6, 7})
	passes(t, false, struct{ A [2]int }{[2]int{1, 2}})
	passes(t, false, complex(1, 2))
}
