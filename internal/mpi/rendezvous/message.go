// Package rendezvous is the protocol by which groups of ranks meet under a name. It is a pair of
// state machines with no I/O and no clock: an [Acceptor] for the group that admits, and a [Joiner] for
// each that wants to join.
//
// An acceptor invites, and the joiners that are free answer. These are broadcasts, which may be lost, and
// bind nobody. Once enough have answered, the acceptor makes the earliest an offer, over links. A joiner
// is ready for one offer at a time, and is then bound until that acceptor commits or releases it. The
// acceptor decides when all that it wants are ready, so a joiner that has left or died is passed over.
//
// Acceptors that want the same joiners cannot block each other: a bound joiner keeps an older acceptor
// waiting and declines a younger one, and an acceptor that is left with too few releases all.
package rendezvous

import (
	"cmp"
	"math"
)

// An ID names one call of one group, and the node that speaks for it.
type ID struct {
	Name   string
	Node   uint64
	Ticket uint64
}

// A Party is an acceptor or a joiner.
type Party struct {
	ID    ID
	Since int64 // when it began to wait
	Size  int
}

// compare puts the earlier party first, alike on every node.
func (p Party) compare(other Party) int {
	return cmp.Or(cmp.Compare(p.Since, other.Since), cmp.Compare(p.ID.Ticket, other.ID.Ticket))
}

// A Group lists the ranks of a party.
type Group struct {
	Ticket    uint64
	Job       string // the name of its first rank's job
	Processes []Process
	ProcessOf []int // by rank, an index in Processes
	World     []int // by rank, its rank in its own job
}

// A Process is one node's share of one run of a job.
type Process struct {
	Name      string
	Node      uint64
	Run, Turn uint64
	ViaNATS   bool
}

// Valid reports whether a group that came from the network can be indexed.
func (g *Group) Valid() bool {
	if len(g.World) == 0 || len(g.World) != len(g.ProcessOf) {
		return false
	}
	for rank, process := range g.ProcessOf {
		if process < 0 || process >= len(g.Processes) || g.World[rank] < 0 || g.World[rank] > math.MaxInt32 {
			return false
		}
	}
	return true
}

type member struct {
	run, turn uint64
	world     int
}

// Overlap finds the first rank that is in an earlier group too, or twice in its own.
func Overlap(groups []Group) (group, rank int, found bool) {
	seen := map[member]bool{}
	for i, g := range groups {
		for rank, world := range g.World {
			p := g.Processes[g.ProcessOf[rank]]
			m := member{p.Run, p.Turn, world}
			if seen[m] {
				return i, rank, true
			}
			seen[m] = true
		}
	}
	return 0, 0, false
}

// A Kind says what a message means.
type Kind uint8

// The first three kinds are broadcast.
const (
	Invite    Kind = iota + 1 // to all joiners: who is waiting?
	Echo                      // to all acceptors, for the sender to hear: it times the discovery
	Available                 // to all acceptors: this joiner is free

	Offer    // to a joiner
	Ready    // to the acceptor, with the joiner's group
	Decline  // to the acceptor: the joiner is taken, or gone
	Withdraw // to the acceptor: the joiner, though ready, would rather leave
	Release  // to a joiner: the offer is void
	Refuse   // to a joiner: its rank Rank is in the communicator already
	Commit   // to a joiner, with all groups in order
)

// A Message goes to one party, or with a zero To is broadcast.
type Message struct {
	Kind   Kind
	From   Party
	To     ID
	Serial uint64 // of the offer or echo
	Rank   int
	Groups []Group
}

// Absent returns the answer to a message whose addressee has left.
func Absent(m Message) []Message {
	answer := Message{From: Party{ID: m.To}, To: m.From.ID, Serial: m.Serial}
	switch m.Kind {
	case Offer:
		answer.Kind = Decline
	case Ready, Withdraw:
		answer.Kind = Release
	default:
		return nil
	}
	return []Message{answer}
}
