package bootstrap

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// stepLeader handles a message to the leader.
func (s *State) stepLeader(m Message) {
	switch from := m.From.ID; {
	case m.Kind == Apply && s.refusal != "":
		s.applicants[from] = m.From
		s.send(from, Message{Kind: Refuse, Refusal: s.refusal})
	case m.Kind == Apply:
		s.applicants[from], s.urgent = m.From, true // the next beacon tells all how many are missing
		if s.roster.Run == 0 {
			delete(s.awaited, from)
		}
		s.vet(m.From)
		s.advance()
	case m.Kind == Fetch && s.awaited[from] && m.Roster.Run == s.roster.Run:
		s.send(from, Message{Kind: List, Roster: s.roster})
	case m.Kind == Accept && s.roster.Run != 0 && m.Roster.Run == s.roster.Run:
		delete(s.awaited, from)
		s.advance()
	case m.Kind == Withdraw:
		s.part(from)
	default:
		s.outbox = append(s.outbox, Absent(m)...)
	}
}

// vet looks at one applicant, which spares comparing all of them whenever one comes.
func (s *State) vet(c Candidate) {
	rival, claimed := s.claims[c.Index]
	s.claims[c.Index] = c.ID
	s.doubt = s.doubt || claimed && c.Index != AnyIndex && rival != c.ID || conflict([]Candidate{s.self, c}) != ""
}

// part goes on without a leader or an applicant.
func (s *State) part(id ID) {
	switch {
	case s.refusal != "":
	case id == s.leader:
		s.lead()
	default:
		delete(s.applicants, id)
		delete(s.awaited, id)
		if s.roster.has(id) {
			for _, c := range s.roster.Members {
				s.send(c.ID, Message{Kind: Cancel})
			}
			s.roster = Roster{}
			clear(s.awaited)
		}
		s.advance()
	}
}

// advance takes a leader's next step, once nobody's answer is missing.
func (s *State) advance() {
	if len(s.awaited) > 0 || len(s.applicants) < s.self.Nodes && !s.doubt {
		return
	}
	candidates := s.sorted()
	if s.roster.Run != 0 {
		s.start(candidates)
		return
	}
	reason := conflict(candidates)
	switch {
	case reason != "" && !s.rechecked:
		// One of them may be dead, and the other its replacement.
		for _, c := range candidates {
			s.ask(c.ID, Message{Kind: Recheck})
		}
	case reason != "":
		s.refusal = reason
		for _, c := range candidates {
			s.send(c.ID, Message{Kind: Refuse, Refusal: reason})
		}
	case len(candidates) >= s.self.Nodes:
		s.propose(arrange(s.choose(candidates)))
	}
	s.rechecked = reason != ""
}

func (s *State) propose(members []Member) {
	s.proposals++
	s.roster = Roster{Run: s.self.ID.Ticket + s.proposals, Members: members}
	proposal := Message{Kind: Propose, Roster: s.roster}
	if len(members) > shortRoster {
		s.send(ID{}, Message{Kind: List, Roster: s.roster})
		proposal.Roster.Members = nil
	}
	for _, member := range members {
		s.ask(member.ID, proposal)
	}
}

// choose returns the leader and as many of the lowest-named others as the job needs, sorted.
func (s *State) choose(candidates []Candidate) []Candidate {
	others := s.self.Nodes - 1
	return slices.DeleteFunc(candidates, func(c Candidate) bool {
		if c.ID == s.self.ID {
			return false
		}
		others--
		return others < 0
	})
}

func (s *State) ask(whom ID, m Message) {
	if whom != s.self.ID {
		s.send(whom, m)
		s.awaited[whom] = true
	}
}

func (s *State) start(candidates []Candidate) {
	s.started = true
	for _, c := range candidates {
		if s.roster.has(c.ID) {
			s.send(c.ID, Message{Kind: Start, Roster: Roster{Run: s.roster.Run}})
		} else {
			s.send(c.ID, Message{Kind: Release})
		}
	}
}

// SameIndex starts the refusal of a job in which two candidates claim one index.
const SameIndex = "nodes disagree on their indices"

// conflict says why sorted candidates cannot run one job, or returns "".
func conflict(candidates []Candidate) string {
	first := candidates[0]
	claimed := map[int]string{}
	for _, c := range candidates {
		a, b := first.ID.Name, c.ID.Name
		other, taken := claimed[c.Index]
		switch {
		case c.Size != first.Size:
			return fmt.Sprintf("nodes disagree on the size: %q has %s, %q has %d", a, fault.Count(first.Size, "rank"), b, c.Size)
		case c.Nodes != first.Nodes:
			return fmt.Sprintf("nodes disagree on the node count: %q expects %s, %q expects %d", a, fault.Count(first.Nodes, "node"), b, c.Nodes)
		case c.Placement != first.Placement:
			return fmt.Sprintf("nodes disagree on the placement: %q and %q give Place different lists", a, b)
		case c.Survive != first.Survive:
			return fmt.Sprintf("nodes disagree on Survive: only one of %q and %q has it", a, b)
		case taken && c.Index != AnyIndex:
			return fmt.Sprintf("%s: %q and %q both claim index %d", SameIndex, other, b, c.Index)
		}
		claimed[c.Index] = b
	}
	return ""
}

// arrange gives each candidate the index that it claims, and the others the free ones in order.
func arrange(candidates []Candidate) []Member {
	members := make([]Member, len(candidates))
	var unplaced []Member
	for _, c := range candidates {
		if c.Index == AnyIndex {
			unplaced = append(unplaced, Member{c.ID, c.ViaNATS})
		} else {
			members[c.Index] = Member{c.ID, c.ViaNATS}
		}
	}
	for i := range members {
		if members[i].ID == (ID{}) {
			members[i], unplaced = unplaced[0], unplaced[1:]
		}
	}
	return members
}
