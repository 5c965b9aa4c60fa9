package codec

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestOnePassReadsOnlyWhatTheDecoderWould(t *testing.T) {
	type inner struct {
		U uint8
		F float32
	}
	type message struct {
		I  int16
		In inner
		S  string
		B  bool
		D  float64
	}
	p, random := Of[message]().plan, rand.New(rand.NewPCG(1, 0))
	for i := range 20_000 {
		sent := message{int16(random.Uint32()), inner{uint8(i), random.Float32()}, "text"[:i%5], i%3 == 0, random.NormFloat64()}
		data, err := Append(nil, sent)
		if err != nil {
			t.Fatal(err)
		}
		damaged := i%4 > 0
		if at := random.IntN(len(data)); i%4 == 1 {
			data = data[:at]
		} else if damaged {
			data[at] = byte(random.Uint32())
		}
		var fast, slow message
		if rest, ok := readFlat(data, p, reflect.ValueOf(&fast).Elem()); !ok || len(rest) > 0 {
			if !damaged || !p.flat {
				t.Fatalf("%+v takes the slow way", sent)
			}
			continue
		}
		if err = scanOne(data, maxDepth); err == nil {
			err = (&decoder{rest: data}).value(p, reflect.ValueOf(&slow).Elem())
		}
		a, _ := Append(nil, fast) // which compares NaNs too
		b, _ := Append(nil, slow)
		if err != nil || string(a) != string(b) {
			t.Fatalf("%x is %+v in one pass, and otherwise %+v, %v", data, fast, slow, err)
		}
	}
}
