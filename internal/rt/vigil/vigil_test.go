package vigil

import (
	"runtime"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/rt/spin"
)

func awaitEnd(t *testing.T) {
	t.Helper()
	for began := time.Now(); running.Load(); time.Sleep(100 * time.Microsecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the vigil does not end")
		}
	}
}

func TestVigilsInVainEndAndGrowRare(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	backoff = spin.Backoff{}
	skipped := 0
	for range 100 {
		before := backoff.Period()
		Keep()
		if awaitEnd(t); backoff.Period() == before {
			skipped++
		}
	}
	if skipped < 85 || skipped == 100 {
		t.Errorf("%d of 100 calls started no vigil", skipped)
	}
}

func TestPollReturnsWithNothingOnTheNetwork(t *testing.T) {
	for range 3 {
		if got, want := poll(), runtime.GOOS == "linux"; got != want {
			t.Fatalf("poll() = %v, want %v", got, want)
		}
	}
}
