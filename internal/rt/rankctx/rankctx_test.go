package rankctx

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHomeIsTheInnermostSeats(t *testing.T) {
	outer, inner := New("g", 0, 2), New("g", 1, 2)
	defer outer.Close()
	defer inner.Close()
	outer.Run(t.Context(), func(ctx context.Context) {
		inner.Run(ctx, func(ctx context.Context) {
			if Home() != ctx || Of(ctx) != inner {
				t.Error("the goroutine is not in the inner seat")
			}
		})
		if Home() != ctx {
			t.Error("the goroutine is not back in the outer seat")
		}
	})
	if Of(Home()) != nil {
		t.Error("the goroutine has kept a seat")
	}
}

func TestClosedSeatIsForgotten(t *testing.T) {
	s := New("g", 3, 4)
	defer Leave()
	s.Take()
	s.Locals().Store("key", 7)
	if Taken() != s {
		t.Fatal("Take did not seat the goroutine")
	}
	s.Close()
	if _, kept := s.Locals().Load("key"); kept || Taken() != nil {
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
		if s.Take(); Taken() != s {
			t.Fatal("a goroutine found another's seat")
		}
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
