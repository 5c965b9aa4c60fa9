// Package agree is the protocol by which the processes of a communicator come to one decision,
// although any of them may fail, or be taken for lost while it is not.
//
// An [Agreement] is one process's side of one call. It has no I/O, clock or lock: its owner feeds it
// messages, news of other processes and the arbiter's answers, and carries out each [Output].
//
// Every process sends its ballot to the coordinator, the first process that it still counts on. The coordinator
// sums up the ballots and proposes the sum to the arbiter, which keeps the first proposal. So it does
// no harm that two processes may each believe that they are the coordinator. The coordinator then tells the
// others, and once all have acknowledged, it removes the key and releases them. A process whose coordinator
// is lost before that passes the decision on itself.
//
// The key of one call cannot keep two sides apart that are at different calls, of different
// communicators, nor stop a process that comes after it was removed. So the arbiter also has the
// register, one key that lists evictions in order. A coordinator enters its own before it proposes, and reads
// the register again before it tells anyone the decision. It gives up if the other side came first.
//
// The register has only the latest evictions, and the time of the last that it dropped. A coordinator that
// may have been out of touch since before then gives up too.
//
// The owner must deliver messages in order, and must see to it that a process which this one has lost
// comes to know that, or loses this one too.
package agree

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// KeyPrefix starts the arbiter's key of every call.
const KeyPrefix = "agreed/"

// A Config describes a call. All but Self is the same in every process.
type Config struct {
	Key       string // names the call in the arbiter
	Processes []Process
	Ranks     int // in the communicator
	Self      int // index in Processes
}

// A Process is how the register names one process's share of a run, and that run.
type Process struct{ ID, Run uint64 }

// An Output is what the owner is to do, in the order of the fields.
type Output struct {
	Sends   []Send
	Lost    []int  // processes that others have given up, as the owner must now
	Query   *Query // for the arbiter; the owner calls Answer or Fail with the outcome
	Trouble error  // the arbiter has failed; the call stays open, and another Vote tries again
}

// A Send is a message for another process.
type Send struct {
	To   int
	Data []byte
}

// A Query is a call of the arbiter.
type Query struct {
	Verb    Verb
	Key     string
	Value   []byte // for Decide
	Claim   *Claim // for Enter
	Tidying bool   // the call is decided, so the query is not worth a long wait
}

// A Verb is what a Query does to its key.
type Verb uint8

// All verbs but Enter are methods of natsbus.Bus.
const (
	Decide Verb = iota
	Load
	Forget
	Enter // replace the key's value, atomically, with what [Claim.Enter] makes of it
)

// A process is what an Agreement knows of one.
type process struct {
	lost    bool
	retired bool // none of its ranks will call any more
	ballot  *Ballot
	knows   bool // the decision
}

func (p *process) out() bool { return p.lost || p.retired }

// An Agreement is one process's side of one call. It is not safe for concurrent use.
type Agreement struct {
	Config
	processes []process
	output    Output

	since, now time.Time

	votedTo  int       // the coordinator that has this process's ballot and latest losses, or -1
	proposal *proposal // while the arbiter is being asked
	stuck    bool      // the arbiter has failed, and nobody has voted since
	decision *Decision
	source   int // who told this process the decision: Self if the arbiter did

	done    bool
	evicted error
}

// New returns a process's side of a call.
func New(cfg Config) *Agreement {
	return &Agreement{Config: cfg, processes: make([]process, len(cfg.Processes)), votedTo: -1}
}

// Vote gives the ballot of this process. After trouble it may be called again, with the same one.
func (a *Agreement) Vote(b Ballot) {
	a.processes[a.Self].ballot, a.votedTo, a.stuck = &b, -1, false
}

// Lose reports that this process has given up another, which may yet be running.
func (a *Agreement) Lose(p int) {
	if !a.processes[p].lost {
		a.processes[p].lost, a.votedTo = true, -1
	}
}

// InTouch gives the time, and one before which no other process can have evicted this one.
func (a *Agreement) InTouch(since, now time.Time) { a.since, a.now = since, now }

// Retire reports that all ranks of another process have returned.
func (a *Agreement) Retire(p int) { a.processes[p].retired = true }

// Withdraw reports that another process has given this one up. This one then takes no further part,
// and whom it has lost itself counts for nothing.
func (a *Agreement) Withdraw() { a.withdraw(errEvicted) }

func (a *Agreement) withdraw(why error) {
	if a.done {
		return
	}
	a.broadcast(wire.AppendInts([]byte{byte(kindWithdrawal)}, []int{a.Self}))
	if a.done, a.output.Query = true, nil; a.decision == nil {
		a.evicted = why
	}
}

// Decision returns the outcome once this process may act on it, and nil until then. The coordinator does so
// last, and thus cannot leave before it has tidied up.
func (a *Agreement) Decision() *Decision {
	if a.source == a.Self && !a.done {
		return nil
	}
	return a.decision
}

// Evicted returns nil, or why this process must take it that the others go on without it.
func (a *Agreement) Evicted() error { return a.evicted }

// Done reports whether the process has nothing left to do but its last Output.
func (a *Agreement) Done() bool { return a.done }

// Awaited yields the processes whose loss or retirement the owner must notice.
func (a *Agreement) Awaited(yield func(int) bool) {
	leader := a.coordinator()
	if a.decision != nil {
		leader = a.source
	}
	for p := range a.others {
		if (leader == a.Self || leader == p) && !yield(p) {
			return
		}
	}
}

// Missing returns the processes that this one has yet to hear from. If there are none and the call is
// undecided, it waits for the arbiter.
func (a *Agreement) Missing() []int {
	return slices.DeleteFunc(slices.Collect(a.Awaited), func(p int) bool {
		return a.coordinator() == a.Self && (a.processes[p].knows || a.decision == nil && a.processes[p].ballot != nil)
	})
}

// others yields the other processes that this one still counts on.
func (a *Agreement) others(yield func(int) bool) {
	for p := range a.processes {
		if p != a.Self && !a.processes[p].out() && !yield(p) {
			return
		}
	}
}

func (a *Agreement) all(have func(*process) bool) bool {
	for p := range a.others {
		if !have(&a.processes[p]) {
			return false
		}
	}
	return true
}

func (a *Agreement) coordinator() int {
	for p := range a.others {
		return min(p, a.Self)
	}
	return a.Self
}

// Receive takes a message from another process.
func (a *Agreement) Receive(from int, data []byte) error {
	m, err := a.readMessage(data)
	if err != nil || a.done || a.processes[from].lost {
		return err
	}
	// Two processes that cannot talk must not both be in the result, so one's loss is everyone's.
	if a.adopt(m.lost); a.done {
		return nil
	}
	sender := &a.processes[from]
	switch m.kind {
	case kindBallot:
		sender.ballot, a.stuck = &m.ballot, false
	case kindTrouble:
		if a.decision == nil {
			a.output.Trouble = m.trouble
		}
	case kindDecision:
		sender.knows = true
		if a.learn(m.decision, from) {
			a.send(from, a.header(kindAck))
		}
	case kindRelay:
		sender.knows = true
		if a.decision == nil && a.learn(m.decision, from) {
			a.relay()
		}
	case kindAck:
		sender.knows = true
	case kindRelease:
		a.done = a.decision != nil && a.source == from
	case kindWithdrawal:
	}
	return nil
}

func (a *Agreement) adopt(lost []int) {
	if slices.Contains(lost, a.Self) {
		a.Withdraw()
		return
	}
	for _, p := range lost {
		if !a.processes[p].lost {
			a.Lose(p)
			a.output.Lost = append(a.output.Lost, p)
		}
	}
}

// learn takes the decision, unless it is known. It reports whether this process is still in.
func (a *Agreement) learn(d *Decision, source int) bool {
	if a.decision != nil {
		return true
	}
	if a.proposal, a.output.Query, a.output.Trouble = nil, nil, nil; d.Excludes(a.Self) {
		a.Withdraw()
		return false
	}
	a.decision, a.source = d, source
	a.adopt(d.Evicted)
	return true
}

// relay tells everyone the decision, since the coordinator may not have, and those whom it has not told
// may be waiting for this process's ballot.
func (a *Agreement) relay() {
	a.broadcast(a.decision.append(a.header(kindRelay)))
	a.done = true
}

// Advance acts on all that the Agreement has been told, and returns what the owner is to do.
func (a *Agreement) Advance() Output {
	switch {
	case a.done:
	case a.decision == nil:
		a.vote()
	case a.source == a.Self:
		a.tidy()
	case a.processes[a.source].out():
		a.relay()
	}
	out := a.output
	a.output = Output{}
	return out
}

func (a *Agreement) vote() {
	ballot, coordinator := a.processes[a.Self].ballot, a.coordinator()
	switch {
	case ballot == nil:
	case coordinator != a.Self:
		if a.votedTo != coordinator {
			a.votedTo = coordinator
			a.send(coordinator, ballot.append(a.header(kindBallot)))
		}
	case a.proposal == nil && !a.stuck && a.all(func(p *process) bool { return p.ballot != nil }):
		a.propose()
	}
}

func (a *Agreement) release() {
	a.broadcast(a.header(kindRelease))
	a.done = true
}

func (a *Agreement) send(to int, data []byte) {
	a.output.Sends = append(a.output.Sends, Send{to, data})
}

func (a *Agreement) broadcast(data []byte) {
	for p := range a.others {
		a.send(p, data)
	}
}
