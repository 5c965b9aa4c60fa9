package testkit

import "testing"

var kept *[64]byte

func TestAllocsCountsWhatEveryStepAllocates(t *testing.T) {
	steps := 0
	got := Allocs(true, func() {
		kept = new([64]byte)
		if steps++; steps%2 == 0 { // a chore
			for range 10 {
				kept = new([64]byte)
			}
		}
	})
	if got != 1 || kept == nil {
		t.Errorf("got %v allocations, want 1", got)
	}
}
