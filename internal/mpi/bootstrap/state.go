// Package bootstrap is the protocol by which the processes of a job find each other. It is a state
// machine with no I/O and no clock.
//
// Every candidate leads, and broadcasts beacons, until it hears of one with a lower name; then it
// applies to that one and falls silent. A leader with enough applicants proposes a roster. A
// candidate accepts one roster at a time, and the run starts once all of its members have. Those
// left over are released, and wait for another run.
//
// A long roster is broadcast once, and its proposal only names it. Sent to each member, it would cost
// the leader bytes that grow with the square of their number.
package bootstrap

import (
	"maps"
	"slices"
)

// shortRoster is the most members that a leader lists in every proposal.
const shortRoster = 8

// A State is one candidate's state.
type State struct {
	self    Candidate
	leader  ID
	beacon  Message // the leader's latest
	roster  Roster  // proposed or accepted
	started bool
	urgent  bool
	refusal string
	outbox  []Message

	// Only a follower has these.
	listed  Roster // the latest whose members the leader has made known
	offered uint64 // the run of a proposal that waits for its members
	waited  int    // ticks since

	// Only a leader has these.
	applicants map[ID]Candidate // itself included
	awaited    map[ID]bool      // whose answer to Propose or Recheck is missing
	claims     map[int]ID       // who last claimed an index
	doubt      bool             // some applicants may be in conflict
	rechecked  bool
	proposals  uint64
}

// New returns the state of a candidate that knows no other.
func New(self Candidate) *State {
	s := &State{self: self}
	s.lead()
	return s
}

// Outbox returns the messages to send, once.
func (s *State) Outbox() []Message {
	out := s.outbox
	s.outbox = nil
	return out
}

// Roster returns the roster that the candidate is bound to, if any. Its members may start as soon
// as the outbox is sent.
func (s *State) Roster() Roster { return s.roster }

// Started reports whether the roster is final.
func (s *State) Started() bool { return s.started }

// Refusal says why the job cannot start, if so. Told reports whether every candidate that is
// expected has been told; until then a leader had better stay a little, for the latecomers.
func (s *State) Refusal() (reason string, told bool) {
	for _, c := range s.applicants {
		if c.Nodes > len(s.applicants) {
			return s.refusal, false
		}
	}
	return s.refusal, true
}

// Present returns how many candidates have come, and the names of the first few.
func (s *State) Present() (count int, names []string) {
	if !s.leads() {
		return s.beacon.Count, s.beacon.Present
	}
	const few = 16
	for _, c := range s.sorted()[:min(len(s.applicants), few)] {
		names = append(names, c.ID.Name)
	}
	return len(s.applicants), names
}

// Contacts returns the candidates whose loss must be reported with Lost.
func (s *State) Contacts() []ID {
	if !s.leads() {
		return []ID{s.leader}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.applicants)), func(id ID) bool { return id == s.self.ID })
}

// Tick makes up for lost broadcasts: a leader repeats its beacon, and a follower that has waited from
// one tick to the next for a roster's members asks for them.
func (s *State) Tick() {
	if s.waited++; s.offered != 0 && s.waited == 2 {
		s.send(s.leader, Message{Kind: Fetch, Roster: Roster{Run: s.offered}})
	}
	if s.urgent = false; s.leads() && !s.started {
		count, names := s.Present()
		s.send(ID{}, Message{Kind: Beacon, Refusal: s.refusal, Count: count, Present: names})
	}
}

// Urgent reports whether some candidate is waiting for this one's next Tick. A short random delay
// before it lets most candidates hear a better leader first, and so never broadcast at all.
func (s *State) Urgent() bool { return s.urgent && s.leads() }

// Lost reports that messages to or from a node may have been lost.
func (s *State) Lost(node uint64) {
	for _, id := range s.Contacts() {
		if id.Node == node && !s.started {
			s.part(id)
		}
	}
}

// Leave gives up, and tells those who count on this candidate.
func (s *State) Leave() {
	if !s.started {
		s.resign(Message{})
	}
}

// Step handles a message.
func (s *State) Step(m Message) {
	from := m.From.ID
	switch {
	case !m.From.valid() || from == s.self.ID:
	case s.started:
		s.outbox = append(s.outbox, Absent(m)...)
	case m.Kind == Beacon:
		s.hear(m)
	case from == s.leader:
		s.stepFollower(m)
	case s.leads():
		s.stepLeader(m)
	default:
		if m.Kind == Apply {
			s.refer(from)
		}
		s.outbox = append(s.outbox, Absent(m)...)
	}
}

// Absent returns the answer to a message whose addressee has no use for it, or has left.
func Absent(m Message) []Message {
	answer := Message{From: Candidate{ID: m.To, Nodes: 1}, To: m.From.ID}
	switch m.Kind {
	case Apply:
		answer.Kind = Release
	case Propose, Recheck:
		answer.Kind = Withdraw
	default:
		return nil
	}
	return []Message{answer}
}

func (s *State) leads() bool { return s.leader == s.self.ID }

func (s *State) send(to ID, m Message) {
	if to != s.self.ID {
		m.From, m.To = s.self, to
		s.outbox = append(s.outbox, m)
	}
}

// refer passes on the leader's beacon, so that its hearer need not start afresh.
func (s *State) refer(to ID) {
	if m := s.beacon; !s.leads() && to != s.self.ID && to != s.leader {
		m.To = to
		s.outbox = append(s.outbox, m)
	}
}

func (s *State) sorted() []Candidate {
	return slices.SortedFunc(maps.Values(s.applicants), func(a, b Candidate) int { return a.ID.compare(b.ID) })
}

func (s *State) lead() {
	s.leader, s.roster, s.offered = s.self.ID, Roster{}, 0
	s.claims, s.doubt = map[int]ID{s.self.Index: s.self.ID}, false
	s.applicants = map[ID]Candidate{s.self.ID: s.self}
	s.awaited, s.rechecked = map[ID]bool{}, false
	s.urgent = true
}

// resign leaves the present leader, or the applicants, for the sender of a beacon if there is one.
func (s *State) resign(better Message) {
	s.send(s.leader, Message{Kind: Withdraw})
	if better.Kind == Beacon {
		s.leader, s.beacon = better.From.ID, better
	}
	for _, c := range s.sorted() {
		s.refer(c.ID)
		s.send(c.ID, Message{Kind: Release})
	}
	s.applicants, s.roster, s.offered = nil, Roster{}, 0
}

// hear follows the sender of a beacon if it is the better leader. One that refuses the job is
// better than any other, so that all candidates fail.
func (s *State) hear(m Message) {
	free := s.roster.Run == 0 && s.refusal == ""
	switch from := m.From.ID; {
	case from == s.leader:
		s.beacon = m
	case free && (m.Refusal != "" || from.compare(s.leader) < 0):
		s.resign(m)
		s.send(from, Message{Kind: Apply})
	default:
		s.urgent = true
	}
}

// stepFollower handles a message from the leader.
func (s *State) stepFollower(m Message) {
	switch m.Kind {
	case Release:
		s.part(s.leader)
	case Recheck:
		s.send(s.leader, Message{Kind: Apply})
	case Propose:
		s.offered, s.waited = m.Roster.Run, 0
		s.consider(m.Roster)
	case List:
		s.consider(m.Roster)
	case Cancel:
		s.roster, s.offered = Roster{}, 0
	case Start:
		s.started = s.roster.Run != 0 && s.roster.Run == m.Roster.Run
	case Refuse:
		s.refusal = m.Refusal
	default:
		s.outbox = append(s.outbox, Absent(m)...)
	}
}

// consider notes a roster's members, if it has them, and accepts the proposal once it knows whom that
// is about. A broadcast keeps no order with the proposal, so either may come first.
func (s *State) consider(r Roster) {
	if len(r.Members) == s.self.Nodes && r.has(s.self.ID) {
		s.listed = r
	}
	if s.offered != 0 && s.offered == s.listed.Run {
		s.roster, s.offered = s.listed, 0
		s.send(s.leader, Message{Kind: Accept, Roster: Roster{Run: s.roster.Run}})
	}
}
