package lobby

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/fault"
)

// moderate handles a message to the leader.
func (l *Lobby) moderate(m Message) {
	switch from := m.From.ID; {
	case m.Kind == Apply && l.refusal != "":
		l.applicants[from] = m.From
		l.send(from, Message{Kind: Refuse, Refusal: l.refusal})
	case m.Kind == Apply:
		l.applicants[from], l.urgent = m.From, true // the next beacon tells all how many are missing
		if l.roster.Run == 0 {
			delete(l.awaited, from)
		}
		l.vet(m.From)
		l.advance()
	case m.Kind == Fetch && l.awaited[from] && m.Roster.Run == l.roster.Run:
		l.send(from, Message{Kind: List, Roster: l.roster})
	case m.Kind == Accept && l.roster.Run != 0 && m.Roster.Run == l.roster.Run:
		delete(l.awaited, from)
		l.advance()
	case m.Kind == Withdraw:
		l.part(from)
	default:
		l.outbox = append(l.outbox, Absent(m)...)
	}
}

// vet looks at one applicant, which spares comparing all of them whenever one comes.
func (l *Lobby) vet(c Candidate) {
	rival, claimed := l.claims[c.Index]
	l.claims[c.Index] = c.ID
	l.doubt = l.doubt || claimed && c.Index != AnyIndex && rival != c.ID || conflict([]Candidate{l.self, c}) != ""
}

// part goes on without a leader or an applicant.
func (l *Lobby) part(id ID) {
	switch {
	case l.refusal != "":
	case id == l.leader:
		l.lead()
	default:
		delete(l.applicants, id)
		delete(l.awaited, id)
		if l.roster.has(id) {
			for _, c := range l.roster.Members {
				l.send(c.ID, Message{Kind: Cancel})
			}
			l.roster = Roster{}
			clear(l.awaited)
		}
		l.advance()
	}
}

// advance takes a leader's next step, once nobody's answer is missing.
func (l *Lobby) advance() {
	if len(l.awaited) > 0 || len(l.applicants) < l.self.Nodes && !l.doubt {
		return
	}
	candidates := l.sorted()
	if l.roster.Run != 0 {
		l.start(candidates)
		return
	}
	reason := conflict(candidates)
	switch {
	case reason != "" && !l.rechecked:
		// One of them may be dead, and the other its replacement.
		for _, c := range candidates {
			l.ask(c.ID, Message{Kind: Recheck})
		}
	case reason != "":
		l.refusal = reason
		for _, c := range candidates {
			l.send(c.ID, Message{Kind: Refuse, Refusal: reason})
		}
	case len(candidates) >= l.self.Nodes:
		l.propose(arrange(l.choose(candidates)))
	}
	l.rechecked = reason != ""
}

func (l *Lobby) propose(members []Member) {
	l.proposals++
	l.roster = Roster{Run: l.self.ID.Ticket + l.proposals, Members: members}
	proposal := Message{Kind: Propose, Roster: l.roster}
	if len(members) > shortRoster {
		l.send(ID{}, Message{Kind: List, Roster: l.roster})
		proposal.Roster.Members = nil
	}
	for _, member := range members {
		l.ask(member.ID, proposal)
	}
}

// choose returns the leader and as many of the lowest-named others as the job needs, sorted.
func (l *Lobby) choose(candidates []Candidate) []Candidate {
	others := l.self.Nodes - 1
	return slices.DeleteFunc(candidates, func(c Candidate) bool {
		if c.ID == l.self.ID {
			return false
		}
		others--
		return others < 0
	})
}

func (l *Lobby) ask(whom ID, m Message) {
	if whom != l.self.ID {
		l.send(whom, m)
		l.awaited[whom] = true
	}
}

func (l *Lobby) start(candidates []Candidate) {
	l.started = true
	for _, c := range candidates {
		if l.roster.has(c.ID) {
			l.send(c.ID, Message{Kind: Start, Roster: Roster{Run: l.roster.Run}})
		} else {
			l.send(c.ID, Message{Kind: Release})
		}
	}
}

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
			return fmt.Sprintf("nodes disagree on their indices: %q and %q both claim index %d", other, b, c.Index)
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
