package rankctx

import (
	"context"
	"math/rand/v2"
	"reflect"
	"runtime/pprof"
	"slices"
	"testing"
	"unsafe"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestRuntimeCanary fails if a Go release changes what label.go assumes.
func TestRuntimeCanary(t *testing.T) {
	if goroutineLabels() != nil {
		t.Fatal("a goroutine without labels has a label pointer")
	}
	text := string([]byte("42"))
	pprof.Do(t.Context(), pprof.Labels(rankLabel, text), func(ctx context.Context) {
		labels := goroutineLabels()
		if labels != reflect.ValueOf(ctx.Value(labelKey)).UnsafePointer() {
			t.Fatal("the goroutine's labels are not the pointer that its context holds")
		}
		inherited := make(chan unsafe.Pointer)
		go func() { inherited <- goroutineLabels() }()
		if <-inherited != labels {
			t.Error("a new goroutine does not inherit the label pointer")
		}
		pprof.Do(ctx, pprof.Labels("other", "label"), func(context.Context) {
			if rankText(goroutineLabels()) != unsafe.StringData(text) {
				t.Error("derived labels hold a copy of a label's text")
			}
		})
	})
}

func TestRunRestoresLabelsAfterPanic(t *testing.T) {
	s := New("g", 3, 4)
	defer s.Close()
	pprof.Do(t.Context(), pprof.Labels("user", "label"), func(ctx context.Context) {
		before := goroutineLabels()
		defer func() {
			if recover() != s || goroutineLabels() != before {
				t.Error("f did not run in the seat, or the labels were not restored")
			}
		}()
		s.Run(s.Attach(ctx), func() { panic(Current()) })
	})
}

func TestClosedSeatIsForgotten(t *testing.T) {
	s := New("g", 3, 4)
	defer Leave()
	s.Take()
	s.Locals().Store("key", 7)
	if Current() != s {
		t.Fatal("Take did not seat the goroutine")
	}
	s.Close()
	if _, kept := s.Locals().Load("key"); kept || Current() != nil {
		t.Error("the seat or its value outlived Close")
	}
}

func TestManySeatsDoNotMix(t *testing.T) {
	defer Leave()
	seats := make([]*Seat, 2000)
	for i := range seats {
		seats[i] = New("g", i%3, 3)
		defer seats[i].Close()
	}
	for _, s := range slices.Concat(seats, seats) {
		if s.Take(); Current() != s {
			t.Fatal("a goroutine found another's seat")
		}
	}
}

func TestSwitchingSeatsDoesNotAllocate(t *testing.T) {
	s := New("g", 3, 4)
	defer s.Close()
	if n := testing.AllocsPerRun(100, func() { s.Take(); Current(); Leave() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestDenseGivesLowestFree(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var d Dense
	var taken []int
	for step := range 5000 {
		if draining := step/500%2 == 1; len(taken) > 0 && (rng.IntN(8) > 0) == draining {
			i := rng.IntN(len(taken))
			d.Free(taken[i])
			taken = slices.Delete(taken, i, i+1)
			continue
		}
		want := 0
		for want < len(taken) && taken[want] == want {
			want++
		}
		if got := d.Take(); got != want {
			t.Fatalf("step %d: took %d, want %d", step, got, want)
		}
		taken = slices.Insert(taken, want, want)
	}
}

func BenchmarkCurrent(b *testing.B) {
	s := New("g", 3, 4)
	defer s.Close()
	s.Take()
	for b.Loop() {
		Current()
	}
}
