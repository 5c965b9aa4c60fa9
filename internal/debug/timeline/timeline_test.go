package timeline

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/report/tap"
)

func TestSpansOfALaneAreNestedOrApart(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 1))
		spans, placed := make([]span, rng.IntN(40)), 0
		for i := range spans {
			spans[i].start = time.Duration(rng.IntN(100))
			spans[i].end = spans[i].start + time.Duration(rng.IntN(30))
		}
		for _, lane := range lanes(spans) {
			placed += len(lane)
			for _, a := range lane {
				for _, b := range lane {
					if a.start < b.start && b.start < a.end && a.end < b.end {
						t.Fatalf("seed %d: %v and %v share a lane", seed, a, b)
					}
				}
			}
		}
		if placed != len(spans) {
			t.Fatalf("seed %d: %d of %d spans are in a lane", seed, placed, len(spans))
		}
	}
}

func TestAFullRecorderStopsAndSaysSo(t *testing.T) {
	var (
		source tap.Tap
		trace  Trace
	)
	r := Record(&source, 10)
	var batch Batch
	for range 4 {
		for range 4 {
			source.Emit(tap.Event{Kind: tap.Method, Name: "Add", Start: tap.Now()})
		}
		batch = r.Take()
		if err := trace.Add("a", batch.Began, batch); err != nil {
			t.Fatal(err)
		}
	}
	if events, _ := trace.Size(); events != 10 || batch.FullAt == 0 || source.On(tap.Method) {
		t.Errorf("it kept %d events, was full at %v, and listens: %t", events, batch.FullAt, source.On(tap.Method))
	}
	if trace.Add("a", 0, Batch{Events: []byte{0, 7, 7}}) == nil {
		t.Error("a malformed batch was taken")
	}
}
