package topology

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/bootstrap"
	"github.com/troupe/troupe/internal/mpi/comm"
)

const (
	maxRanks = 1 << 20
	// maxPinned stays clear of the 10,000 threads past which the runtime ends the process.
	maxPinned = 4096
)

// An Option changes how [Run] runs a job. Of two of a kind, the later counts.
type Option func(*settings)

type settings struct {
	comm.Spec
	across, indexed, pin bool
}

// Across spreads the job over the nodes processes that call Run with this name, in blocks of
// consecutive ranks. Earlier nodes get the spare ranks, and a node may have none. The processes may
// start in any order; those beyond the number wait for another run. Runs at the same time need
// different names.
func Across(job string, nodes int) Option {
	return func(s *settings) { s.Name, s.Nodes, s.across = job, nodes, true }
}

// AsNode fixes which block of ranks this process runs. Without it the nodes are ordered by name.
func AsNode(index int) Option {
	return func(s *settings) { s.Index, s.indexed = index, true }
}

// Place replaces blocks: rank r runs on node nodeOf[r]. All nodes must give the same list.
func Place(nodeOf []int) Option {
	nodeOf = slices.Clone(nodeOf)
	return func(s *settings) { s.NodeOf = nodeOf }
}

// Pin binds each rank to a thread and, on Linux, rank r to the r-th logical CPU that the process
// may use, counting round.
func Pin() Option {
	return func(s *settings) { s.pin = true }
}

// Survive keeps the job running when ranks fail or nodes are lost. Calls that need them return a
// [*FailedError], and the others can go on with [Comm.Shrink]. Run then returns nil if this process's
// ranks did. All nodes must agree on it. A job of several nodes waits up to 15 s for JetStream, if
// the servers have it, before its ranks start.
func Survive() Option {
	return func(s *settings) { s.Survive = true }
}

// FailOnStall ends the job with [ErrStalled] once the goroutines that run its ranks' bodies have
// all been blocked in troupe's calls for d, with no message moving. Without it, who waits for whom
// is logged once, after 30 s.
func FailOnStall(d time.Duration) Option {
	return func(s *settings) { s.FailOnStall = d }
}

func configure(size int, opts []Option) (settings, error) {
	s := settings{Spec: comm.Spec{Name: "job", Size: size, Index: bootstrap.AnyIndex}}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	return s, s.check()
}

func (s *settings) check() error {
	nodes := max(s.Nodes, 1)
	switch {
	case s.Size < 1 || s.Size > maxRanks:
		return fmt.Errorf("size %d is out of range: a job has 1 to %d ranks", s.Size, maxRanks)
	case s.across && (s.Nodes < 1 || s.Nodes > maxRanks):
		return fmt.Errorf("node count %d is out of range: a job has 1 to %d nodes", s.Nodes, maxRanks)
	case s.indexed && (s.Index < 0 || s.Index >= nodes):
		return fmt.Errorf("node index %d is out of range: the nodes are 0 to %d", s.Index, nodes-1)
	case s.NodeOf != nil && len(s.NodeOf) != s.Size:
		return fmt.Errorf("the placement lists %s, and the job has %d", fault.Count(len(s.NodeOf), "rank"), s.Size)
	case s.pin && s.busiest(nodes) > maxPinned:
		return fmt.Errorf("%d ranks are too many to pin: a process can pin %d", s.busiest(nodes), maxPinned)
	case s.FailOnStall < 0:
		return errors.New("FailOnStall has a negative duration")
	}
	for rank, node := range s.NodeOf {
		if node < 0 || node >= nodes {
			return fmt.Errorf("rank %d is placed on node %d: the nodes are 0 to %d", rank, node, nodes-1)
		}
	}
	return nil
}

// busiest returns the most ranks that one node runs.
func (s *settings) busiest(nodes int) int {
	most, ranks := (s.Size+nodes-1)/nodes, map[int]int{}
	for _, node := range s.NodeOf {
		ranks[node]++
		most = max(most, ranks[node])
	}
	return most
}
