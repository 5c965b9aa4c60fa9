package codec

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

func TestForms(t *testing.T) {
	type private struct{ a, b int32 }
	type partial struct {
		A int
		B int `msgpack:"-"`
	}
	for form, types := range map[Form][]*Type{
		Plain:      {Of[bool](), Of[complex128](), Of[[2]point](), Of[private](), Of[time.Duration]()},
		PlainSlice: {Of[[]byte](), Of[[]point](), Of[[][2]bool]()},
		Packed:     {Of[string](), Of[struct{}](), Of[[]struct{}](), Of[[][]int](), Of[*int](), Of[any](), Of[partial](), Of[brittle]()},
	} {
		for _, typ := range types {
			if typ.Form != form || typ.Err != nil {
				t.Errorf("%s has form %d and error %v, want form %d", typ.Name, typ.Form, typ.Err, form)
			}
		}
	}
	if private := (private{1, 2}); *through(t, &private, nil) != private {
		t.Error("unexported fields of plain data were lost")
	}
}

func TestIDsFollowStructureNotNames(t *testing.T) {
	type metres float64
	type place struct{ X, Y metres }
	type link struct {
		Load []byte
		Next *link
	}
	groups := [][]*Type{
		{Of[point](), Of[place]()},
		{Of[[]point](), Of[[]place]()},
		{Of[map[string]point](), Of[map[string]place]()},
		{Of[chain](), Of[link](), Of[struct {
			Load []byte
			Next *chain
		}]()},
		{Of[struct{ Y, X float64 }]()}, {Of[[2]float64]()}, {Of[[]float64]()}, {Of[float64]()}, {Of[int64]()}, {Of[uint64]()},
		{Of[string]()}, {Of[[]byte]()}, {Of[[]string]()}, {Of[[1]string]()}, {Of[[2]string]()}, {Of[any]()}, {Of[error]()},
		{Of[map[int]string]()}, {Of[map[string]int]()}, {Of[time.Time]()}, {Of[brittle]()}, {Of[pair]()},
	}
	for i, group := range groups {
		for j, other := range groups {
			for _, typ := range group {
				if (typ.ID == other[0].ID) != (i == j) {
					t.Errorf("%s and %s: equal IDs is %v", typ.Name, other[0].Name, i != j)
				}
			}
		}
	}
}

// through encodes *v and decodes it into dst, or into a new value.
func through[T any](t *testing.T, v, dst *T) *T {
	t.Helper()
	if dst == nil {
		dst = new(T)
	}
	data, err := Encode(Of[T](), v)
	if err == nil {
		err = Decode(Of[T](), data, dst)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dst
}

func TestDecodeReplacesAndReuses(t *testing.T) {
	for _, sent := range [][]point{nil, {}, {{1, 2}}, {{1, 2}, {3, 4}, {5, 6}}} {
		for _, room := range [][]point{nil, {}, make([]point, 1, 2)} {
			dst := room
			if through(t, &sent, &dst); !reflect.DeepEqual(dst, sent) {
				t.Errorf("sent %#v, got %#v", sent, dst)
			}
			if len(sent) > 0 && (&dst[0] == &sent[0] || len(sent) <= cap(room) && &dst[0] != &room[0]) {
				t.Errorf("%v went to the wrong memory", sent)
			}
		}
	}
	if got := *through(t, &map[int]int{1: 1}, &map[int]int{2: 2}); len(got) != 1 {
		t.Errorf("merged into %v", got)
	}
	wantError(t, Decode(Of[point](), make([]byte, 17), new(point)), "17 bytes")
	wantError(t, Adopt(Of[[]point](), make([]byte, 24), new([]point)), "24 bytes")
}

func TestOnlyAlignedMemoryIsShared(t *testing.T) {
	want := []int64{1, 2, 3}
	for offset := range 4 {
		data := Bytes(make([]int64, 4))[offset:][:24]
		copy(data, Bytes(want))
		var adopted []int64
		if err := Adopt(Of[[]int64](), data, &adopted); err != nil {
			t.Fatal(err)
		}
		for _, got := range [][]int64{adopted, View[int64](data)} {
			if shared := &Bytes(got)[0] == &data[0]; !slices.Equal(got, want) || shared != (offset == 0) {
				t.Errorf("offset %d: got %v, shared %v", offset, got, shared)
			}
		}
	}
	if View[int](Bytes([]int(nil))) != nil || View[int](Bytes([]int{})) == nil {
		t.Error("nil and empty were confused")
	}
}

func TestRawFormsDoNotAllocate(t *testing.T) {
	list, room, mailbox := make([]point, 10), make([]point, 10), make([]byte, 16)
	if n := testing.AllocsPerRun(100, func() {
		sent, got := point{1, 2}, point{}
		data, _ := Encode(Of[point](), &sent)
		_ = Decode(Of[point](), append(mailbox[:0], data...), &got)
		view, _ := Encode(Of[[]point](), &list)
		_ = Decode(Of[[]point](), view, &room)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

type order struct {
	ID     int
	Item   string
	Prices []float64
}

func TestAppendDoesNotAllocate(t *testing.T) {
	buf, v := make([]byte, 0, 256), order{1, "item", []float64{1, 2}}
	// The race detector empties pools now and then, which the average, rounded down, hides.
	if n := testing.AllocsPerRun(100, func() { _, _ = Append(buf, v) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkOf(b *testing.B) {
	for b.Loop() {
		Of[point]()
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, v := range map[string]order{"small": {1, "item", nil}, "1MiB": {Prices: make([]float64, 1<<17)}} {
		var got order
		b.Run(name+"/codec", func(b *testing.B) {
			var buf []byte
			for b.Loop() {
				buf, _ = Append(buf[:0], v)
				_ = Unmarshal(buf, &got)
			}
		})
		b.Run(name+"/library", func(b *testing.B) {
			for b.Loop() {
				buf, _ := msgpack.Marshal(v)
				_ = msgpack.Unmarshal(buf, &got)
			}
		})
	}
}
