package safejson

import (
	"encoding/json"
	"errors"
	"math/big"
	"math/rand"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/quick"

	"github.com/troupe/troupe/internal/encoding/fault"
)

type Huge struct {
	N     int
	Block [32 << 10]byte `json:"-"`
}

// A validated reads itself by encoding/json, as most types with the method do.
type validated struct{ Items []Huge }

func (v *validated) UnmarshalJSON(data []byte) error {
	type plain validated
	return json.Unmarshal(data, (*plain)(v))
}

type brittle struct{ A int }

func (*brittle) UnmarshalJSON([]byte) error  { panic("boom") }
func (brittle) MarshalJSON() ([]byte, error) { panic("boom") }

func read[T any](text string) error { return Unmarshal([]byte(text), reflect.ValueOf(new(T)).Elem()) }

func many(open, item, end string) string { return open + strings.Repeat(item+",", 10_000) + item + end }

func TestBadInputIsRefusedBeforeItIsBuilt(t *testing.T) {
	type tagged struct {
		Items []Huge `json:"the_items"`
	}
	empties := many("[", "{}", "]")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i, c := range []struct {
		err  error
		want string
	}{
		{read[[]Huge](empties), "times the memory"},
		{read[[]Huge](many("[", "null", "]")), "times the memory"},
		{read[[]Huge](many("[", "0", "]")), "times the memory"},
		{read[*[]*Huge](empties), "times the memory"},
		{read[map[string]Huge](many("{", `"":{}`, "}")), "times the memory"},
		{read[[]struct{ *Huge }](many("[", `{"n":1}`, "]")), "times the memory"},
		{read[tagged](`{"THE_\u0069tems":` + empties + "}"), "times the memory"},
		{read[validated](`{"Items":` + empties + "}"), "times the memory"},
		{read[any](strings.Repeat("[", 1001) + strings.Repeat("]", 1001)), "nested more than 1000"},
		{read[any](strings.Repeat("[", 1<<20)), "depth"},
		{read[[2]int]("[1,2,3]"), "found 3 elements in place of [2]int"},
		{read[[2]int]("[1]"), "found 1 element in"},
		{read[[]tagged](`[{"Items":[]}]`), `found {"Items"} in place of safejson.tagged {"the_items"}`},
		{read[string]("\"caf\xe9\""), "not UTF-8"},
		{read[brittle](`{"B":1}`), "panic: boom"},
		{read[int]("1 2"), "after top-level value"},
		{read[int8]("300"), "int8"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, c.err, c.want)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 16<<20 {
		t.Errorf("took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestSoundValuesPass(t *testing.T) {
	type Inner struct{ ID, Shadowed int }
	type sound struct {
		Inner
		Shadowed string
		Pair     [2]float64 `json:"a pair"`
		Rows     []map[string]*[]bool
		Bytes    []byte
	}
	rng := rand.New(rand.NewSource(1))
	for range 30 {
		v, _ := quick.Value(reflect.TypeFor[sound](), rng)
		want, _ := json.MarshalIndent(v.Interface(), "\r", "\t")
		var got sound
		err := Unmarshal(want, reflect.ValueOf(&got).Elem())
		if again, _ := json.MarshalIndent(got, "\r", "\t"); err != nil || string(again) != string(want) {
			t.Fatalf("read %s as %s, %v", want, again, err)
		}
		compact, _ := json.Marshal(got)
		if data, err := Append(nil, v, int64(len(compact))); err != nil || string(data) != string(compact) {
			t.Fatalf("wrote %s as %s, %v", compact, data, err)
		}
	}
	if err := errors.Join(read[sound](`{"x":["\\","\"]"],"id":1}`), read[[]*Huge](many("[", "null", "]")), read[sound]("{}")); err != nil {
		t.Error(err)
	}
}

func TestAppendGivesUpAtTheLimit(t *testing.T) {
	type node struct{ Left, Right *node }
	var doubled *node
	for range 60 {
		doubled = &node{doubled, doubled}
	}
	row := make([]byte, 1<<10)
	for _, v := range []any{[][]byte{row, row, row}, map[string]any{"a": row, "b": &row, "c": json.RawMessage(row)}, doubled} {
		if _, err := Append(nil, reflect.ValueOf(v), 3000); !errors.Is(err, fault.ErrTooLarge) {
			t.Errorf("%T: got %v", v, err)
		}
	}
	ring := &node{}
	ring.Left = ring
	if _, err := Append(nil, reflect.ValueOf(ring), 1<<30); !errors.Is(err, errDepth) {
		t.Errorf("a cycle: got %v", err)
	}
	if _, err := Append(nil, reflect.ValueOf(brittle{}), 100); err == nil || !strings.Contains(err.Error(), "boom") {
		t.Errorf("a panic: got %v", err)
	}
}

func TestValuesAreWrittenWholeOrRefused(t *testing.T) {
	type balance struct{ Cents big.Int }
	type hidden struct{ id int }
	type skipped struct {
		ID int `json:"-"`
	}
	seven := *big.NewInt(7)
	for i, c := range []struct {
		value       any
		want        string
		intactError string
	}{
		{seven, "7", ""},
		{balance{seven}, `{"Cents":7}`, ""},
		{[1]big.Rat{*big.NewRat(1, 3)}, `["1/3"]`, ""},
		{map[string]*big.Int{"a": &seven}, `{"a":7}`, ""},
		{map[string]big.Int{"a": seven}, "use a *big.Int", "use a *big.Int"},
		{[]any{balance{seven}}, "use a *big.Int", "use a *big.Int"},
		{[]any{struct{}{}, hidden{}, skipped{1}}, "[{},{},{}]", ""},
		{[]hidden{{1}}, "[{}]", "export its field id"},
		{struct{ Err error }{errors.New("x")}, `{"Err":{}}`, "errors.errorString as {}"},
		{map[string]int{"\xff": 1}, `{"\ufffd":1}`, "not UTF-8"},
	} {
		data, err := Append(nil, reflect.ValueOf(c.value), 100)
		if err == nil && string(data) != c.want || err != nil && !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("case %d: wrote %s, %v", i, data, err)
		}
		_, err = AppendIntact(nil, reflect.ValueOf(c.value), 100)
		if (err == nil) != (c.intactError == "") || err != nil && !strings.Contains(err.Error(), c.intactError) {
			t.Errorf("case %d, intact: got %v", i, err)
		}
	}
}
