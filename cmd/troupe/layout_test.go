package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/deploy/hostfile"
	"github.com/troupe/troupe/internal/deploy/jobenv"
)

func TestHostsThatAreLeftTakeTheRanksOfTheRest(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	// count returns how many ranks each host has.
	count := func(l layout) (ranks map[string]int, size int) {
		ranks = map[string]int{}
		for _, p := range l.job.Place {
			ranks[l.hosts[p.Node].Name]++
		}
		if l.job.Place != nil {
			return ranks, len(l.job.Place)
		}
		if size = l.job.Ranks; size == 0 {
			size = jobenv.Sum(l.job.Slots)
		}
		for _, node := range jobenv.Fill(l.job.Slots, size) {
			ranks[l.hosts[node].Name]++
		}
		return ranks, size
	}
	for range 500 {
		l := layout{job: jobenv.Job{Ranks: rng.IntN(2) * rng.IntN(30)}}
		gone := make([]bool, 2+rng.IntN(5))
		for node := range gone {
			l.hosts, gone[node] = append(l.hosts, hostfile.Host{Name: fmt.Sprint(node), Slots: 1 + rng.IntN(4)}), rng.IntN(2) == 0
		}
		if rng.IntN(2) == 0 {
			for range l.job.Ranks {
				l.job.Place = append(l.job.Place, jobenv.Place{Node: rng.IntN(len(gone)), Slot: "1"})
			}
		}
		if l.job.Place == nil && l.useSlots() != nil {
			t.Fatal("the slots were refused")
		}
		next, err := l.without(gone, 0)
		if (err == nil) != slices.Contains(gone, false) {
			t.Fatalf("%+v without %v: %v", l, gone, err)
		} else if err != nil {
			continue
		}
		before, size := count(l)
		after, nextSize := count(next)
		for node, host := range l.hosts {
			if size != nextSize || gone[node] && after[host.Name] > 0 || !gone[node] && after[host.Name] < before[host.Name] {
				t.Fatalf("%+v without %v is %+v", l, gone, next)
			}
		}
	}

	full := layout{hosts: []hostfile.Host{{Name: "a", Slots: 1, MaxSlots: 1}, {Name: "b", Slots: 1}}, job: jobenv.Job{Slots: []int{1, 1}}}
	if next, err := full.without([]bool{false, true}, 0); err == nil {
		t.Errorf("max_slots is passed in %+v", next)
	}
}
