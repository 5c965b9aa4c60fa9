package schema

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func of[T any]() *Type { return Of(reflect.TypeFor[T](), true) }

func TestCompare(t *testing.T) {
	type (
		list  []list
		inner struct{ A, B int8 }
		outer struct {
			inner
			In    *inner
			Again map[string]inner
			Skip  func() `msgpack:"-"`
		}
	)
	for _, test := range []struct {
		stored, wanted *Type
		want           string
	}{
		{of[list](), of[list](), "{[] []} <nil>"},
		{of[outer](), of[inner](), "{[] [In Again]} <nil>"},
		{of[struct{ In *struct{ A int8 } }](), of[outer](), "{[A B In.B Again] []} <nil>"},
		{of[struct{ In *struct{ A uint8 } }](), of[outer](), "its field In.A was saved as uint8, and this program has int8"},
		{of[[2]int](), of[[3]int](), "saved as [2]int, and this program has [3]int"},
		{of[map[int]int](), of[map[string]int](), "saved as int, and this program has string"},
		{of[net.IP](), of[netip.Addr](), "{[] []} <nil>"},
		{of[inner](), of[big.Int](), "has a type with an encoding of its own"},
		{&Type{Kind: "slice"}, of[[]int](), "malformed"},
	} {
		if got := fmt.Sprintln(Compare(test.stored, test.wanted)); !strings.Contains(got, test.want) {
			t.Errorf("%v to %v: got %s, want %s", test.stored, test.wanted, got, test.want)
		}
	}
}

func TestIntegersChangeTheirSizeUnlessThatLosesSome(t *testing.T) {
	for _, test := range []struct {
		kind string
		n    int64
		fits bool
	}{{"int", -1 << 31, true}, {"int", 1 << 31, false}, {"int", -1<<31 - 1, false}, {"uint", 1<<32 - 1, true}, {"uint", 1 << 32, false}} {
		wide, narrow, short, long := &Type{Kind: test.kind, Size: 8}, &Type{Kind: test.kind, Size: 4}, make([]byte, 4), make([]byte, 8)
		down, _ := NewConverter(wide, true, narrow)
		up, _ := NewConverter(narrow, BigEndian, wide)
		if err := down.Convert(short, binary.BigEndian.AppendUint64(nil, uint64(test.n)), 1); (err == nil) != test.fits {
			t.Errorf("%s %d: got %v", test.kind, test.n, err)
		}
		if err := up.Convert(long, short, 1); test.fits && (err != nil || !bytes.Equal(long, binary.NativeEndian.AppendUint64(nil, uint64(test.n)))) {
			t.Errorf("%s %d came back as %x: %v", test.kind, test.n, long, err)
		}
	}
}

func TestALayoutThatReachesOutsideItselfIsRefused(t *testing.T) {
	type value struct {
		A int
		B [2][2]complex64
	}
	for i, edit := range []func(*Type){
		func(t *Type) { t.Size-- },
		func(t *Type) { t.Fields[0].Offset = -1 },
		func(t *Type) { t.Fields[1].Offset = t.Size },
		func(t *Type) { t.Fields[0].Type.Size = 2 },
		func(t *Type) { t.Fields[0].Type.Kind = repeated },
		func(t *Type) { t.Fields[1].Type.Size-- },
		func(t *Type) { t.Fields[1].Type.Elem.Elem.Size = 16 },
	} {
		stored := of[value]()
		edit(stored)
		if _, err := NewConverter(stored, false, of[value]()); err == nil {
			t.Errorf("edit %d is accepted", i)
		}
	}
}
