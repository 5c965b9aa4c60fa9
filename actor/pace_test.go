package actor

import (
	"testing"
	"time"
)

func TestYieldingWaitsUntilADelayIsMadeUpFor(t *testing.T) {
	var p pace
	now := time.Hour
	parksAfter := func(delay time.Duration) (parks int) {
		for now += delay; !p.ask(now); now += 2 * time.Microsecond {
			parks++
		}
		return parks
	}
	for _, c := range []struct {
		delay time.Duration
		parks int
	}{{0, mostDebt}, {time.Microsecond, 0}, {100 * time.Microsecond, 100}, {time.Hour, mostDebt}} {
		if got := parksAfter(c.delay); got != c.parks {
			t.Errorf("after %v, %d asks parked, want %d", c.delay, got, c.parks)
		}
	}

	// On busy cores the caller is preempted every 10 ms.
	for range 10 {
		now += 10 * time.Millisecond
		for end := now + 10*time.Millisecond; now < end; now += 2 * time.Microsecond {
			if p.ask(now) {
				t.Fatal("it yields to goroutines that will keep the core")
			}
		}
	}
}
