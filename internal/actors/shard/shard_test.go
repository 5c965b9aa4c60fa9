package shard_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/actors/shard"
)

func TestPlannedMovesLoseNothing(t *testing.T) {
	simulate(t, scenario{slowest: 150 * time.Millisecond}, (*world).churn)
}

func TestPoolOutlastsCrashesAndPauses(t *testing.T) {
	simulate(t, scenario{slowest: 1500 * time.Millisecond, failures: true}, (*world).churn)
}

func TestPoolOutlastsAnArbiterThatLosesOutcomes(t *testing.T) {
	simulate(t, scenario{slowest: 1500 * time.Millisecond, failures: true, lostOutcomes: 0.03}, (*world).churn)
}

func TestEvictionEndsARankThatWasEmptyingItsMailbox(t *testing.T) {
	simulate(t, scenario{slowest: time.Millisecond, failures: true}, func(w *world) {
		evicted := w.firstHost()
		w.check(w.addNode().join(time.Minute) == nil, "the second host cannot start")
		evicted.pause(3 * deadAfter)
		r := evicted.member.Rank(0).(*rank)
		r.put(delivery{message{serial: 1}, asked, func(shard.Response) {}})
		r.Vacate()
		time.Sleep(5 * deadAfter)
		w.check(r.hasEnded(), "the rank has not ended")
	})
}

func TestEvictionGoesOnWhenTheEvictorEnds(t *testing.T) {
	simulate(t, scenario{slowest: time.Millisecond, failures: true}, func(w *world) {
		crashed, survivor := w.firstHost(), w.addNode()
		w.check(survivor.join(time.Minute) == nil, "the second host cannot start")
		crashed.crash()
		for limit := time.Now().Add(5 * deadAfter); w.lists(crashed) && time.Now().Before(limit); {
			time.Sleep(time.Millisecond)
		}
		w.check(!w.lists(crashed), "the host that crashed is not evicted")
		survivor.member.End(shard.ErrStopped) // between the change of the table and the removal of the key
		time.Sleep(deadAfter)
		w.checkKeys()
	})
}

func TestAnOutageOfTheArbiterEvictsNobody(t *testing.T) {
	simulate(t, scenario{slowest: time.Millisecond, failures: true}, func(w *world) {
		hosts := []*node{w.firstHost(), w.addNode(), w.addNode()}
		w.check(errors.Join(hosts[1].join(time.Minute), hosts[2].join(time.Minute)) == nil, "the hosts cannot start")
		for range 3 {
			time.Sleep(deadAfter + w.upTo(deadAfter))
			w.outageEnd.Store(time.Now().Add(w.upTo(2 * deadAfter)).UnixNano())
			time.Sleep(3 * deadAfter)
		}
		for _, n := range hosts {
			w.check(w.lists(n), "a living host was evicted")
		}
	})
}

func TestStopDuringAFailoverMovesAtOnce(t *testing.T) {
	simulate(t, scenario{slowest: 5 * time.Millisecond, failures: true, surelyHeard: true}, func(w *world) {
		hosts := []*node{w.firstHost(), w.addNode(), w.addNode()}
		w.check(errors.Join(hosts[1].join(time.Minute), hosts[2].join(time.Minute)) == nil, "the hosts cannot start")
		w.calm.Store(false)
		for _, n := range hosts {
			w.senders.Go(n.send)
		}
		time.Sleep(deadAfter + w.upTo(deadAfter))
		first := w.intN(3)
		crashed, stopped := hosts[first], hosts[(first+1+w.intN(2))%3]
		w.mu.Lock()
		for rank := range poolSize {
			w.kept[rank] = w.table.At(rank).Owner != crashed.member.ID()
		}
		w.mu.Unlock()

		crashed.crash()
		time.Sleep(w.upTo(deadAfter / 10))
		stopped.leaving = true
		stopped.member.Leave()
		time.Sleep(deadAfter * 6 / 10)
		w.check(w.lists(crashed) && !w.lists(stopped), "the stop has waited for the eviction")
		time.Sleep(2 * deadAfter)
		w.calm.Store(true)
		w.settle()
	})
}

func TestLeaveOutlastsAReadThatFails(t *testing.T) {
	simulate(t, scenario{slowest: time.Millisecond}, func(w *world) {
		n := w.firstHost()
		time.Sleep(deadAfter)
		n.failingLoad.Store(int64(1 + w.intN(4)))
		n.member.Leave()
		err := n.member.Wait(context.Background())
		w.check(err == nil, "the leave ended with %v", err)
	})
}
