// Package lobby is the protocol by which the processes of a job find each other. It is a state
// machine with no I/O and no clock.
//
// Every candidate leads, and broadcasts beacons, until it hears of one with a lower name; then it
// applies to that one and falls silent. A leader with enough applicants proposes a roster. A
// candidate accepts one roster at a time, and the run starts once all of its members have. Those
// left over are released, and wait for another run.
package lobby

import (
	"maps"
	"slices"
)

// A Lobby is one candidate's state.
type Lobby struct {
	self    Candidate
	leader  ID
	beacon  Message // the leader's latest
	roster  Roster  // proposed or accepted
	started bool
	urgent  bool
	refusal string
	outbox  []Message

	// Only a leader has these.
	applicants map[ID]Candidate // itself included
	awaited    map[ID]bool      // whose answer to Propose or Recheck is missing
	rechecked  bool
	proposals  uint64
}

// New returns the state of a candidate that knows no other.
func New(self Candidate) *Lobby {
	l := &Lobby{self: self}
	l.lead()
	return l
}

// Outbox returns the messages to send, once.
func (l *Lobby) Outbox() []Message {
	out := l.outbox
	l.outbox = nil
	return out
}

// Roster returns the roster that the candidate is bound to, if any. Its members may start as soon
// as the outbox is sent.
func (l *Lobby) Roster() Roster { return l.roster }

// Started reports whether the roster is final.
func (l *Lobby) Started() bool { return l.started }

// Refusal says why the job cannot start, if so. Told reports whether every candidate that is
// expected has been told; until then a leader had better stay a little, for the latecomers.
func (l *Lobby) Refusal() (reason string, told bool) {
	for _, c := range l.applicants {
		if c.Nodes > len(l.applicants) {
			return l.refusal, false
		}
	}
	return l.refusal, true
}

// Present returns how many candidates have come, and the names of the first few.
func (l *Lobby) Present() (count int, names []string) {
	if !l.leads() {
		return l.beacon.Count, l.beacon.Present
	}
	const few = 16
	for _, c := range l.sorted()[:min(len(l.applicants), few)] {
		names = append(names, c.ID.Name)
	}
	return len(l.applicants), names
}

// Contacts returns the candidates whose loss must be reported with Lost.
func (l *Lobby) Contacts() []ID {
	if !l.leads() {
		return []ID{l.leader}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.applicants)), func(id ID) bool { return id == l.self.ID })
}

// Tick lets a leader repeat its beacon, since a broadcast may be lost.
func (l *Lobby) Tick() {
	if l.urgent = false; l.leads() && !l.started {
		count, names := l.Present()
		l.send(ID{}, Message{Kind: Beacon, Refusal: l.refusal, Count: count, Present: names})
	}
}

// Urgent reports whether some candidate is waiting for this one's next Tick. A short random delay
// before it lets most candidates hear a better leader first, and so never broadcast at all.
func (l *Lobby) Urgent() bool { return l.urgent && l.leads() }

// Lost reports that messages to or from a node may have been lost.
func (l *Lobby) Lost(node uint64) {
	for _, id := range l.Contacts() {
		if id.Node == node && !l.started {
			l.part(id)
		}
	}
}

// Leave gives up, and tells those who count on this candidate.
func (l *Lobby) Leave() {
	if !l.started {
		l.resign(Message{})
	}
}

// Step handles a message.
func (l *Lobby) Step(m Message) {
	from := m.From.ID
	switch {
	case !m.From.valid() || from == l.self.ID:
	case l.started:
		l.outbox = append(l.outbox, Absent(m)...)
	case m.Kind == Beacon:
		l.hear(m)
	case from == l.leader:
		l.obey(m)
	case l.leads():
		l.moderate(m)
	default:
		if m.Kind == Apply {
			l.refer(from)
		}
		l.outbox = append(l.outbox, Absent(m)...)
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

func (l *Lobby) leads() bool { return l.leader == l.self.ID }

func (l *Lobby) send(to ID, m Message) {
	if to != l.self.ID {
		m.From, m.To = l.self, to
		l.outbox = append(l.outbox, m)
	}
}

// refer passes on the leader's beacon, so that its hearer need not start afresh.
func (l *Lobby) refer(to ID) {
	if m := l.beacon; !l.leads() && to != l.self.ID && to != l.leader {
		m.To = to
		l.outbox = append(l.outbox, m)
	}
}

func (l *Lobby) sorted() []Candidate {
	return slices.SortedFunc(maps.Values(l.applicants), func(a, b Candidate) int { return a.ID.compare(b.ID) })
}

func (l *Lobby) lead() {
	l.leader, l.roster = l.self.ID, Roster{}
	l.applicants = map[ID]Candidate{l.self.ID: l.self}
	l.awaited, l.rechecked = map[ID]bool{}, false
	l.urgent = true
}

// resign leaves the present leader, or the applicants, for the sender of a beacon if there is one.
func (l *Lobby) resign(better Message) {
	l.send(l.leader, Message{Kind: Withdraw})
	if better.Kind == Beacon {
		l.leader, l.beacon = better.From.ID, better
	}
	for _, c := range l.sorted() {
		l.refer(c.ID)
		l.send(c.ID, Message{Kind: Release})
	}
	l.applicants, l.roster = nil, Roster{}
}

// hear follows the sender of a beacon if it is the better leader. One that refuses the job is
// better than any other, so that all candidates fail.
func (l *Lobby) hear(m Message) {
	free := l.roster.Run == 0 && l.refusal == ""
	switch from := m.From.ID; {
	case from == l.leader:
		l.beacon = m
	case free && (m.Refusal != "" || from.compare(l.leader) < 0):
		l.resign(m)
		l.send(from, Message{Kind: Apply})
	default:
		l.urgent = true
	}
}

// obey handles a message from the leader.
func (l *Lobby) obey(m Message) {
	switch m.Kind {
	case Release:
		l.part(l.leader)
	case Recheck:
		l.send(l.leader, Message{Kind: Apply})
	case Propose:
		if len(m.Roster.Members) == l.self.Nodes && m.Roster.has(l.self.ID) {
			l.roster = m.Roster
			l.send(l.leader, Message{Kind: Accept, Roster: Roster{Run: m.Roster.Run}})
		}
	case Cancel:
		l.roster = Roster{}
	case Start:
		l.started = l.roster.Run != 0 && l.roster.Run == m.Roster.Run
	case Refuse:
		l.refusal = m.Refusal
	default:
		l.outbox = append(l.outbox, Absent(m)...)
	}
}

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
		l.advance()
	case m.Kind == Accept && l.roster.Run != 0 && m.Roster.Run == l.roster.Run:
		delete(l.awaited, from)
		l.advance()
	case m.Kind == Withdraw:
		l.part(from)
	default:
		l.outbox = append(l.outbox, Absent(m)...)
	}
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
	if len(l.awaited) > 0 {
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
		l.proposals++
		l.roster = Roster{Run: l.self.ID.Ticket + l.proposals, Members: arrange(l.choose(candidates))}
		for _, member := range l.roster.Members {
			l.ask(member.ID, Message{Kind: Propose, Roster: l.roster})
		}
	}
	l.rechecked = reason != ""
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
