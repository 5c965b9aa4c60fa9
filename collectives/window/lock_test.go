package window_test

import (
	"context"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestAccessCompletesWhileTheOwnerComputes(t *testing.T) {
	var done atomic.Int32
	troupetest.Run(t, 3, with(2, func(r rank[int]) {
		if r.id == 1 {
			// The owner makes no call, and has dropped its handle, until the others are through.
			local := r.local
			for runtime.GC(); done.Load() < 2; {
				runtime.Gosched()
			}
			done.Store(0)
			equal(local, []int{20, 20})
			return
		}
		for range 10 {
			value(window.FetchAndOp(r.ctx, r.Window, 1, 1, 0, window.Sum))
			must(r.Lock(r.ctx, 1, window.Shared))
			window.Accumulate(r.Window, []int{1}, 1, 1, window.Sum)
			must(r.Unlock(r.ctx, 1))
		}
		done.Add(1)
	}))
}

func TestOwnerLocksItselfToTouchItsMemory(t *testing.T) {
	run(t, 4, 1, func(r rank[int]) {
		for n := make([]int, 1); n[0] < 60; {
			must(r.Lock(r.ctx, 1, window.Exclusive))
			if r.id == 1 {
				r.local[0]++
				n[0] = r.local[0]
			} else {
				r.Get(n, 1, 0)
				window.Accumulate(r.Window, []int{1}, 1, 0, window.Sum)
			}
			must(r.Unlock(r.ctx, 1))
		}
	})
}

func TestSharedLocksAreHeldTogether(t *testing.T) {
	run(t, 5, 0, func(r rank[int]) {
		must(r.Lock(r.ctx, 1, window.Shared))
		r.barrier()
		must(r.Unlock(r.ctx, 1))
	})
}

// blocked reports whether a Lock has to wait. If so, its error says for whom.
func blocked(r rank[int], target int, mode window.Mode, words ...string) bool {
	for patience := time.Millisecond; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(r.ctx, patience)
		err := r.Lock(ctx, target, mode)
		if cancel(); err == nil {
			must(r.Unlock(r.ctx, target))
			return false
		}
		// Without the owner's word, the request may merely have been slow.
		if fails(err, context.DeadlineExceeded); strings.Contains(err.Error(), "gave up while") {
			fails(err, nil, words...)
			return true
		}
	}
}

func TestSharedLockWaitsBehindAWaitingExclusiveOne(t *testing.T) {
	run(t, 4, 1, func(r rank[int]) {
		if r.id == 0 {
			must(r.Lock(r.ctx, 1, window.Shared))
		}
		r.barrier()
		switch r.id {
		case 0:
			r.hear(3)
			must(r.Unlock(r.ctx, 1))
		case 2:
			must(r.Lock(r.ctx, 1, window.Exclusive))
			r.Put([]int{1}, 1, 0)
			must(r.Unlock(r.ctx, 1))
		case 3:
			for !blocked(r, 1, window.Shared, "rank 0 holds it") {
				runtime.Gosched()
			}
			r.tell(0)
			got := []int{0}
			must(r.Lock(r.ctx, 1, window.Shared))
			r.Get(got, 1, 0)
			must(r.Unlock(r.ctx, 1))
			equal(got[0], 1)
		}
	})
}

func TestExclusiveLockIsNotStarved(t *testing.T) {
	run(t, 5, 1, func(r rank[int]) {
		for n := []int{0}; n[0] < 10; {
			if r.id == 3 {
				must(r.Lock(r.ctx, 1, window.Exclusive))
				n[0]++
				r.Put(n, 1, 0)
			} else {
				must(r.Lock(r.ctx, 1, window.Shared))
				time.Sleep(time.Millisecond) // so that the readers' turns overlap
				r.Get(n, 1, 0)
			}
			must(r.Unlock(r.ctx, 1))
		}
	})
}

func TestCancelledCallsLeaveNoLock(t *testing.T) {
	run(t, 4, 1, func(r rank[int]) {
		if r.id == 0 {
			must(r.Lock(r.ctx, 1, window.Exclusive))
		}
		if r.barrier(); r.id != 0 {
			equal(blocked(r, 1, window.Exclusive, "rank 0 holds it"), true)
			fails(r.Unlock(r.ctx, 1), nil, "call Lock first")
		}
		if r.barrier(); r.id == 0 {
			cancelled, cancel := context.WithCancel(r.ctx)
			cancel()
			r.Put([]int{1}, 1, 0)
			fails(r.Unlock(cancelled, 1), context.Canceled)
		}
		// Deadlines of all lengths cross grants on their way.
		for i := range 60 {
			ctx, cancel := context.WithTimeout(r.ctx, time.Duration(i*i)*time.Microsecond)
			if err := r.Lock(ctx, 1, window.Mode(i%2)); err == nil {
				_ = r.Unlock(ctx, 1)
			}
			cancel()
		}
		r.barrier()
		must(r.Lock(r.ctx, 1, window.Exclusive))
		must(r.Unlock(r.ctx, 1))
		r.fence()
		equal(r.local[0], 0)
	})
}

// leaveLocked has rank 2 depart with the locks of the two others, one of which is waiting by then.
func leaveLocked(depart func()) body {
	return with(1, func(r rank[int]) {
		if r.id == 2 {
			must(r.Lock(r.ctx, 0, window.Exclusive))
			must(r.Lock(r.ctx, 1, window.Shared))
			r.Put([]int{1}, 0, 0)
		}
		if r.barrier(); r.id == 2 {
			r.hear(0)
			r.hear(1)
			depart()
			return
		}
		r.tell(2)
		for target := range 2 {
			got := []int{-1}
			must(r.Lock(r.ctx, target, window.Exclusive))
			r.Get(got, target, 0)
			must(r.Unlock(r.ctx, target))
			equal(got[0], 0)
		}
		fails(r.Lock(r.ctx, 2, window.Shared), nil, "rank 2")
		r.tell(1 - r.id)
		r.hear(1 - r.id)
	})
}

func TestLocksOfARankThatReturnsAreReleased(t *testing.T) {
	troupetest.Run(t, 3, leaveLocked(func() {}))
}

func TestLocksOfAFailedRankAreReleased(t *testing.T) {
	runFailing(t, leaveLocked(func() { panic("boom") }), func(t *testing.T, err error) {
		if err != nil && strings.Count(err.Error(), "panic") != strings.Count(err.Error(), "panic: boom") {
			t.Error(err)
		}
	}, topology.Survive(), topology.FailOnStall(5*time.Second))
}

func TestLocksOfALostNodeAreReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := jobtest.NewCluster(t, 2, jobtest.Impatient)
		errs := c.RunPlaced(t.Context(), []int{0, 0, 1}, leaveLocked(func() { c.Crash(1) }), topology.Survive())
		if errs[0] != nil {
			t.Error(errs[0])
		}
	})
}

// awaitWaiters returns once the account of who waits for whom has that text.
func awaitWaiters(r rank[int], text *regexp.Regexp) {
	client := inspect.NewClient(actor.SystemOf(r.ctx).Bus(), 250*time.Millisecond)
	for {
		for _, group := range value(client.Look(r.ctx, false)).Groups {
			if text.MatchString(waitfor.Sentence(group.Why)) {
				return
			}
		}
	}
}

func TestStallNamesTheHolder(t *testing.T) {
	t.Parallel()
	job := with(1, func(r rank[int]) {
		if r.id == 2 {
			must(r.Lock(r.ctx, 1, window.Exclusive))
		}
		if r.barrier(); r.id == 2 {
			// The lock changes hands while both of the others wait for it.
			awaitWaiters(r, regexp.MustCompile(`ranks 0-1 have waited \S+ in lock of rank 1`))
			must(r.Unlock(r.ctx, 1))
			return
		}
		if r.Lock(r.ctx, 1, window.Exclusive) == nil {
			_, _, _ = topology.Recv[bool](r.ctx, r.world, 1-r.id, 0)
		}
	})
	runFailing(t, job, func(t *testing.T, err error) {
		// Either may have got the lock. Only the rank that is named first has its time told.
		says := func(waiter, holder string) bool {
			return testkit.WantError(err, topology.ErrStalled, waiter+" in lock of rank 1 on world/window1 (lock_test.go:", holder+" holds it") == nil
		}
		if !says("rank 0 has waited 300ms", "rank 1") && !says("rank 1 waits", "rank 0") {
			t.Error(err)
		}
	}, topology.FailOnStall(300*time.Millisecond))
}
