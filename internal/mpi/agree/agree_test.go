package agree

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

type mishap int

const (
	crash     mishap = iota
	pause            // some give the victim up, and it finds that out
	partition        // two sides may each take the other for lost
	flood            // the register drops what it has
	outage
	mishaps
)

// inflict returns the processes that may be evicted for it.
func (w *world) inflict(f mishap) []*node {
	victim := w.nodes[w.IntN(len(w.nodes))]
	switch f {
	case crash:
		w.crash(victim)
	case pause:
		for _, n := range w.nodes {
			if n != victim && n.state == running && !slices.ContainsFunc(w.nodes, func(o *node) bool { return o.lost[n.index] }) && w.IntN(2) == 0 {
				w.lose(n, victim.index)
				w.settle(n)
			}
		}
	case partition:
		side := slices.DeleteFunc(slices.Clone(w.nodes), func(*node) bool { return w.IntN(2) == 0 })
		parts := w.IntN(2) == 0 && !slices.ContainsFunc(w.nodes, func(n *node) bool { return n.machines[w.calls-1] != nil })
		for _, a := range side {
			if parts { // this side's last call is on another communicator
				a.lastKey += "'"
			}
			for _, b := range w.nodes {
				if !slices.Contains(side, b) {
					w.sever(a, b)
					w.sever(b, a)
				}
			}
		}
		return w.nodes
	case flood:
		w.store.flood()
		w.flooded = true
		return w.nodes
	default:
		w.outages += 1 + w.IntN(3)
		return nil
	}
	return []*node{victim}
}

func TestTenThousandFaultSchedules(t *testing.T) {
	var evictions, withdrawals, clean int
	schedules := testkit.Size(500, 10_000)
	for seed := range uint64(schedules) {
		w := newWorld(t, seed)
		var blamed []*node
		count, parted := w.IntN(4), false
		for range count {
			for range w.IntN(12 * len(w.nodes)) {
				w.step()
			}
			if f := mishap(w.IntN(int(mishaps))); f != partition || !parted {
				blamed, parted = append(blamed, w.inflict(f)...), parted || f == partition
			}
		}
		for steps := 0; w.step(); steps++ {
			if steps > 10_000 {
				t.Fatalf("seed %d: the calls never end", seed)
			}
		}
		if err := w.check(blamed); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if count == 1 && parted && !slices.ContainsFunc(w.nodes, func(n *node) bool { return n.state == returned }) {
			t.Fatalf("seed %d: no side of a partition goes on", seed)
		}
		if count == 0 && len(w.store) > 0 {
			t.Fatalf("seed %d: keys stay without a mishap: %q", seed, w.store)
		}
		// Only a coordinator that fails, or whose query does, leaves the key of its call.
		delete(w.store, RegisterKey)
		if len(w.store) > 0 && !w.coordinatorFailed() {
			t.Fatalf("seed %d: keys stay: %q", seed, w.store)
		}
		if slices.ContainsFunc(w.acted, func(a action) bool { return len(a.Evicted) > 0 }) {
			evictions++
		}
		if slices.ContainsFunc(w.nodes, func(n *node) bool { return n.state == withdrawn }) {
			withdrawals++
		}
		if count == 0 {
			clean++
		}
	}
	if t.Logf("%d schedules with an eviction, %d with a withdrawal, %d without a mishap", evictions, withdrawals, clean); min(evictions, withdrawals, clean) < schedules/10 {
		t.Error("the schedules are too alike")
	}
}

func (w *world) check(blamed []*node) error {
	for _, n := range w.nodes {
		switch {
		case n.state == running:
			return fmt.Errorf("process %d waits for ever in call %d", n.index, n.at)
		case n.state == withdrawn && !slices.Contains(blamed, n):
			return fmt.Errorf("process %d is out, and nothing was wrong with it", n.index)
		}
	}
	for _, a := range w.acted {
		for _, p := range a.Evicted {
			if !slices.Contains(blamed, w.nodes[p]) {
				return fmt.Errorf("%s evicts process %d, and nothing was wrong with it", a.key, p)
			}
		}
		if err := w.checkVotes(a); err != nil {
			return err
		}
		for _, b := range w.acted {
			if a.key == b.key && !bytes.Equal(a.append(nil), b.append(nil)) {
				return fmt.Errorf("%s is decided as %+v and as %+v", a.key, a.Decision, b.Decision)
			}
			if !slices.ContainsFunc(w.nodes, func(n *node) bool { return !b.Excludes(n.index) && !slices.Contains(a.Evicted, n.index) }) {
				return fmt.Errorf("two sides go on: %s with %+v, and %s with %+v", a.key, a.Decision, b.key, b.Decision)
			}
		}
	}
	return nil
}

func (w *world) coordinatorFailed() bool {
	return w.thwarted || w.flooded || slices.ContainsFunc(w.nodes, func(n *node) bool {
		return n.proposed && (n.state != returned || slices.ContainsFunc(w.nodes, func(o *node) bool { return o.lost[n.index] || o.cut[n.index] }))
	})
}

func (w *world) checkVotes(a action) error {
	call := w.calls - 1
	_, _ = fmt.Sscanf(a.key, "call%d", &call) // the last call has another name
	if no := slices.ContainsFunc(w.nodes, func(n *node) bool { return !a.Excludes(n.index) && n.no[call] }); no != a.No {
		return fmt.Errorf("%s has %+v, which is not what was voted", a.key, a.Decision)
	}
	return nil
}

// processes returns those of one run.
func processes(n int) (all []Process) {
	for i := range n {
		all = append(all, Process{ID: uint64(1 + i)})
	}
	return all
}

func TestProcessThatFindsTheWinnersGoneIsStillEvicted(t *testing.T) {
	store := store{}
	decide := func(self int, key string, news func(*Agreement, int)) *Agreement {
		a := New(Config{Key: key, Processes: processes(2), Ranks: 2, Self: self})
		a.Vote(Ballot{})
		news(a, 1-self)
		for q := a.Advance().Query; q != nil; q = a.Advance().Query {
			a.Answer(store.apply(q))
		}
		return a
	}
	if winner := decide(0, "one", (*Agreement).Lose); winner.Decision() == nil {
		t.Fatal("the first side has not decided")
	}
	if late := decide(1, "another", (*Agreement).Retire); late.Evicted() == nil {
		t.Errorf("the second side goes on with %+v", late.Decision())
	}
}

func TestCoordinatorThatWakesAfterItsKeyWasRemovedTellsNobody(t *testing.T) {
	cfg, store := Config{Key: "key", Processes: processes(2), Ranks: 2}, store{}
	finish := func(a *Agreement, q *Query) {
		for ; q != nil; q = a.Advance().Query {
			a.Answer(store.apply(q))
		}
	}
	coordinator := New(cfg)
	cfg.Self = 1
	other := New(cfg)
	coordinator.Vote(Ballot{})
	other.Vote(Ballot{})
	if err := coordinator.Receive(1, other.Advance().Sends[0].Data); err != nil {
		t.Fatal(err)
	}
	unanimous := coordinator.Advance().Query // and there it is paused

	other.Lose(0)
	if finish(other, other.Advance().Query); other.Decision() == nil || store["key"] != nil {
		t.Fatalf("the other has decided %+v, and the arbiter has %q", other.Decision(), store)
	}
	if finish(coordinator, unanimous); coordinator.Evicted() == nil {
		t.Error("the coordinator has decided the call anew")
	}
}

func TestCoordinatorInDoubtThatHasLostNobodyMayTryAgain(t *testing.T) {
	a, store := New(Config{Key: "key", Processes: processes(2), Ranks: 2}), store{}
	store.flood()
	if err := a.Receive(1, new(Ballot).append(a.header(kindBallot))); err != nil {
		t.Fatal(err)
	}
	try := func(since time.Time) Output {
		a.InTouch(since, since)
		a.Vote(Ballot{})
		out := a.Advance()
		for ; out.Query != nil; out = a.Advance() {
			a.Answer(store.apply(out.Query))
		}
		return out
	}
	if out := try(start); out.Trouble == nil || a.Evicted() != nil {
		t.Fatalf("in doubt: trouble %v, evicted %v", out.Trouble, a.Evicted())
	}
	if out := try(start.Add(time.Hour)); a.decision == nil {
		t.Errorf("later: trouble %v, evicted %v", out.Trouble, a.Evicted())
	}
}

func FuzzBytesFromOthers(f *testing.F) {
	d := Decision{Ballot{[]int{1}, true, []int{0}, nil}, []int{2}, []int{3}}
	f.Add(d.append([]byte{byte(kindDecision), 1, 3}))
	f.Add(d.Ballot.append([]byte{byte(kindBallot), 0}))
	f.Add(d.append(nil))
	f.Add(register{}.add(eviction{time: 1, victims: ids{}.with(1), runs: ids{}.with(0)}, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := New(Config{Key: "key", Processes: processes(4), Ranks: 4})
		a.Vote(Ballot{})
		_ = a.Receive(1, data) // most are malformed
		a.Lose(1)
		a.Lose(2)
		a.Retire(3)
		for q := a.Advance().Query; q != nil; q = a.Advance().Query {
			if q.Verb == Enter {
				q.Claim.Enter(data, 64)
			}
			a.Answer(data)
		}
		if d := a.Decision(); d != nil && d.Excludes(a.Self) {
			t.Errorf("the process goes on with %+v", d)
		}
	})
}
