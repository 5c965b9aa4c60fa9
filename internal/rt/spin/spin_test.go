package spin

import "testing"

func TestSpinsGrowRareWithMissesAndReturnWithHits(t *testing.T) {
	var b Backoff
	after := func(name string, report func(), periods ...uint32) {
		t.Helper()
		for i, want := range periods {
			if report(); b.Period() != want {
				t.Fatalf("after %s %d the period is %d, want %d", name, i+1, b.Period(), want)
			}
		}
	}
	after("miss", b.Miss, 1, 1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 512)
	after("hit", b.Hit, 8, 1, 1, 1, 1)
	after("crowded spin", b.Crowded, 512)
}
