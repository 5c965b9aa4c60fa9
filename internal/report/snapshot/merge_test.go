package snapshot_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/testing/testkit"
)

// scramble fills a value with small numbers, so that they often refer to each other and often to nothing.
func scramble(v reflect.Value, rng *rand.Rand) {
	switch {
	case v.CanInt():
		v.SetInt(rng.Int64N(6) - 1)
	case v.CanUint():
		v.SetUint(rng.Uint64N(3))
	case v.Kind() == reflect.Bool:
		v.SetBool(rng.IntN(4) == 0)
	case v.Kind() == reflect.String:
		v.SetString([]string{"", "world", "recv from", "\x1b"}[rng.IntN(4)])
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			scramble(field, rng)
		}
	case v.Kind() == reflect.Slice:
		for range min(rng.IntN(6), 2) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			scramble(v.Index(v.Len()-1), rng)
		}
	case v.Kind() == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		scramble(key, rng)
		scramble(value, rng)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	}
}

func TestAnyReportsMakeAConsistentView(t *testing.T) {
	for seed := range uint64(testkit.Size(150, 1500)) {
		var input struct {
			A, B   snapshot.Report
			Silent []snapshot.NodeID
		}
		scramble(reflect.ValueOf(&input).Elem(), rand.New(rand.NewPCG(seed, 2)))
		view := snapshot.Merge([]*snapshot.Report{&input.A, &input.B}, input.Silent)
		if _, err := json.Marshal(view); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, j := range view.Jobs {
			for _, f := range j.Why {
				for _, rank := range append(f.Ranks, f.For...) {
					if rank < 0 || rank >= j.Size || j.Ranks[rank].Rank != rank {
						t.Fatalf("seed %d: a job of %d ranks has the finding %+v", seed, j.Size, f)
					}
				}
			}
		}
	}
}
