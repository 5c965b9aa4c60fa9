package ranks_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/ranks"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// asRankOne runs f under a rank that cannot be mistaken for none.
func asRankOne(t *testing.T, f func(context.Context)) {
	t.Helper()
	r := ranks.NewRegistry("g", 2)
	err := r.Do(t.Context(), func(ctx context.Context) error {
		return r.Do(ctx, func(ctx context.Context) error { f(ctx); return nil })
	})
	if err != nil {
		t.Fatal(err)
	}
	if seat, ok := ranks.Here(); ok || ranks.Current() != 0 {
		t.Errorf("the caller kept %+v", seat)
	}
}

func TestContextIsExactInTimers(t *testing.T) {
	var local ranks.Local[int]
	asRankOne(t, func(ctx context.Context) {
		mine, done := local.Of(ctx), make(chan struct{})
		if rankctx.Inherited && local.Get() != mine {
			t.Error("the goroutine's value is not the context's")
		}
		time.AfterFunc(0, func() {
			defer close(done)
			seat, ok := ranks.Of(ctx)
			if want := (ranks.Seat{Group: "g", Rank: 1, Size: 2}); !ok || seat != want || local.Of(ctx) != mine {
				t.Errorf("got %+v, want %+v and its value", seat, want)
			}
		})
		<-done
	})
}

func TestRegistryLendsEachRankToOneAtATime(t *testing.T) {
	const capacity, goroutines, rounds = 3, 16, 200
	r := ranks.NewRegistry("g", capacity)
	var made atomic.Int32
	count := ranks.NewLocal(func() int { made.Add(1); return 0 })
	var uses [capacity]int
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range rounds {
				err := r.Do(t.Context(), func(ctx context.Context) error {
					seat, _ := ranks.Of(ctx)
					uses[seat.Rank]++
					runtime.Gosched()
					if *count.Of(ctx)++; *count.Of(ctx) != uses[seat.Rank] {
						return errors.New("a rank's value is not its own")
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if total := uses[0] + uses[1] + uses[2]; total != goroutines*rounds || made.Load() > capacity {
		t.Errorf("%d uses of %d values", total, made.Load())
	}
}

func TestFullRegistryWaitsWithinTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := ranks.NewRegistry("g", 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.Do(ctx, func(ctx context.Context) error {
			return r.Do(ctx, func(context.Context) error { return nil })
		})
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "every rank below 1 is in use") {
			t.Errorf("got %v", err)
		}
	})
}

func TestPanicFreesTheRank(t *testing.T) {
	var r ranks.Registry
	for range 2 {
		func() {
			defer func() {
				if rank := recover(); rank != 0 {
					t.Errorf("got rank %v", rank)
				}
			}()
			_ = r.Do(t.Context(), func(ctx context.Context) error {
				seat, _ := ranks.Of(ctx)
				panic(seat.Rank)
			})
		}()
	}
}

func TestNegativeCapacityIsRefused(t *testing.T) {
	err := ranks.NewRegistry("g", -1).Do(t.Context(), func(context.Context) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "capacity is -1") {
		t.Errorf("got %v", err)
	}
}

func TestDroppedRegistryReleasesItsValues(t *testing.T) {
	var local ranks.Local[[64]byte]
	var value weak.Pointer[[64]byte]
	asRankOne(t, func(ctx context.Context) { value = weak.Make(local.Of(ctx)) })
	for deadline := time.Now().Add(30 * time.Second); value.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the value is still reachable")
		}
	}
}
