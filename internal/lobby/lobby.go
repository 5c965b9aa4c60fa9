// Package lobby is the protocol by which the processes of a job find each other. It is a state
// machine with no I/O and no clock.
//
// Every candidate leads, and broadcasts beacons, until it hears of one with a lower name; then it
// applies to that one and falls silent. A leader with enough applicants proposes a roster. A
// candidate accepts one roster at a time, and the run starts once all of its members have. Those
// left over are released, and wait for another run.
//
// A long roster is broadcast once, and its proposal only names it. Sent to each member, it would cost
// the leader bytes that grow with the square of their number.
package lobby

import (
	"maps"
	"slices"
)

// shortRoster is the most members that a leader lists in every proposal.
const shortRoster = 8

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

// Tick makes up for lost broadcasts: a leader repeats its beacon, and a follower that has waited from
// one tick to the next for a roster's members asks for them.
func (l *Lobby) Tick() {
	if l.waited++; l.offered != 0 && l.waited == 2 {
		l.send(l.leader, Message{Kind: Fetch, Roster: Roster{Run: l.offered}})
	}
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
	l.leader, l.roster, l.offered = l.self.ID, Roster{}, 0
	l.claims, l.doubt = map[int]ID{l.self.Index: l.self.ID}, false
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
	l.applicants, l.roster, l.offered = nil, Roster{}, 0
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
		l.offered, l.waited = m.Roster.Run, 0
		l.consider(m.Roster)
	case List:
		l.consider(m.Roster)
	case Cancel:
		l.roster, l.offered = Roster{}, 0
	case Start:
		l.started = l.roster.Run != 0 && l.roster.Run == m.Roster.Run
	case Refuse:
		l.refusal = m.Refusal
	default:
		l.outbox = append(l.outbox, Absent(m)...)
	}
}

// consider notes a roster's members, if it has them, and accepts the proposal once it knows whom that
// is about. A broadcast keeps no order with the proposal, so either may come first.
func (l *Lobby) consider(r Roster) {
	if len(r.Members) == l.self.Nodes && r.has(l.self.ID) {
		l.listed = r
	}
	if l.offered != 0 && l.offered == l.listed.Run {
		l.roster, l.offered = l.listed, 0
		l.send(l.leader, Message{Kind: Accept, Roster: Roster{Run: l.roster.Run}})
	}
}
