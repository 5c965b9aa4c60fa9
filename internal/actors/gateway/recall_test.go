package gateway

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/report/tap"
)

func TestACallIsRecalledEachSecondUntilItEnds(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			var q recallQueue
			var wg sync.WaitGroup
			random := rand.New(rand.NewPCG(seed, 0))
			for range 1 + random.IntN(30) { // with few, the queue runs empty in between
				start := time.Duration(random.Int64N(int64(20 * patience)))
				periods := random.IntN(4)
				wg.Go(func() {
					time.Sleep(start)
					var e recallEntry
					began, recalled := time.Now(), make(chan time.Duration, 10)
					q.add(&e, func() { recalled <- time.Since(began) })
					time.Sleep(time.Duration(periods)*patience + patience/2)
					q.remove(&e)
					time.Sleep(2 * patience)

					var got []time.Duration
					for len(recalled) > 0 {
						got = append(got, <-recalled)
					}
					if want := []time.Duration{patience, 2 * patience, 3 * patience}[:periods]; !slices.Equal(got, want) {
						t.Errorf("seed %d: recalled after %v, not %v", seed, got, want)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestACallThatEndsBeforeItIsAddedIsNotRecalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q recallQueue
		var e recallEntry
		q.remove(&e)
		q.add(&e, func() { t.Error("it was recalled") })
		time.Sleep(2 * patience)
	})
}

func TestRecallsDoNotPileUpBehindASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q recallQueue
		var begun atomic.Int32
		lock := make(chan struct{})
		for range 100 {
			q.add(new(recallEntry), func() { begun.Add(1); <-lock })
			time.Sleep(patience / 20)
		}
		if n := begun.Load(); n != 1 {
			t.Errorf("%d recalls wait at once", n)
		}
		close(lock)
		synctest.Wait()
		if n := begun.Load(); n < 80 {
			t.Errorf("only %d of the overdue recalls were made", n)
		}
	})
}

// A held actor answers when the test says so. It is its own Router.
type held struct {
	answer  func(shard.Response)
	recalls atomic.Int32
}

func (h *held) Route(string) (Target, string, error) { return h, "Method", nil }
func (*held) Paused() error                          { return nil }

func (h *held) Start(_ Request, done func(shard.Response)) (func(), error) {
	h.answer = done
	return func() { h.recalls.Add(1) }, nil
}

func TestAnAnsweredCallLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		actor := new(held)
		g := &Gateway{cfg: Config{Tap: new(tap.Tap), Router: actor}, stats: newStats(nil)}
		g.serve(&nats.Msg{Subject: "0.Method"})
		time.Sleep(patience + patience/2)
		actor.answer(shard.Response{Status: shard.Ran})
		time.Sleep(3 * patience)
		if n := actor.recalls.Load(); n != 1 {
			t.Errorf("it was recalled %d times, not once", n)
		}
	})
}
