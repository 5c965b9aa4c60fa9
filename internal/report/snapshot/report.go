// Package snapshot describes a running program: a [Report] is what one node says of itself, and a
// [View] is the reports of all put together. Neither has room for the contents of a message,
// though a job's error may quote one.
package snapshot

import (
	"time"

	"github.com/troupe/troupe/internal/report/waitfor"
)

// A NodeID identifies a node, as a natsbus.Node does.
type NodeID struct {
	Name string
	ID   uint64
}

// A Report is one node's answer. It travels with field names, so fields may be added.
type Report struct {
	Node   NodeID
	Host   string
	PID    int
	Uptime time.Duration
	Links  []Link
	Jobs   []JobPart
	Pools  []PoolPart
}

// A Link is what a node has sent to another, for any purpose, since they last linked.
type Link struct {
	To              NodeID
	Messages, Bytes uint64
	Direct, TLS     bool
	Reason          string // why it is not direct
}

// A JobPart is a node's share of a job, or of an AskTogether call.
type JobPart struct {
	ID       uint64
	Name     string
	Together bool           // it is a call on the pool of that name
	Error    string         // the first line of what the job has failed with, if it has
	Causes   map[int]string // why ranks that it has outlived have failed, for a few of them
	Places   []Place
	Ranks    Ranks
	Lines    map[int]string // where ranks are running, if that was asked
	Comms    []CommPart
	Traffic  []Flow // to the node's ranks
	Waits    waitfor.Share
}

// A Place is the ranks of a job that one node runs.
type Place struct {
	Node  NodeID
	Ranks []int
	Fate  State // Running, unless the node is known to have Finished or Failed
}

// Ranks lists a node's ranks in columns, which travel faster than rows.
type Ranks struct {
	Rank, Mailbox, Restarts []int
	State                   []State
}

// Add appends a rank.
func (r *Ranks) Add(rank int, state State, mailbox, restarts int) {
	r.Rank, r.State = append(r.Rank, rank), append(r.State, state)
	r.Mailbox, r.Restarts = append(r.Mailbox, mailbox), append(r.Restarts, restarts)
}

// rows yields each rank, without its node. Columns that differ in length yield none.
func (r *Ranks) rows(yield func(Rank) bool) {
	if n := len(r.Rank); len(r.State) != n || len(r.Mailbox) != n || len(r.Restarts) != n {
		return
	}
	for i, rank := range r.Rank {
		if !yield(Rank{Rank: rank, State: r.State[i], Mailbox: r.Mailbox[i], Restarts: r.Restarts[i]}) {
			return
		}
	}
}

// A CommPart is a node's share of a communicator.
type CommPart struct {
	ID        uint64
	Ancestors []uint64 // the parent first
	Name      string
	Size      int
	Ranks     []int // the node's, as the job counts them
	Mailbox   int   // messages that wait for them
	Revoked   bool
}

// mostBlocks is the most rows and columns of a traffic matrix. A larger job is cut into blocks of ranks.
const mostBlocks = 32

// BlockSize returns how many ranks of a job share a row of its traffic matrix.
func BlockSize(ranks int) int { return max(1, (ranks+mostBlocks-1)/mostBlocks) }

// A Flow is a cell of a traffic matrix.
type Flow struct {
	From     int    `json:"from"`
	To       int    `json:"to"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// A PoolPart is a node's share of a pool, or its lone actors of one type.
type PoolPart struct {
	Name     string
	Named    bool // nodes share it by that name
	Size     int  // 0 for lone actors
	Capacity int  // of each mailbox
	Ranks    Ranks
	Places   []Place // where the node believes the ranks of a named pool to be
	Methods  []Method
	Keys     *Keys // nil unless its ranks are a set's shards
}

// A Method is one that an actor is running.
type Method struct {
	Rank   int
	Name   string
	Lasted time.Duration // at least
}

// A State is what a rank is doing.
type State uint8

// The states. The numbers travel, so new ones go last.
const (
	Running    State = iota // its own code; an actor, a method
	Collective              // it waits in a collective
	Receiving               // it waits for a message
	Sending                 // it waits for room in a mailbox
	Accessing               // it waits for a window's lock or owner
	Finished
	Failed
	Silent   // its node has not answered
	Idle     // an actor with nothing to do
	Full     // an actor whose mailbox is
	Starting // an actor in create, or between two lives
	Stopping // an actor that takes no more messages
	states
)

var stateNames = [states]string{
	"running", "collective", "recv", "send", "window", "finished", "failed", "silent", "idle", "full", "starting", "stopping",
}

func (s State) String() string {
	if s >= states {
		return "unknown"
	}
	return stateNames[s]
}

// MarshalJSON writes the state's name. Between nodes it stays a number.
func (s State) MarshalJSON() ([]byte, error) { return []byte(`"` + s.String() + `"`), nil }

func stateOf(w waitfor.Wait) State {
	switch verb := w.Verb(); {
	case w.Need == waitfor.Collective || verb == "create":
		return Collective
	case verb == "recv" || verb == "probe":
		return Receiving
	case verb == "send":
		return Sending
	default:
		return Accessing
	}
}
