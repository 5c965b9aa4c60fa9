package timing

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// Two nodes, whose clocks differ by hours and drift apart, exchange packets that are often held up.
func TestPeerClockNeedsNoAgreement(t *testing.T) {
	for seed := range uint64(testkit.UnderRace(10, 50)) {
		random := rand.New(rand.NewPCG(seed, 0))
		offset, drift := time.Duration(random.Int64N(int64(48*time.Hour))), (random.Float64()-0.5)*100e-6
		delay := time.Duration(random.Int64N(int64(20 * time.Millisecond)))
		read := func(node int, at time.Duration) time.Duration {
			if node == int(seed%2) {
				return at
			}
			return offset + at + time.Duration(drift*float64(at))
		}
		var clocks [2]PeerClock
		now := time.Second
		// packet returns how wrong its receiver is about when it was sent.
		packet := func(from int, heldUp time.Duration) time.Duration {
			sent, to := now, 1-from
			now += delay + heldUp
			return clocks[to].Observe(read(from, sent), read(to, now), 0) - read(to, sent)
		}
		for i := range 2000 {
			now += time.Duration(random.Int64N(int64(100 * time.Millisecond)))
			from := random.IntN(2)
			if clocks[from].ProbeDue(read(from, now)) {
				for hop := range 3 {
					sender := (from + hop) % 2
					lead, known := clocks[sender].Lead()
					if packet(sender, 0); known {
						clocks[1-sender].Hear(lead)
					}
				}
			}
			heldUp := time.Duration(random.IntN(3)) * 50 * time.Millisecond
			if wrong := packet(from, heldUp).Abs(); wrong > 200*time.Microsecond {
				t.Fatalf("seed %d: packet %d is placed %v off", seed, i, wrong)
			}
		}
		if trip, _ := clocks[0].Best(); (trip - 2*delay).Abs() > 200*time.Microsecond {
			t.Errorf("seed %d: the round trip is %v, want %v", seed, trip, 2*delay)
		}
	}
}

func TestACallIsSplitWhereTheLastRankCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rec := NewRecorder(8, []int{2})
		rec.Start()
		r := rec.Rank(0)
		for _, ready := range []time.Duration{-time.Hour, 3 * time.Second, time.Hour} {
			began := r.Begin()
			time.Sleep(4 * time.Second)
			r.End(&Call{Kind: Recv, Name: "recv", Began: began, Ready: began + ready, Late: 5, Peer: 5, Bytes: 10})
		}
		r.Begin()
		time.Sleep(time.Second)

		var p Part
		rec.Fill(&p)
		want := Row{Rank: 2, Calls: 3, Bytes: 30, Waiting: 7 * time.Second, Moving: 5 * time.Second, Route: Route{5, 2}}
		if len(p.Lines) != 1 || !slices.Equal(p.Lines[0].Rows, []Row{want}) || p.Lines[0].Late[5] != want.Waiting {
			t.Errorf("got %+v, want %+v", p.Lines, want)
		}
		if p.Ranks[0].Time != 13*time.Second {
			t.Errorf("got %+v", p.Ranks)
		}
	})
}

func TestCallsThatOverlapCountOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rec := NewRecorder(1, []int{0})
		rec.Start()
		began := rec.Rank(0).Begin()
		for range 3 {
			time.Sleep(time.Second)
			rec.Rank(0).End(&Call{Name: "send", Began: began, Late: Nobody})
		}
		var p Part
		if rec.Fill(&p); p.Lines[0].Rows[0].Moving != 3*time.Second {
			t.Errorf("got %+v", p.Lines)
		}
	})
}

func TestMemoryDoesNotGrowWithTheJobsLength(t *testing.T) {
	const size = 300
	rec, calls := NewRecorder(size, []int{0}), 0
	heapAfter := func(more int) int64 {
		for range more {
			calls++
			name := fmt.Sprint("step", calls)
			rec.Rank(0).End(&Call{Kind: Send, Comm: &name, Began: rec.Now(), Ready: Never, Late: calls % size, Peer: calls * 7 % size})
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	if early, late := heapAfter(5000), heapAfter(50_000); late-early > 100<<10 {
		t.Errorf("the heap has grown by %d bytes", late-early)
	}
	var p Part
	rec.Fill(&p)
	for _, l := range p.Lines {
		calls -= int(l.Rows[0].Calls)
	}
	if calls != 0 {
		t.Errorf("%d calls are lost", calls)
	}
}
