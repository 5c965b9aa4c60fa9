package bootstrap

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// A hall runs states over a network that keeps each pair's order and loses some broadcasts.
type hall struct {
	random   *rand.Rand
	states   []*State
	gone     map[int]bool
	flying   []Message
	sent     map[uint64]int // bytes, by node
	lossless bool
}

func candidate(i, nodes int) Candidate {
	id := ID{Name: fmt.Sprintf("n%02d", i), Node: uint64(i), Ticket: uint64(i+1) << 32}
	return Candidate{ID: id, Size: 8, Nodes: nodes, Index: AnyIndex}
}

func newHall(seed uint64, count, nodes int, change func(i int, c *Candidate)) *hall {
	h := &hall{random: rand.New(rand.NewPCG(seed, 0)), gone: map[int]bool{}, sent: map[uint64]int{}}
	for i := range count {
		c := candidate(i, nodes)
		change(i, &c)
		h.states = append(h.states, New(c))
	}
	return h
}

func (h *hall) collect(s *State) {
	for _, m := range s.Outbox() {
		h.sent[s.self.ID.Node] += len(Append(nil, m))
		if m.To != (ID{}) {
			h.flying = append(h.flying, m)
			continue
		}
		for _, to := range h.states {
			if h.lossless || h.random.IntN(3) > 0 {
				m.To = ID{Node: to.self.ID.Node} // no ticket: still a broadcast
				h.flying = append(h.flying, m)
			}
		}
	}
}

func (h *hall) run(steps int) {
	for range steps {
		if len(h.flying) == 0 || h.random.IntN(50) == 0 {
			if i := h.random.IntN(len(h.states)); !h.gone[i] {
				h.states[i].Tick()
				h.collect(h.states[i])
			}
			continue
		}
		pick := h.flying[h.random.IntN(len(h.flying))]
		at := slices.IndexFunc(h.flying, func(m Message) bool { return m.From.ID == pick.From.ID && m.To == pick.To })
		m := h.flying[at]
		h.flying = slices.Delete(h.flying, at, at+1)
		to := int(m.To.Node)
		if m.To.Ticket == 0 {
			m.To = ID{}
		}
		if h.gone[to] {
			h.flying = append(h.flying, Absent(m)...)
			continue
		}
		h.states[to].Step(m)
		h.collect(h.states[to])
	}
}

func TestEveryRunIsWholeAndTheSurplusWaits(t *testing.T) {
	for seed := range uint64(testkit.Size(48, 300)) {
		count, nodes := 2+int(seed%8), 2+int(seed%3)
		if seed%5 == 0 { // rosters that are broadcast
			count, nodes = count+shortRoster, nodes+shortRoster
		}
		h := newHall(seed, count, nodes, func(int, *Candidate) {})
		h.run(h.random.IntN(30))
		if i := h.random.IntN(count); h.states[i].Roster().Run == 0 {
			h.states[i].Leave()
			h.collect(h.states[i])
			h.gone[i] = true
			count--
		}
		h.run(500 * count)
		started := 0
		for _, s := range h.states {
			if !s.Started() {
				continue
			}
			started++
			for _, member := range s.Roster().Members {
				if other := h.states[member.ID.Node]; !other.Started() || other.Roster().Run != s.Roster().Run {
					t.Fatalf("seed %d: %s runs without %s", seed, s.self.ID.Name, member.ID.Name)
				}
			}
		}
		if want := count / nodes * nodes; started != want {
			t.Fatalf("seed %d: %d of %d started in runs of %d", seed, started, count, nodes)
		}
	}
}

func TestALeadersBytesGrowOnlyWithItsRoster(t *testing.T) {
	const nodes = 200
	h := newHall(1, nodes, nodes, func(int, *Candidate) {})
	h.lossless = true
	leader := h.states[0]
	leader.Tick()
	for h.collect(leader); len(h.flying) > 0; h.flying = h.flying[1:] {
		to := h.states[h.flying[0].To.Node]
		to.Step(h.flying[0])
		h.collect(to)
	}
	if slices.ContainsFunc(h.states, func(s *State) bool { return !s.Started() }) {
		t.Fatal("not all have started")
	}
	if sent, roster := h.sent[0], len(Append(nil, Message{Roster: leader.Roster()})); sent > 8*roster {
		t.Errorf("the leader sent %d bytes for a roster of %d", sent, roster)
	}
}

func TestMessagesSurviveEncodingAndPartsOfThemAreRefused(t *testing.T) {
	from := candidate(3, 5)
	from.Placement, from.Survive, from.ViaNATS = 1<<63, true, true
	want := Message{
		Kind: Refuse, From: from, To: candidate(4, 5).ID, Roster: Roster{7, []Member{{from.ID, true}}},
		Refusal: "no", Present: []string{"a", ""}, Count: 9,
	}
	b := Append(nil, want)
	if got, err := Parse(b); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	for n := range b {
		if _, err := Parse(b[:n]); err == nil {
			t.Errorf("the first %d of %d bytes passed for a message", n, len(b))
		}
	}
}

func TestCandidatesThatDisagreeAllFail(t *testing.T) {
	for want, change := range map[string]func(i int, c *Candidate){
		"size":          func(i int, c *Candidate) { c.Size += i / 2 },
		"node count":    func(i int, c *Candidate) { c.Nodes += i / 2 },
		"placement":     func(i int, c *Candidate) { c.Placement = uint64(i / 2) },
		"claim index 0": func(i int, c *Candidate) { c.Index = i % 2 },
	} {
		for seed := range uint64(50) {
			h := newHall(seed, 3, 3, change)
			h.run(500)
			for _, s := range h.states {
				if reason, _ := s.Refusal(); !strings.Contains(reason, want) {
					t.Fatalf("seed %d: %s was told %q, want %q", seed, s.self.ID.Name, reason, want)
				}
			}
		}
	}
}

func TestReplacementMayClaimTheIndexOfADeadApplicant(t *testing.T) {
	dead, replacement := candidate(1, 3), candidate(2, 3)
	dead.Index, replacement.Index = 1, 1
	s := New(candidate(0, 3))
	for range 2 { // the second application answers the recheck
		s.Step(Message{Kind: Apply, From: replacement})
		if len(s.Contacts()) == 1 {
			s.Step(Message{Kind: Apply, From: dead})
		}
	}
	s.Lost(dead.ID.Node)
	s.Step(Message{Kind: Apply, From: candidate(3, 3)})
	if reason, _ := s.Refusal(); reason != "" || s.Roster().Members[1].ID != replacement.ID {
		t.Errorf("refusal %q, roster %v", reason, s.Roster())
	}
}
