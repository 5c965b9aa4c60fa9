package codec

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"runtime"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

type chain struct {
	Load []byte
	Next *chain
}

func TestNestingIsLimited(t *testing.T) {
	var c *chain
	for range maxDepth {
		c = &chain{Next: c}
	}
	wantSame(t, c)
	_, err := Append(nil, chain{Next: c})
	if wantError(t, err, "nested more than 1000 deep"); len(err.Error()) > 200 {
		t.Errorf("the error is %d bytes long", len(err.Error()))
	}
	deep := append(bytes.Repeat([]byte{0x91}, 8<<20), 0)
	wantError(t, Unmarshal(deep, new(any)), "nested")
	wantError(t, Unmarshal(append([]byte{0x81, 0xa1, '?'}, deep...), new(point)), "nested")
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestCyclesAreRefusedEarly(t *testing.T) {
	ring := &chain{Load: make([]byte, 1<<20)}
	ring.Next = &chain{Next: &chain{Next: ring}}
	if n := allocated(func() { wantError(t, errorOf(Append(nil, ring)), "cycle") }); n > 16<<20 {
		t.Errorf("finding the cycle took %d bytes", n)
	}
	m, s := map[string]any{}, []any{nil}
	m["self"], s[0] = m, s
	wantError(t, errorOf(Append(nil, m)), "cycle")
	wantError(t, errorOf(Append(nil, s)), "holds itself")

	shared := &point{}
	wantSame(t, []*point{shared, shared, shared})
}

// readers decode into types that between them take every path.
var readers = []func([]byte) (any, error){
	readAs[any], readAs[everything], readAs[[]int64], readAs[[]byte], readAs[string], readAs[map[any]any],
	readAs[[][]string], readAs[[]error], readAs[[]pair], readAs[[]complex64], readAs[[]*[64]point],
}

func readAs[T any](data []byte) (any, error) {
	v := new(T)
	return v, Unmarshal(data, v)
}

func TestDeclaredLengthsAllocateNothing(t *testing.T) {
	for _, code := range []byte{0xc6, 0xc9, 0xdb, 0xdd, 0xdf} {
		for _, read := range readers {
			_, _ = read(nil) // makes the plan
			n := allocated(func() { wantError(t, errorOf(read([]byte{code, 0xff, 0xff, 0xff, 0xff, 0})), "cut short") })
			if n > 1<<16 {
				t.Errorf("code %#x took %d bytes", code, n)
			}
		}
	}
}

func TestTinyValuesCannotStandForHugeOnes(t *testing.T) {
	testkit.SkipUnderRace(t)
	type huge struct{ Block [1 << 16]byte }
	empties, _ := Append(nil, make([]struct{}, 1<<16))
	if n := allocated(func() {
		wantError(t, Unmarshal(empties, new([]huge)), "times the memory")
		wantError(t, Unmarshal(empties, new([]*huge)), "times the memory")
	}); n > 8<<20 {
		t.Errorf("took %d bytes", n)
	}
	// The budget must never stop what an encoder wrote for the same type.
	type sparse struct {
		Cache [256]byte `msgpack:"-"`
	}
	wantSame(t, make([][]string, 1<<17))
	wantSame(t, make([]sparse, 1<<14))
}

func TestMalformedInputIsRefused(t *testing.T) {
	wantError(t, Unmarshal([]byte{1, 2, 3}, new(int)), "followed by 2 bytes")
	wantError(t, Unmarshal(nil, new(int)), "cut short")
	wantError(t, Unmarshal([]byte{0xc1}, new(any)), "malformed")
	wantError(t, Unmarshal([]byte{0x81, 0x90, 1}, new(map[any]any)), "map key")
	wantError(t, Unmarshal([]byte{0xd5, extNumbers, byte(reflect.Int64), 0}, new([]int64)), "malformed")
}

func FuzzUnmarshal(f *testing.F) {
	for _, v := range []any{
		sample(), []int64{1}, map[string]any{"a": []any{int8(1), io.EOF}}, []pair{{"a", 1}}, []complex128{1},
		[]error{errors.Join(io.EOF)}, [][]string{{"a"}},
	} {
		for _, write := range writers {
			data, err := write(nil, reflect.ValueOf(v), NoLimit)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = UnmarshalPortable(data, reflect.ValueOf(new(everything))) // must not panic
		for _, read := range readers {
			v, err := read(data)
			if err != nil {
				if !reflect.ValueOf(v).Elem().IsZero() {
					t.Errorf("a failure left %v behind", v)
				}
				continue
			}
			if again, err := AppendValue(nil, reflect.ValueOf(v).Elem(), NoLimit); err == nil {
				if _, err := read(again); err != nil {
					t.Errorf("%T: cannot read what was written: %v", v, err)
				}
			}
		}
	})
}

func TestAStructThatSharesNoFieldIsRefused(t *testing.T) {
	type op struct {
		Who string
		N   int
	}
	other, _ := Append(nil, map[string]int{"Amount": 5})
	wantError(t, Unmarshal(other, new(op)), `found {"Amount"} in place of codec.op {"Who", "N"}`)
	overlapping, _ := Append(nil, map[string]int{"Amount": 5, "N": 1})
	empty, _ := Append(nil, struct{}{})
	if err := errors.Join(Unmarshal(overlapping, new(op)), Unmarshal(empty, new(op)), Unmarshal(other, new(struct{}))); err != nil {
		t.Error(err)
	}
}
