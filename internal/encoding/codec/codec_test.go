package codec

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"math/rand"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/quick"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/testing/testkit"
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

var writers = []func([]byte, reflect.Value, int64) ([]byte, error){AppendValue, AppendPortable, AppendStored}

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

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// randomType builds a type of at most the given depth.
func randomType(rng *rand.Rand, depth int) reflect.Type {
	leaves := []any{
		"", 0, int8(0), uint16(0), false, int16(0), int32(0), int64(0), uint(0), uint8(0), uint32(0), uint64(0),
		uintptr(0), float32(0), 0.0, complex64(0), 0i,
	}
	if depth == 0 {
		return reflect.TypeOf(leaves[rng.Intn(len(leaves))])
	}
	elem := randomType(rng, rng.Intn(depth))
	switch rng.Intn(5) {
	case 0:
		return reflect.SliceOf(elem)
	case 1:
		return reflect.ArrayOf(rng.Intn(4), elem)
	case 2:
		return reflect.MapOf(reflect.TypeOf(leaves[rng.Intn(4)]), elem)
	case 3:
		return reflect.StructOf([]reflect.StructField{{Name: "P", Type: reflect.PointerTo(elem)}})
	default:
		return reflect.StructOf([]reflect.StructField{{Name: "A", Type: elem}, {Name: "B", Type: randomType(rng, depth-1)}})
	}
}

func TestRandomValuesOfRandomTypesArriveUnchanged(t *testing.T) {
	rng := rand.New(rand.NewSource(1))
	for range testkit.Size(50, 500) {
		typ := randomType(rng, 4)
		v, _ := quick.Value(typ, rng)
		for _, write := range writers {
			got, _ := quick.Value(typ, rng) // nothing of it may remain
			data, err := write([]byte("head"), v, NoLimit)
			if err == nil {
				err = UnmarshalValue(data[4:], got)
			}
			if err != nil || !reflect.DeepEqual(got.Interface(), v.Interface()) {
				t.Fatalf("sent %#v\n got %#v, %v", v, got, err)
			}
			if cut := 4 + rng.Intn(len(data)-4); UnmarshalValue(data[4:cut], got) == nil {
				t.Fatalf("a %s was read from %d of its %d bytes", typ, cut-4, len(data)-4)
			}
		}
	}
}

func TestSpecialFloatsSurvive(t *testing.T) {
	for _, f := range []float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1), 5e-324} {
		if got, err := convert[float64](f); err != nil || math.Float64bits(got) != math.Float64bits(f) {
			t.Errorf("sent %v, got %v, %v", f, got, err)
		}
	}
}

func TestTimeKeepsItsOffset(t *testing.T) {
	sent := time.Date(2020, 1, 2, 3, 4, 5, 6, time.FixedZone("", 5*3600+1800))
	if got, err := convert[time.Time](sent); err != nil || got.Format(time.RFC3339Nano) != sent.Format(time.RFC3339Nano) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWhatCannotTravelIsNamed(t *testing.T) {
	type secretive struct {
		Name   string
		hidden int
	}
	type selfish *selfish
	for want, v := range map[string]any{
		"field hidden of codec.secretive: it is unexported": map[string][]*secretive{"": {{hidden: 1}}},
		"field secretive: field hidden":                     struct{ secretive }{},
		"field C: a chan":                                   struct{ C chan int }{},
		"field F: a func":                                   struct{ F []func() }{},
		"field R: the receiver cannot know":                 struct{ R io.Reader }{},
		"field Mu: field mu of sync.Mutex":                  &struct{ Mu sync.Mutex }{},
		"pointer to a pointer":                              selfish(nil),
		`two fields named "A"`: struct {
			A int
			B int `msgpack:"A"`
		}{},
	} {
		wantError(t, Check(reflect.TypeOf(v)), want)
		wantError(t, errorOf(AppendValue(nil, reflect.ValueOf(v), NoLimit)), want)
	}
	wantError(t, Of[secretive]().Err, "hidden")
}

func TestFieldsMayBeLeftOutOnPurpose(t *testing.T) {
	type partial struct {
		Kept   int
		Done   chan int `msgpack:"-"`
		hidden int      `msgpack:"-"`
	}
	if got, err := convert[partial](partial{1, make(chan int), 2}); err != nil || got != (partial{Kept: 1}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEmbeddingLosesNoField(t *testing.T) {
	type stamped struct {
		time.Time
		Note string
	}
	type shadowing struct {
		base
		ID string
	}
	type optional struct{ *big.Int }
	wantSame(t, stamped{time.Unix(5, 0).UTC(), "note"})
	wantSame(t, struct{ stamped }{stamped{Note: "note"}})
	wantSame(t, shadowing{base{1}, "outer"})
	wantSame(t, []optional{{}, {big.NewInt(3)}})
}

func TestVersionsOfAStructUnderstandEachOther(t *testing.T) {
	type older struct {
		Gone  map[string][]any
		Name  string
		Count int8
		Sizes []int16
		Gains []float32
		Waves []complex64
	}
	type newer struct {
		Count int64
		Title string `msgpack:"title,alias:Name"`
		Sizes []int
		Gains [1]float64
		Waves []complex128
		Added *point
	}
	got, err := convert[newer](older{map[string][]any{"a": {1, nil}}, "n", -3, []int16{-300}, []float32{0.5}, []complex64{2i}})
	if want := (newer{-3, "n", []int{-300}, [1]float64{0.5}, []complex128{2i}, nil}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestNumbersAreNeverTruncated(t *testing.T) {
	for want, err := range map[string]error{
		"300 does not fit in int8":                errorOf(convert[int8](300)),
		"-1 does not fit in uint64":               errorOf(convert[uint64](-1)),
		"9223372036854775808 does not fit":        errorOf(convert[int64](uint64(1 << 63))),
		"1.5 does not fit in int":                 errorOf(convert[int](1.5)),
		"+Inf does not fit":                       errorOf(convert[uint64](math.Inf(1))),
		"0.1 does not fit in float32":             errorOf(convert[float32](0.1)),
		"9007199254740993 does not fit":           errorOf(convert[float64](int64(1<<53 + 1))),
		"does not fit in complex64":               errorOf(convert[complex64](0.1i)),
		"256 does not fit in uint8":               errorOf(convert[[]byte]([]int{1, 256})),
		"found 3 elements in place of [2]int":     errorOf(convert[[2]int]([]int{1, 2, 3})),
		"field X of codec.point: found a string ": errorOf(convert[point](map[string]string{"X": "1"})),
	} {
		wantError(t, err, want)
	}
	if got, err := convert[int8](-128.0); got != -128 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestInterfacesKeepTheirTypeOrAreRefused(t *testing.T) {
	for _, v := range []any{nil, 1, -200, 70000, int8(1), uint64(1), float32(1), time.Second, time.Unix(1, 2).UTC(), map[int]int{1: 2}} {
		wantSame(t, v)
	}
	for _, typ := range leaves {
		for _, typ := range []reflect.Type{typ, reflect.SliceOf(typ), reflect.MapOf(typ, reflect.SliceOf(typ))} {
			wantSame(t, []any{reflect.Zero(typ).Interface(), 2})
		}
	}
	wantError(t, errorOf(Append(nil, struct{ V any }{point{}})), "field V: an interface holds codec.point")
}

func TestErrorsInValuesTravel(t *testing.T) {
	type result struct {
		Err, None error
		Any       any
	}
	sent := fmt.Errorf("reading: %w", &fault.RankError{Rank: 2, Err: io.EOF})
	got, err := convert[result](result{Err: sent, Any: sent})
	held, _ := got.Any.(error)
	if e, ok := errors.AsType[*fault.RankError](got.Err); err != nil || !ok || e.Rank != 2 || !errors.Is(held, io.EOF) || got.None != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A pair writes two values, as the msgpack library's own example does.
type pair struct {
	s string
	n int
}

func (p pair) EncodeMsgpack(enc *msgpack.Encoder) error  { return enc.EncodeMulti(p.s, p.n) }
func (p *pair) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.DecodeMulti(&p.s, &p.n) }

type brittle struct{ first byte }

func (b brittle) MarshalBinary() ([]byte, error)     { return []byte{b.first}, nil }
func (b *brittle) UnmarshalBinary(data []byte) error { b.first = data[0]; return nil }

func TestTypesTravelByTheirOwnMethods(t *testing.T) {
	wantSame(t, map[pair][]pair{{"k", 1}: {{"a", 2}, {"b", 3}}})
	wantSame(t, []msgpack.RawMessage{{0x92, 1, 2}, nil})
	wantSame(t, brittle{7})
	wantError(t, errorOf(convert[brittle]([]byte{})), "panic: runtime error")
	wantError(t, errorOf(Append(nil, msgpack.RawMessage{0x92})), "its own method")
}

func TestOtherMsgpackReadersAndWritersAreUnderstood(t *testing.T) {
	type shared struct {
		base
		N      []int `msgpack:"n"`
		Floats []float64
		Any    any
		Err    error
		When   time.Time
	}
	sent := shared{base{-70000}, []int{-100, 200}, []float64{0.5}, "text", io.EOF, time.Unix(1, 2)}
	var theirs, ours shared
	data, err := AppendPortable(nil, reflect.ValueOf(sent), NoLimit)
	if err := errors.Join(err, msgpack.Unmarshal(data, &theirs)); err != nil {
		t.Fatal(err)
	}
	data, err = msgpack.Marshal(theirs)
	if err := errors.Join(err, UnmarshalPortable(data, reflect.ValueOf(&ours))); err != nil || fmt.Sprint(ours) != fmt.Sprint(sent) || !errors.Is(ours.Err, io.EOF) {
		t.Errorf("got %v, %v", ours, err)
	}
}
