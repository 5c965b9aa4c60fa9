package agree

import (
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A Ballot is what the ranks of one process, or of several, bring to a call.
type Ballot struct {
	Absent []int // ranks that returned without calling
	No     bool  // a rank has voted against

	// Some rank that called Shrink, and some that called Agree, if any did.
	Shrinker, Agreer []int
}

func (b *Ballot) add(other *Ballot) {
	b.Absent, b.No = append(b.Absent, other.Absent...), b.No || other.No
	if len(b.Shrinker) == 0 {
		b.Shrinker = other.Shrinker
	}
	if len(b.Agreer) == 0 {
		b.Agreer = other.Agreer
	}
}

// A Decision is the sum of the ballots, and the processes whose ballots are not in it.
type Decision struct {
	Ballot
	Retired, Evicted []int
}

// Excludes reports whether the decision leaves out all ranks of a process.
func (d *Decision) Excludes(p int) bool {
	return slices.Contains(d.Evicted, p) || slices.Contains(d.Retired, p)
}

// Unanimous reports whether every rank took part, and none voted against.
func (d *Decision) Unanimous() bool {
	return !d.No && len(d.Absent)+len(d.Retired)+len(d.Evicted) == 0
}

type kind byte

const (
	kindBallot     kind = iota + 1 // to the coordinator
	kindTrouble                    // from the coordinator: the arbiter has failed
	kindDecision                   // from the coordinator
	kindAck                        // of the decision
	kindRelease                    // from the coordinator: all know the decision
	kindRelay                      // the decision, from a process that has lost its coordinator
	kindWithdrawal                 // the sender counts itself as lost
)

type message struct {
	kind     kind
	lost     []int // by the sender
	ballot   Ballot
	decision *Decision
	trouble  error
}

func (a *Agreement) header(k kind) []byte {
	var lost []int
	for i, p := range a.processes {
		if p.lost && !p.retired {
			lost = append(lost, i)
		}
	}
	return wire.AppendInts([]byte{byte(k)}, lost)
}

func (b *Ballot) append(data []byte) []byte {
	data = wire.AppendBool(wire.AppendInts(data, b.Absent), b.No)
	return wire.AppendInts(wire.AppendInts(data, b.Shrinker), b.Agreer)
}

func (d *Decision) append(data []byte) []byte {
	return wire.AppendInts(wire.AppendInts(d.Ballot.append(data), d.Retired), d.Evicted)
}

func (a *Agreement) readBallot(r *wire.Reader) Ballot {
	return Ballot{r.Ints(a.Ranks), r.Bool(), r.Ints(a.Ranks), r.Ints(a.Ranks)}
}

func (a *Agreement) readDecision(r *wire.Reader) *Decision {
	return &Decision{a.readBallot(r), r.Ints(len(a.Processes)), r.Ints(len(a.Processes))}
}

func (a *Agreement) readMessage(data []byte) (message, error) {
	r := wire.Read(data)
	m := message{kind: kind(r.Byte()), lost: r.Ints(len(a.Processes))}
	switch m.kind {
	case kindBallot:
		m.ballot = a.readBallot(&r)
	case kindTrouble:
		if m.trouble = fault.Read(&r); m.trouble == nil {
			r.Reject()
		}
	case kindDecision, kindRelay:
		m.decision = a.readDecision(&r)
	case kindAck, kindRelease, kindWithdrawal:
	default:
		r.Reject()
	}
	return m, r.Err()
}
