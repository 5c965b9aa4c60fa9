package codec_test

import (
	"math"
	"reflect"
	"testing"

	"github.com/troupe/troupe/internal/encoding/codec"
)

func storedBytes(t *testing.T, ptr any) []byte {
	t.Helper()
	data, err := codec.AppendStored(nil, reflect.ValueOf(ptr).Elem(), math.MaxInt64)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestOverlayFollowsPointers(t *testing.T) {
	type old struct{ N int }
	type settings struct {
		N, Limit int
		db       string `msgpack:"-"`
	}
	shared := &settings{1, 100, "open"}
	got := struct{ Kept, Gone *settings }{shared, shared}
	err := codec.OverlayStored(storedBytes(t, &struct{ Kept, Gone *old }{Kept: &old{2}}), reflect.ValueOf(&got))
	if err != nil || *got.Kept != (settings{2, 100, "open"}) || got.Gone != nil || shared.N != 1 {
		t.Errorf("got %+v and %+v, %v; the shared one is %+v", got.Kept, got.Gone, err, shared)
	}
}

func TestSparseBytesIgnoreOrderAndEmptyFields(t *testing.T) {
	a, _ := codec.AppendSparse(nil, reflect.ValueOf(struct{ X, Y int }{1, 2}))
	b, err := codec.AppendSparse(nil, reflect.ValueOf(struct {
		Y, Z, X int
		List    []int
	}{2, 0, 1, []int{}}))
	if want := "\x82\xa1X\x01\xa1Y\x02"; string(a) != want || string(b) != want {
		t.Errorf("got %q and %q, %v", a, b, err)
	}
}

func TestOverlayLeavesWhatIsNotStored(t *testing.T) {
	type inner struct {
		N     int
		Cache string `msgpack:"-"`
	}
	type old struct {
		Tags  map[string]int
		List  []int
		Inner inner
	}
	type current struct {
		Tags  map[string]int
		List  []int
		Inner inner
		Limit int
		db    string `msgpack:"-"`
	}
	got := current{map[string]int{"default": 1}, []int{1}, inner{1, "warm"}, 100, "open"}
	if err := codec.OverlayStored(storedBytes(t, &old{Tags: map[string]int{"a": 2}, Inner: inner{N: 2}}), reflect.ValueOf(&got)); err != nil {
		t.Fatal(err)
	}
	if want := (current{map[string]int{"a": 2}, nil, inner{2, "warm"}, 100, "open"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if err := codec.OverlayStored(storedBytes(t, &inner{}), reflect.ValueOf(&got)); err == nil {
		t.Error("a value that shares no field was taken")
	}
}

func TestKeepUnknown(t *testing.T) {
	type oldItem struct{ N int }
	type oldCart struct {
		Items  []oldItem
		ByName map[string]*oldItem
		Last   oldItem
	}
	type item struct {
		N    int
		Note string
	}
	type cart struct {
		Items  []item
		ByName map[string]*item
		Last   item
		Owner  string
	}
	start := func() cart {
		return cart{[]item{{1, "a"}, {2, "b"}, {2, "c"}}, map[string]*item{"x": {1, "x"}, "y": {2, "y"}}, item{3, "l"}, "ann"}
	}
	for name, c := range map[string]struct {
		change func(*oldCart)
		want   func(*cart)
	}{
		"nothing":   {func(*oldCart) {}, func(*cart) {}},
		"a field":   {func(c *oldCart) { c.Last.N++ }, func(c *cart) { c.Last.N++ }},
		"in place":  {func(c *oldCart) { c.Items[1].N = 9 }, func(c *cart) { c.Items[1].N = 9 }},
		"appended":  {func(c *oldCart) { c.Items = append(c.Items, oldItem{7}) }, func(c *cart) { c.Items = append(c.Items, item{N: 7}) }},
		"removed":   {func(c *oldCart) { c.Items = c.Items[1:] }, func(c *cart) { c.Items = c.Items[1:] }},
		"emptied":   {func(c *oldCart) { c.Items, c.ByName = nil, nil }, func(c *cart) { c.Items, c.ByName = nil, nil }},
		"an entry":  {func(c *oldCart) { c.ByName["x"].N = 5 }, func(c *cart) { c.ByName["x"].N = 5 }},
		"a deleted": {func(c *oldCart) { delete(c.ByName, "x") }, func(c *cart) { delete(c.ByName, "x") }},
	} {
		want := start()
		var old oldCart
		data := storedBytes(t, &want)
		if err := codec.OverlayStored(data, reflect.ValueOf(&old)); err != nil {
			t.Fatal(err)
		}
		base := storedBytes(t, &old)
		c.change(&old)
		c.want(&want)
		var got cart
		err := codec.UnmarshalStored(codec.KeepUnknown(reflect.TypeOf(old), data, base, storedBytes(t, &old)), reflect.ValueOf(&got))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}
