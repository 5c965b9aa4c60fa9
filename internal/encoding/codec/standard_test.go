package codec

import (
	"bytes"
	"container/list"
	"database/sql"
	"encoding/json"
	"fmt"
	"image"
	"io/fs"
	"log/slog"
	"math"
	"math/big"
	"math/rand"
	randv2 "math/rand/v2"
	"net"
	"net/mail"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/quick"
	"time"
	_ "time/tzdata"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var paris = must(time.LoadLocation("Europe/Paris"))

func longest(re *regexp.Regexp) *regexp.Regexp {
	re.Longest()
	return re
}

// standard has values of the standard library's types that must arrive.
var standard = []any{
	time.Time{}, time.Now(), time.Now().UTC(), time.Unix(1<<40, 1).UTC(), time.Unix(-1, 5).UTC(), time.Unix(7, 0).UTC(),
	time.Date(2025, 3, 29, 9, 0, 0, 0, paris), time.Date(1850, 1, 1, 0, 0, 0, 0, must(time.LoadLocation("America/New_York"))),
	time.Unix(0, 0).In(time.FixedZone("CET", 3600)), time.Unix(0, 0).In(time.FixedZone("", -60)),
	time.Unix(0, 0).In(must(time.LoadLocation("Etc/GMT+5"))), time.Time{}.In(paris),
	struct{ time.Time }{time.Unix(0, 0).In(paris)}, paris, time.UTC, time.Local, time.Hour, time.March, time.Friday,
	big.NewFloat(0.1), new(big.Float).SetPrec(200).SetMode(big.ToZero).SetRat(big.NewRat(-1, 3)), new(big.Float),
	new(big.Float).SetInf(true), big.NewFloat(math.Copysign(0, -1)), new(big.Float).SetMantExp(big.NewFloat(0.75), big.MinExp),
	new(big.Float).SetMantExp(big.NewFloat(0.75), big.MaxExp), struct{ big.Float }{*big.NewFloat(0.1)},
	new(big.Int), new(big.Int).Lsh(big.NewInt(-3), 200), big.NewRat(1, 3), new(big.Rat),
	net.IP{10, 0, 0, 1}, net.ParseIP("10.0.0.1"), net.IP{}, net.IPNet{IP: net.IP{10, 0, 0, 0}, Mask: net.CIDRMask(8, 32)},
	net.HardwareAddr{1, 2, 3, 4, 5, 6}, net.TCPAddr{IP: net.IPv6loopback, Port: 80, Zone: "lo"},
	netip.Addr{}, netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddr("::ffff:1.2.3.4"), netip.Prefix{},
	netip.MustParsePrefix("10.0.0.1/8"), netip.MustParseAddrPort("[::1]:80"),
	must(url.Parse("https://u:@h:1/a%2Fb?#f")), url.URL{Scheme: "file", Path: "relative"}, url.URL{Host: "a b"},
	url.User("u"), url.Values{"a": {"b"}}, mail.Address{Name: "A", Address: "a@example.com"},
	regexp.MustCompile("a|ab"), regexp.MustCompilePOSIX("^a|ab"), longest(regexp.MustCompile(`^\d|\d\d`)),
	sql.NullString{String: "s", Valid: true}, sql.NullTime{Time: time.Unix(0, 0).In(paris)}, sql.Null[int]{V: 1},
	json.RawMessage("{}"), json.Number("1e999"), slog.LevelWarn + 1, fs.ModeDir, randv2.NewPCG(1, 2),
	image.NewRGBA(image.Rect(0, 0, 1, 1)), "\xff", []byte("\xff"),
}

// same is reflect.DeepEqual but for times, big numbers and the keys of maps, which it compares by meaning.
func same(a, b reflect.Value) bool {
	if a.Type() != b.Type() || isNil(a) != isNil(b) {
		return false
	}
	if isNil(a) {
		return true
	}
	if text := meaning(a); text != "" {
		return text == meaning(b)
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return same(a.Elem(), b.Elem())
	case reflect.Array, reflect.Slice:
		ok := a.Len() == b.Len()
		for i := 0; ok && i < a.Len(); i++ {
			ok = same(a.Index(i), b.Index(i))
		}
		return ok
	case reflect.Map:
		for key, elem := range a.Seq2() {
			found := false
			for other, theirs := range b.Seq2() {
				found = found || same(key, other) && same(elem, theirs)
			}
			if !found {
				return false
			}
		}
		return a.Len() == b.Len()
	case reflect.Struct:
		for f := range a.Type().Fields() {
			if !f.IsExported() {
				return reflect.DeepEqual(a.Interface(), b.Interface())
			}
			if !same(a.FieldByIndex(f.Index), b.FieldByIndex(f.Index)) {
				return false
			}
		}
		return true
	default:
		return a.Equal(b)
	}
}

func meaning(v reflect.Value) string {
	switch v := addressable(v).Addr().Interface().(type) {
	case *time.Time:
		return fmt.Sprint(v.Round(0), v.Location(), v.AddDate(0, 0, 1), v.AddDate(0, 6, 0))
	case *time.Location:
		return fmt.Sprint(v, time.Unix(0, 0).In(v), time.Unix(1.75e9, 0).In(v))
	case *big.Float:
		return fmt.Sprint(v.Text('p', 0), v.Prec(), v.Mode())
	case *big.Int, *big.Rat:
		return fmt.Sprint(v)
	default:
		return ""
	}
}

// arrives reports whether v arrived, and was loaded after storing. It fails the test if v changed.
func arrives(t *testing.T, v reflect.Value) (err error) {
	t.Helper()
	for _, in := range []dialect{native, stored} {
		got := reflect.New(v.Type()).Elem()
		data, err := typeOf(v.Type()).pack(nil, v, in, NoLimit)
		if err != nil {
			return err
		}
		if err := unmarshal(data, got, in); err != nil {
			return err
		}
		if !same(v, got) {
			t.Fatalf("dialect %d: sent the %s %+v\n got %+v", in, v.Type(), v, got)
		}
		if again := must(AppendStored(nil, got, NoLimit)); in == stored && !bytes.Equal(again, data) {
			t.Fatalf("%+v was stored as %x, and then as %x", v, data, again)
		}
	}
	return nil
}

const wrappings = 7

// wrap puts v into another type, in one of several ways.
func wrap(v reflect.Value, way int) reflect.Value {
	var out reflect.Value
	switch typ := v.Type(); {
	case way == 0 && typ.Kind() != reflect.Pointer:
		return addressable(v).Addr()
	case way == 1:
		return reflect.Append(reflect.Zero(reflect.SliceOf(typ)), v, reflect.Zero(typ))
	case way == 2:
		out = reflect.New(reflect.ArrayOf(1, typ)).Elem()
		out.Index(0).Set(v)
	case way == 3 && typ.Comparable() && v.Comparable():
		out = reflect.MakeMap(reflect.MapOf(typ, leaves["int"]))
		out.SetMapIndex(v, reflect.ValueOf(1))
	case way == 4:
		out = reflect.MakeMap(reflect.MapOf(leaves["string"], typ))
		for _, key := range []string{"a", "b", "\xff"} {
			out.SetMapIndex(reflect.ValueOf(key), v)
		}
	case way < wrappings-1:
		out = reflect.New(reflect.StructOf([]reflect.StructField{{Name: "V", Type: typ}})).Elem()
		out.Field(0).Set(v)
	default:
		out = reflect.New(leaves["any"]).Elem()
		out.Set(v)
	}
	return out
}

func TestTheStandardLibrarysValuesArriveWhereverTheyLie(t *testing.T) {
	for _, v := range standard {
		for way := range wrappings - 1 {
			if err := arrives(t, wrap(reflect.ValueOf(v), way)); err != nil {
				t.Errorf("%T, way %d: %v", v, way, err)
			}
		}
	}
	type embedding struct {
		time.Time
		*big.Float
		netip.Addr
		url.URL
	}
	if err := arrives(t, reflect.ValueOf(embedding{time.Unix(0, 0).In(paris), big.NewFloat(0.1), netip.IPv6Loopback(), url.URL{Path: "//"}})); err != nil {
		t.Error(err)
	}
	for _, v := range []any{&bytes.Buffer{}, &strings.Builder{}, list.New(), &atomic.Value{}} {
		wantError(t, Check(reflect.TypeOf(v)), "natsbus.RegisterEncoding")
	}
}

func TestRandomValuesArriveEqualOrAreRefusedWithAdvice(t *testing.T) {
	rng := rand.New(rand.NewSource(1))
	arrived, refused := 0, 0
	for range testkit.Size(500, 5000) {
		v := reflect.ValueOf(standard[rng.Intn(len(standard))])
		if rng.Intn(2) == 0 {
			v, _ = quick.Value(randomType(rng, rng.Intn(2)), rng)
		}
		for range rng.Intn(5) {
			v = wrap(v, rng.Intn(wrappings))
		}
		if err := arrives(t, v); err == nil {
			arrived++
		} else if refused++; !strings.Contains(err.Error(), "; declare it as that type") {
			t.Errorf("%s: %v", v.Type(), err)
		}
	}
	if refused == 0 || arrived < 2*refused {
		t.Errorf("%d arrived, and %d were refused", arrived, refused)
	}
}

func TestInterfacesHoldSlicesAndMapsAtAnyDepth(t *testing.T) {
	for _, v := range []any{
		uintptr(1), [][]int{{1}, nil}, map[int64]string{1: "a"}, map[string][]string{"a": {"b"}}, []map[bool]float32{{true: 1}},
		map[any]any{int8(1): "\xff", "a": nil}, map[time.Time][]time.Duration{time.Unix(0, 0).In(paris): {1}},
	} {
		if err := arrives(t, reflect.ValueOf([]any{v})); err != nil {
			t.Error(err)
		}
	}
	for _, spelling := range []string{"", "[]", "map[[]int]int", "[3]int", strings.Repeat("[]", 100) + "int"} {
		wantError(t, errorOf(typeSpelled([]byte(spelling))), "unknown type")
	}
}

func TestKeysThatWouldMergeAreRefused(t *testing.T) {
	now := time.Now()
	keys := map[time.Time]int{now: 1, now.Round(0): 2}
	wantError(t, errorOf(convert[map[time.Time]int](keys)), "two keys")
	wantError(t, errorOf(AppendStored(nil, reflect.ValueOf(keys), NoLimit)), "two keys")
}

func TestAZoneThatIsNotKnownHereIsNamed(t *testing.T) {
	abroad := func(kind int) []any { return []any{rawTime, 3600, "Mars/Olympus", kind} }
	wantError(t, Unmarshal(must(AppendPortable(nil, reflect.ValueOf(abroad(1)), NoLimit)), new(time.Time)), "time/tzdata")
	var got time.Time
	err := Unmarshal(must(AppendPortable(nil, reflect.ValueOf(abroad(2)), NoLimit)), &got)
	if _, offset := got.Zone(); err != nil || offset != 3600 || !got.Equal(rawTime) {
		t.Errorf("another host's local time arrived as %v, %v", got, err)
	}
	err = Unmarshal(must(AppendPortable(nil, reflect.ValueOf([]any{rawTime, 3600, "Europe/Paris", 2}), NoLimit)), &got)
	if err != nil || got.AddDate(50, 6, 0).Format("MST") != "CEST" {
		t.Errorf("the local time of a host in Paris arrived as %v, %v", got, err)
	}
}

var rawTime = time.Unix(1, 2)
