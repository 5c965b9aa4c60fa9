package rendezvous

// A Side is an Acceptor or a Joiner.
type Side interface {
	// Tick repeats what is broadcast. The first one starts the side.
	Tick()
	// Step handles a message.
	Step(m Message)
	// Lost reports that messages to or from a node may have been lost.
	Lost(node uint64)
	// Leave gives up. A joiner that is bound may be admitted all the same.
	Leave()
	// Contacts returns the parties whose loss must be reported with Lost.
	Contacts() []ID
	// Outbox returns the messages to send, once.
	Outbox() []Message
	// Outcome returns how the side has ended, or one whose End is Waiting.
	Outcome() Outcome
}

// An End says how a side has ended.
type End uint8

// Only Met makes a communicator.
const (
	Waiting End = iota
	Met         // Groups has the acceptor's group and then its joiners'
	Left        // after Leave, and no acceptor counts on it
	Refused     // its rank Rank is in the communicator already
	InDoubt     // it lost the acceptor that it was bound to, which may have counted it in
)

// An Outcome is an End with its details.
type Outcome struct {
	End    End
	Groups []Group
	Rank   int
}

// side is what acceptors and joiners have in common.
type side struct {
	self    Party
	group   Group
	outcome Outcome
	outbox  []Message
}

func newSide(id ID, since int64, group Group) side {
	return side{self: Party{id, since, len(group.World)}, group: group}
}

func (s *side) Outcome() Outcome { return s.outcome }

func (s *side) Outbox() []Message {
	out := s.outbox
	s.outbox = nil
	return out
}

func (s *side) waiting() bool { return s.outcome.End == Waiting }

func (s *side) send(to ID, m Message) {
	m.From, m.To = s.self, to
	s.outbox = append(s.outbox, m)
}

func (s *side) broadcast(m Message) { s.send(ID{}, m) }

func (s *side) decline(m Message) { s.outbox = append(s.outbox, Absent(m)...) }
