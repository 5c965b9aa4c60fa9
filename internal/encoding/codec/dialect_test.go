package codec

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/testing/testkit"
)

// These bytes are in users' stores. They may never change.
func TestTheStoredFormat(t *testing.T) {
	for _, c := range []struct {
		v    any
		want string
	}{
		{map[string]int{"b": -200, "a": 1, "aa": 300}, "83a16101a162d1ff38a26161cd012c"},
		{[]float32{0.5}, "91ca3f000000"},
		{[]byte{1}, "c40101"},
		{"\xff", "c401ff"},
		{1i, "92cb0000000000000000cb3ff0000000000000"},
		{struct{ P *[]int }{new([]int)}, "81a150c70073"},
		{[]any{1, []int8{2}}, "920192c70672" + hex.EncodeToString([]byte("[]int8")) + "9102"},
		{time.Unix(1, 0).UTC(), "d6ff00000001"},
		{time.Unix(1, 0).In(paris), "94d6ff00000001cd0e10ac" + hex.EncodeToString([]byte("Europe/Paris")) + "01"},
		{time.Unix(1, 0).In(time.FixedZone("X", -1)), "94d6ff00000001ffa15800"},
		{big.NewInt(-5), "a22d35"},
		{big.NewFloat(1.5), hex.EncodeToString([]byte("\x83\xa5Value\xa70x.cp+1\xa9Precision\x35\xa4Mode\x00"))},
		{regexp.MustCompile("a"), hex.EncodeToString([]byte("\x83\xa7Pattern\xa1a\xa7Longest\xc2\xa5POSIX\xc2"))},
		{url.User("u"), hex.EncodeToString([]byte("\x82\xa4Name\xa1u\xa8Password\xc0"))},
		{net.IP{10, 0, 0, 1}, "c4040a000001"},
	} {
		v, got := reflect.ValueOf(c.v), reflect.New(reflect.TypeOf(c.v)).Elem()
		if data, err := AppendStored(nil, v, NoLimit); err != nil || hex.EncodeToString(data) != c.want {
			t.Errorf("%v is stored as %x, %v; want %s", c.v, data, err, c.want)
		}
		if err := UnmarshalStored(must(hex.DecodeString(c.want)), got); err != nil || !same(v, got) {
			t.Errorf("%v is loaded as %v, %v", c.v, got, err)
		}
	}
}

func TestAStoredTypeMayGainAndLoseFields(t *testing.T) {
	type older struct {
		ID, Gone int
		Err      error
	}
	type newer struct {
		ID    int
		Err   error
		Added [4 << 10]byte
	}
	list := make([]older, 1000)
	list[999] = older{1, 2, io.EOF}
	var got []newer
	err := UnmarshalStored(must(AppendStored(nil, reflect.ValueOf(list), NoLimit)), reflect.ValueOf(&got))
	if err != nil || got[999].ID != 1 || !errors.Is(got[999].Err, io.EOF) {
		t.Error(err)
	}
}

// fromOutside reads v as if a program that is not troupe had written it.
func fromOutside[T any](v any) (got T, err error) {
	err = UnmarshalPortable(must(AppendPortable(nil, reflect.ValueOf(v), NoLimit)), reflect.ValueOf(&got))
	return got, err
}

type Audit struct{ By string }

func TestOutsidersMayWriteWhatJSONTakes(t *testing.T) {
	type request struct {
		*Audit
		base   `json:"base"`
		UserID int `json:"user_id"`
		Secret int `json:"secret" msgpack:"-"`
		Gain   float32
		Wave   complex64
		Addr   netip.Addr
		Net    *netip.Prefix
		Amount big.Int
		Link   url.URL
		Unset  big.Float
		Day    struct{ time.Time }
	}
	got, err := fromOutside[request](map[string]any{
		"by": "ann", "base": map[string]int{"id": 2}, "user_id": 7, "secret": 1, "gain": 0.3, "Wave": []float64{0.3, 1},
		"Addr": "2001:db8::1234:5678", "Net": "::1/8", "Amount": -5, "Link": "a://b", "Unset": nil, "Day": "1970-01-01T00:00:01Z",
	})
	want := request{
		&Audit{"ann"}, base{2}, 7, 0, 0.3, 0.3 + 1i, netip.MustParseAddr("2001:db8::1234:5678"), new(netip.MustParsePrefix("::1/8")),
		*big.NewInt(-5), url.URL{Scheme: "a", Host: "b"}, big.Float{}, struct{ time.Time }{time.Unix(1, 0).UTC()},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	wantError(t, errorOf(fromOutside[float32](1e300)), "does not fit in float32")
	wantError(t, errorOf(fromOutside[netip.Addr]("four")), "ParseAddr")
	wantError(t, errorOf(fromOutside[request](map[string]any{"user_id": "7"})), "field user_id of codec.request: found a string")
	type cached struct {
		Cache [32 << 10]byte `msgpack:"-"`
	}
	wantError(t, errorOf(fromOutside[[]cached](make([]struct{}, 10_000))), "times the memory")
}

func TestEncodingStopsAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	type node struct{ Left, Right *node }
	var doubled *node
	rows, words := make([][]byte, 500), map[int]string{}
	row, word := make([]byte, limit/16), string(make([]byte, limit/16))
	for i := range rows {
		doubled, rows[i], words[i] = &node{doubled, doubled}, row, word
	}
	for _, write := range writers {
		for _, v := range []any{rows, words, doubled, make([]struct{}, 1<<30)} {
			if _, err := write(nil, reflect.ValueOf(v), limit); !errors.Is(err, fault.ErrTooLarge) {
				t.Errorf("%T: got %v", v, err)
			}
		}
		exact := int64(len(must(write(nil, reflect.ValueOf(point{}), NoLimit))))
		if _, err := write(row, reflect.ValueOf(point{}), exact); err != nil {
			t.Error(err)
		}
		wantError(t, errorOf(write(nil, reflect.ValueOf(point{}), exact-1)), "raise Config.MaxMessage")
	}
	testkit.SkipUnderRace(t)
	if n := allocated(func() { _, _ = AppendWithin(nil, rows, limit) }); n > 4*limit {
		t.Errorf("refusing took %d bytes", n)
	}
}

// A sealed is a type of another module, and a generated one of a family.
type (
	sealed    struct{ n int }
	generated struct{ body []byte }
	message   interface{ Body() *[]byte }
)

func (g *generated) Body() *[]byte { return &g.body }

func init() {
	Register(
		func(s *sealed) (point, error) { return point{X: float64(s.n), Y: float64(1 / s.n)}, nil },
		func(p point, s *sealed) error { s.n = int(p.X); return nil })
	Register(
		func(m message) ([]byte, error) { return *m.Body(), nil },
		func(b []byte, m message) error { *m.Body() = b; return nil })
}

func TestRegisteredTypesTravel(t *testing.T) {
	type extended struct {
		*generated `msgpack:"-"`
		Note       string
	}
	wantSame(t, map[sealed][]*generated{{1}: {nil, {}, {[]byte("a")}}})
	wantSame(t, extended{Note: "not taken for a message"})
	if Of[sealed]().Form != Packed {
		t.Error("a registered type travels as its memory")
	}
	wantError(t, errorOf(Append(nil, sealed{})), "divide by zero")
	for want, register := range map[string]func(){
		"has one already": func() {
			Register(func(*sealed) (int, error) { return 0, nil }, func(int, *sealed) error { return nil })
		},
		"in an init function": func() { Register(func(*point) (int, error) { return 0, nil }, func(int, *point) error { return nil }) },
		"must take a pointer": func() { Register(func(base) (int, error) { return 0, nil }, func(int, base) error { return nil }) },
	} {
		func() {
			defer func() { wantError(t, fmt.Errorf("%v", recover()), want) }()
			register()
		}()
	}
}

func TestAPlainFieldIsLeftOutWhateverTheTagsOptions(t *testing.T) {
	type partial struct {
		A int
		B int `msgpack:"-,omitempty"`
	}
	if got := *through(t, &partial{1, 2}, nil); got != (partial{A: 1}) {
		t.Errorf("got %v", got)
	}
}
