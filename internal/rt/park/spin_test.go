package park

import (
	"testing"
	"testing/synctest"
)

func newWaiter(ranks, cores int) *Waiter {
	w, c := new(Waiter), new(Cores)
	c.count.Store(int64(cores))
	c.AddRanks(ranks)
	w.Init(c)
	return w
}

func TestASpinNeedsACoreForEachBusyRank(t *testing.T) {
	for _, c := range []struct {
		ranks, idle, cores int
		want               bool
	}{{1, 0, 1, false}, {1, 0, 2, true}, {2, 0, 2, true}, {3, 0, 2, false}, {8, 5, 2, false}, {8, 6, 2, true}, {8, 7, 1, false}} {
		if got := newWaiter(c.ranks, c.cores).Spin(c.idle, func() bool { return true }); got != c.want {
			t.Errorf("%+v: spun: %v", c, got)
		}
	}
}

func TestASpinEndsThoughTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if spin(func() bool { return false }) {
			t.Error("the spin saw what never came")
		}
	})
}

func TestSpinsInVainGrowRareAndOneSuccessBringsThemBack(t *testing.T) {
	w := newWaiter(2, 2)
	spins := func(waits int, succeed bool) (count int) {
		for range waits {
			spun := false
			if w.Spin(0, func() bool { spun = true; return succeed }); spun {
				count++
			}
		}
		return count
	}
	const free = int(mostCredit / missCost)
	if got := spins(free, false); got != free {
		t.Errorf("%d of the first %d waits spun", got, free)
	}
	if got := spins(4*retryAfter, false); got != 4 {
		t.Errorf("%d of %d waits in vain spun, want 4", got, 4*retryAfter)
	}
	spins(retryAfter, true)
	if got := spins(100, true); got != 100 {
		t.Errorf("after a success %d of 100 waits spun", got)
	}
}

func TestABudgetLastsWhileOneAttemptInThreeSucceeds(t *testing.T) {
	var b budget
	for i := range 1000 {
		if !b.allow() {
			t.Fatalf("attempt %d was refused", i)
		}
		if i%3 == 0 {
			b.hit()
		} else {
			b.miss()
		}
	}
	if b.forfeit(); b.allow() {
		t.Error("an attempt was allowed just after one that did harm")
	}
}
