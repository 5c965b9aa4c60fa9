// Package timing adds up where the ranks of one process spend their time, for a job's profile. Each
// call is split at the moment when the last rank that it needed came: before that it waits, and after
// that it moves data. The package does no I/O, and may import the layers below report.
package timing

import "time"

// Nobody stands for a rank that is unknown, or of another job. All other ranks here are the job's.
const Nobody = -1

// A Part is one node's share of a profile, from the start of the job.
type Part struct {
	Job    string
	Run    uint64 // the same on all nodes
	Size   int
	Nodes  []string // the names of all, by index
	Node   int
	Ended  bool // the node's ranks have returned
	Failed bool // the job has, or one of those ranks

	Process Process
	Ranks   []RankTime
	Lines   []Line
	Flows   []Flow
	Links   []Link
}

// A Process says how much of its host a node has.
type Process struct {
	Host    string
	PID     int
	CPUs    int           // that it may run on
	Threads int           // its GOMAXPROCS
	Used    time.Duration // processor time during the job
	Queued  time.Duration // for which its threads have waited for a core meanwhile
}

// A RankTime says how long a rank has run.
type RankTime struct {
	Rank       int
	Time       time.Duration
	Unfinished time.Duration // of that, in a call that has not returned
}

// A Site is a call in the user's program.
type Site struct {
	Call string // such as "allreduce"
	Line string // such as "cg.go:88"
	Comm string // the name that the program has given the communicator, if any
}

// A Line is the calls of one Site.
type Line struct {
	Site
	Rows []Row
	Late map[int]time.Duration // the waiting, by the rank that came late
}

// A Row is one rank's calls at a Site.
type Row struct {
	Rank            int
	Calls, Bytes    int64
	Waiting, Moving time.Duration
	Collective      bool  // it has neither sent nor received
	Route           Route // on which it spent most of Moving, if any has more than half
}

// A Route is the way of some data from rank to rank.
type Route struct{ From, To int }

// A Flow is the messages between two blocks of ranks.
type Flow struct {
	Route           // in blocks
	Messages, Bytes int64
}

// BlockSize returns how many ranks of a job make a block.
func BlockSize(size int) int {
	const mostBlocks = 64
	return (size + mostBlocks - 1) / mostBlocks
}

// A Link is a node's view of its link to another.
type Link struct {
	Peer            int
	Messages, Bytes int64 // sent
	Direct          bool
	Reason          string        // why it is not direct
	RoundTrip       time.Duration // the fastest, or 0 if few packets have come
	Rate            float64       // the most bytes a second at which large messages have come, or 0 if few have
}
