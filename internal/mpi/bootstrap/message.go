package bootstrap

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// An ID names one attempt, by one process, to start a job.
type ID struct {
	Name   string // of the node
	Node   uint64 // its incarnation
	Ticket uint64 // random
}

func (a ID) compare(b ID) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Ticket, b.Ticket))
}

// AnyIndex is the Index of a candidate that takes the place that its name gives it.
const AnyIndex = -1

// A Candidate is a process that wants to run a job, with its idea of that job.
type Candidate struct {
	ID          ID
	Size, Nodes int
	Placement   uint64 // a hash of the explicit placement, or 0
	Survive     bool
	Index       int
	ViaNATS     bool
}

// A Roster lists the processes of one run by node index.
type Roster struct {
	Run     uint64 // 0 in the zero Roster only
	Members []Member
}

// A Member is a candidate that has been given a place.
type Member struct {
	ID      ID
	ViaNATS bool
}

// A Kind says what a Message means.
type Kind uint8

// The kinds of message. All but broadcasts arrive in order, unless a node is lost.
const (
	Beacon   Kind = iota + 1 // from a leader: apply to me, unless you know a better one
	Apply                    // to a leader: count me in
	Withdraw                 // to a leader: count me out
	Release                  // from a leader: I do not lead you
	Recheck                  // from a leader: apply again, to show that you are alive
	Propose                  // from a leader: will you run with this roster?
	List                     // from a leader: these are that roster's members
	Fetch                    // to a leader: I have missed the List
	Accept                   // to a leader: yes, and with no other
	Cancel                   // from a leader: that roster is off
	Start                    // from a leader: all have accepted
	Refuse                   // from a leader: the candidates disagree
)

// A Message goes from one candidate to another.
type Message struct {
	Kind    Kind
	From    Candidate
	To      ID // zero for a broadcast
	Roster  Roster
	Refusal string   // Beacon and Refuse
	Present []string // Beacon: names of the candidates so far, cut short when many
	Count   int      // Beacon: how many those are
}

// Append appends m's encoding to b.
func Append(b []byte, m Message) []byte {
	c := m.From
	b = appendID(appendID(append(b, byte(m.Kind)), m.To), c.ID)
	b = wire.AppendSigned(wire.AppendInt(wire.AppendInt(b, c.Size), c.Nodes), c.Index)
	b = wire.AppendBool(wire.AppendBool(wire.AppendUint(b, c.Placement), c.Survive), c.ViaNATS)
	b = wire.AppendInt(wire.AppendUint(b, m.Roster.Run), len(m.Roster.Members))
	for _, member := range m.Roster.Members {
		b = wire.AppendBool(appendID(b, member.ID), member.ViaNATS)
	}
	b = wire.AppendInt(b, len(m.Present))
	for _, name := range m.Present {
		b = wire.AppendString(b, name)
	}
	return wire.AppendInt(wire.AppendString(b, m.Refusal), m.Count)
}

// Parse is the reverse of Append. It fails with [wire.ErrMalformed].
func Parse(b []byte) (Message, error) {
	r := wire.Read(b)
	m := Message{Kind: Kind(r.Byte()), To: readID(&r)}
	m.From = Candidate{
		ID: readID(&r), Size: r.Int(), Nodes: r.Int(), Index: r.Signed(),
		Placement: r.Uint(), Survive: r.Bool(), ViaNATS: r.Bool(),
	}
	m.Roster.Run = r.Uint()
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		m.Roster.Members = append(m.Roster.Members, Member{readID(&r), r.Bool()})
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		m.Present = append(m.Present, r.Text())
	}
	m.Refusal, m.Count = r.Text(), r.Int()
	return m, r.Err()
}

func appendID(b []byte, id ID) []byte {
	return wire.AppendID(wire.AppendID(wire.AppendString(b, id.Name), id.Node), id.Ticket)
}

func readID(r *wire.Reader) ID { return ID{r.Text(), r.ID(), r.ID()} }

func (r Roster) has(id ID) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.ID == id })
}

func (c Candidate) valid() bool {
	return c.ID.Ticket != 0 && c.Nodes > 0 && c.Index >= AnyIndex && c.Index < c.Nodes
}
