package codec

import (
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

type point struct{ X, Y float64 }

type base struct{ ID int }

type everything struct {
	base
	B       bool
	I8      int8
	I       int
	U16     uint16
	U64     uint64
	F32     float32
	C64     complex64
	C128    complex128
	S       string
	Raw     []byte
	Floats  []float64
	Ints    []int
	Waves   []complex64
	Flags   []bool
	Fixed   [3]int16
	Digest  [4]byte
	Words   []string
	Points  []point
	ByName  map[string][]int32
	ByPoint map[point]string
	Ptr     *point
	PtrList *[]int
	Empty   struct{}
	Next    *everything
	Any     any
	When    time.Time
	Big     big.Int
	Addr    netip.Addr
}

func sample() everything {
	return everything{
		base: base{7}, B: true, I8: -128, I: -1 << 30, U16: 65535, U64: 1<<64 - 1, F32: 0.1, C64: 1 - 0.1i, C128: 0.1i,
		S: "\xff text", Raw: []byte{}, Floats: []float64{0.1, -2}, Ints: []int{}, Waves: []complex64{1i}, Flags: []bool{true},
		Fixed: [3]int16{1, -2, 3}, Digest: [4]byte{1, 2, 3, 4}, Words: []string{"", "a"}, Points: []point{{1, 2}},
		ByName: map[string][]int32{"nil": nil, "one": {1}}, ByPoint: map[point]string{{1, 2}: "p"},
		Ptr: &point{}, PtrList: new([]int), Next: &everything{S: "inner"},
		Any:  map[string]any{"n": 1, "list": []any{int8(2), 0.5}, "floats": []float32{1}},
		When: time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC), Big: *big.NewInt(-5), Addr: netip.MustParseAddr("::1"),
	}
}

// convert sends v and receives it as a To.
func convert[To, From any](v From) (got To, err error) {
	data, err := Append(nil, v)
	if err != nil {
		return got, err
	}
	err = Unmarshal(data, &got)
	return got, err
}

func wantSame[T any](t *testing.T, v T) {
	t.Helper()
	if got, err := convert[T](v); err != nil || !reflect.DeepEqual(got, v) {
		t.Errorf("sent %#v\n got %#v, %v", v, got, err)
	}
}

func TestEveryKindArrivesUnchanged(t *testing.T) {
	wantSame(t, sample())
	wantSame(t, new(sample()))
	wantSame(t, (*everything)(nil))
}
