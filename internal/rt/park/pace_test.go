package park

import (
	"testing"
	"time"
)

func TestCallersYieldOnlyWhileThatSavesMoreThanDelaysCost(t *testing.T) {
	const gap = 2 * time.Microsecond
	var p Pace
	var now time.Duration
	for i, c := range []struct{ delay, stream, parked time.Duration }{
		{time.Hour, 40 * time.Millisecond, 20 * time.Millisecond},
		{time.Millisecond, 10 * time.Millisecond, 0},
		{5 * time.Millisecond, 20 * time.Millisecond, 2 * time.Millisecond},
		// On busy cores the caller waits for others' time slices.
		{20 * time.Millisecond, 15 * time.Millisecond, 15 * time.Millisecond},
		{10 * time.Millisecond, 15 * time.Millisecond, 15 * time.Millisecond},
	} {
		var parked time.Duration
		now += c.delay
		for end := now + c.stream; now < end; now += gap {
			if !p.request(now) {
				parked += gap
			}
		}
		if (parked - c.parked).Abs() > 5*gap {
			t.Errorf("stream %d parked for %v, want %v", i, parked, c.parked)
		}
	}
}
