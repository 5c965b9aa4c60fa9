package park

import (
	"runtime"
	"testing"
	"time"
)

func TestBusyPollsInVainEndAndGrowRare(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	poller.budget.spent.Store(0)
	started := 0
	for range 200 {
		before := poller.budget.spent.Load()
		keepPolling()
		for began := time.Now(); poller.running.Load(); time.Sleep(100 * time.Microsecond) {
			if time.Since(began) > time.Minute {
				t.Fatal("the busy poll does not end")
			}
		}
		if poller.budget.spent.Load() > before {
			started++
		}
	}
	if most := int(mostCredit/missCost) + 1; started == 0 || started > most {
		t.Errorf("%d of 200 waits started a busy poll, want 1 to %d", started, most)
	}
}

func TestPollReturnsWithNothingOnTheNetwork(t *testing.T) {
	for range 3 {
		if got, want := poll(), runtime.GOOS == "linux"; got != want {
			t.Fatalf("poll() = %v, want %v", got, want)
		}
	}
}
