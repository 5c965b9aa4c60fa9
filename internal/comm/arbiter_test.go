package comm

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/agree"
	"github.com/troupe/troupe/internal/natstest"
)

// evict has one of the two processes of a run go on without the other, and reports whether it may.
func evict(t *testing.T, h *Host, run uint64, self int, since time.Time) bool {
	a := agree.New(agree.Config{
		Key:       fmt.Sprint("agreed/", run, "/", self),
		Processes: []agree.Process{{ID: 2 * run, Run: run}, {ID: 2*run + 1, Run: run}},
		Ranks:     2, Self: self,
	})
	a.InTouchSince(since)
	a.Vote(agree.Ballot{})
	a.Lose(1 - self)
	for q := a.Advance().Query; q != nil; q = a.Advance().Query {
		value, err := consult(t.Context(), h.bus, q)
		if err != nil && !q.Tidying {
			t.Error(err)
			return false
		}
		a.Answer(value)
	}
	return a.Decision() != nil
}

func TestOneSideOfEachJobWinsWhenAllEvictAtOnce(t *testing.T) {
	t.Parallel()
	h := hostAt(t, natstest.Server(t, natstest.JetStream(t)))
	var won [16][2]bool
	var wg sync.WaitGroup
	for run := range won {
		for self := range 2 {
			wg.Go(func() { won[run][self] = evict(t, h, uint64(run), self, time.Now()) })
		}
	}
	wg.Wait()
	for run, sides := range won {
		if sides[0] == sides[1] {
			t.Errorf("run %d: the sides that go on are %v", run, sides)
		}
	}
}

func TestEvictionsFitASmallMaxPayload(t *testing.T) {
	t.Parallel()
	h, start := hostAt(t, natstest.Server(t, natstest.JetStream(t), natstest.MaxPayload(1024))), time.Now()
	for run := range uint64(40) { // of 31 bytes each
		if !evict(t, h, run, 0, time.Now().Add(time.Hour)) {
			t.Fatalf("eviction %d is refused", run)
		}
	}
	if evict(t, h, 0, 1, start) {
		t.Error("a process goes on whose eviction was dropped")
	}
}

func TestPresenceDoesNotCatchUpWithAPause(t *testing.T) {
	start := time.Now()
	p, woken := newPresence(start), start.Add(24*time.Hour)
	ticks := 0
	for ; p.since.Before(woken); ticks++ {
		p.tick(woken.Add(time.Duration(ticks)*time.Second), 10*time.Second)
	}
	if ticks < 140 || ticks > 400 {
		t.Errorf("a node is sure of itself %d s after a pause; it takes up to 140 s to find an idle link ended", ticks)
	}
}

func TestALossCountsAgainstANodeUntilItIsSettled(t *testing.T) {
	now := time.Now()
	j, lost := &Job{presence: newPresence(now)}, &peer{unsettled: now.Add(-time.Hour)}
	processes := []process{{peer: new(peer)}, {peer: lost}}
	if got := j.inTouchSince(processes); !got.Equal(now.Add(-time.Hour)) {
		t.Errorf("before the eviction: %v ago", now.Sub(got))
	}
	a := agreement{electorate: &electorate{processes: processes}, group: &group{job: j}}
	a.settle(&agree.Decision{Evicted: []int{1}})
	if got := j.inTouchSince(processes); !got.Equal(now) {
		t.Errorf("after it: %v ago", now.Sub(got))
	}
}
