package lobby

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/fault"
	"github.com/troupe/troupe/internal/wire"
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
	Members Members
}

// A Member is a candidate that has been given a place.
type Member struct {
	ID      ID
	ViaNATS bool
}

// Members has a compact encoding, since a leader sends the whole list to each of them.
type Members []Member

// MarshalBinary implements encoding.BinaryMarshaler.
func (ms Members) MarshalBinary() ([]byte, error) {
	var b []byte
	for _, m := range ms {
		b = wire.AppendID(wire.AppendID(wire.AppendString(b, m.ID.Name), m.ID.Node), m.ID.Ticket)
		b = wire.AppendBool(b, m.ViaNATS)
	}
	return b, nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (ms *Members) UnmarshalBinary(b []byte) error {
	r := wire.Read(b)
	for *ms = nil; r.Len() > 0; {
		*ms = append(*ms, Member{ID{r.Text(), r.ID(), r.ID()}, r.Bool()})
	}
	return r.Err()
}

// A Kind says what a Message means.
type Kind uint8

// The kinds of message. All but a broadcast Beacon arrive in order, unless a node is lost.
const (
	Beacon   Kind = iota + 1 // from a leader: apply to me, unless you know a better one
	Apply                    // to a leader: count me in
	Withdraw                 // to a leader: count me out
	Release                  // from a leader: I do not lead you
	Recheck                  // from a leader: apply again, to show that you are alive
	Propose                  // from a leader: will you run with this roster?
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
func arrange(candidates []Candidate) Members {
	members := make(Members, len(candidates))
	var unplaced Members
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

func (r Roster) has(id ID) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.ID == id })
}

func (c Candidate) valid() bool {
	return c.ID.Ticket != 0 && c.Nodes > 0 && c.Index >= AnyIndex && c.Index < c.Nodes
}
