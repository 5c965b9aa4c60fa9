// Package waitfor explains who waits for whom, in a few lines however many ranks there are. The
// stall log, ErrStalled, "troupe why" and the web page all speak through it.
//
// Its input may come from the network: ranks that do not exist are ignored.
package waitfor

import "time"

// Steady is how long a wait must have lasted to count. The nodes of a job describe themselves at
// slightly different moments, so shorter waits may never have existed together.
const Steady = 100 * time.Millisecond

// A Party is some ranks of one job. A communicator that came from a merge has several.
type Party struct {
	Job   uint64
	Ranks []int
}

// A Need says what would end a wait.
type Need uint8

// The needs.
const (
	Each       Need = iota // each rank in For does something
	Any                    // any member of the communicator does
	Collective             // each rank in For, or else each member, comes to the call
)

// A Wait is a call that some ranks of a job are blocked in.
type Wait struct {
	Ranks  []int
	Call   string // such as "allreduce" or "recv from rank 0, tag 7"
	Note   string // such as what the mailbox holds instead
	Clue   bool   // the note points to a likely mistake, so it is not lost among waits that are alike
	Line   string // of the user's program
	Comm   string // names the communicator
	Group  uint64 // identifies it
	Need   Need
	For    []Party
	Aside  bool          // it is not the rank's own goroutine that waits, so the rank may be at work
	Waited time.Duration // at least
	Brief  bool          // it is not known to have lasted for Steady
}

// A Share is what one node knows of its ranks' waits.
type Share struct {
	Waits    []Wait
	Members  map[uint64][]Party // of the communicators whose Waits need them
	InFlight int64              // frames sent less frames received; the shares add up to 0 if none is on its way
}

// A Job is a run, as far as it is known.
type Job struct {
	ID     uint64
	Name   string
	Failed bool // and so it waits for every rank that has not returned
	Ranks  []Rank
	Shares []Share
}

// A Rank is what is known of a rank, apart from its waits.
type Rank struct {
	Node   string
	Line   string // where it runs, if that is known
	Ended  bool
	Failed bool   // it has ended with an error, or with its node
	Cause  string // why it has failed, if that is known
	Silent bool   // its node has not answered
}

// A Kind sorts findings.
type Kind string

// The kinds of finding.
const (
	Waiting   Kind = "wait"      // what some ranks are blocked in
	Cycle     Kind = "cycle"     // ranks that wait for each other
	Straggler Kind = "straggler" // ranks that others wait for, and that wait for nobody
	Silent    Kind = "silent"    // the ranks of nodes that do not answer
	Running   Kind = "running"   // ranks that neither wait nor hold anyone up
	Full      Kind = "full"      // ranks of a pool whose mailboxes are
	Busy      Kind = "busy"      // actors that are in a method, with messages waiting behind it
	Pending   Kind = "pending"   // writes and posts of keyed actors that are under way
	Overdue   Kind = "overdue"   // their reminders that are due
	Failed    Kind = "failed"    // a job that has failed, ranks that it has outlived, ranks of a pool that will not be restarted, or keys that cannot be created
)

// A Finding is one line of an explanation.
type Finding struct {
	Kind  Kind   `json:"kind"`
	Text  string `json:"text"`
	Ranks []int  `json:"ranks"`         // that it is about; those of a cycle in its order
	For   []int  `json:"for,omitempty"` // the ranks of the same job that they wait for
}

// Explain returns the findings of each job. Jobs that have merged can wait for each other, and so
// are explained together.
func Explain(jobs []Job) [][]Finding {
	g := newGraph(jobs)
	g.release()
	findings := make([][]Finding, len(jobs))
	for i := range jobs {
		findings[i] = teller{g, i}.findings()
	}
	return findings
}
