package membership

import (
	"sync/atomic"
	"time"
)

// An Address names one process's share of one run.
type Address struct {
	Name            string
	Node, Run, Turn uint64
}

// A Peer is what a view knows of one process's share of a run. T is the owner's own record of that
// process, by which actions name it. Ranks are numbered as in the peer's own job.
//
// Foreign, Index, Followed and Silenced may be called at any time, and the other methods only between
// calls of the view.
type Peer[T any] struct {
	owner   T
	address Address
	index   int // among the nodes of the view's own run, or -1

	followed atomic.Bool
	silenced atomic.Bool

	follows  bool // it wants news of the local ranks
	watched  bool
	claimed  bool // it is foreign, and a local communicator has it
	done     bool // it has told this coordinator that its ranks have returned
	finished map[int]bool
	failed   map[int]error
	gone     bool  // all its other ranks have finished
	lost     error // all its other ranks have failed

	blameless bool      // it is lost because it has given this node up
	unsettled time.Time // the start of the liveness window when it was lost, until it is known to be evicted
}

// Init prepares a peer, which is foreign unless it is then given to [View.Init].
func (p *Peer[T]) Init(owner T, a Address) { p.owner, p.address, p.index = owner, a, -1 }

// Owner returns what Init was given.
func (p *Peer[T]) Owner() T { return p.owner }

// Index returns the peer's place in Config.Nodes, or -1 if it is foreign.
func (p *Peer[T]) Index() int { return p.index }

// Foreign reports whether the peer belongs to another run.
func (p *Peer[T]) Foreign() bool { return p.index < 0 }

// Followed reports whether the peer has been asked for news.
func (p *Peer[T]) Followed() bool { return p.followed.Load() }

// Silenced reports whether nothing more is to be sent to the peer, or taken from it.
func (p *Peer[T]) Silenced() bool { return p.silenced.Load() }

// Gone reports whether the peer has said that its run is over.
func (p *Peer[T]) Gone() bool { return p.gone }

// Lost returns why the peer is lost, or nil.
func (p *Peer[T]) Lost() error { return p.lost }

// Blameless reports whether the peer is lost only because this node was given up or cut off.
func (p *Peer[T]) Blameless() bool { return p.blameless }

// Failures returns a count that grows whenever ranks of the peer fail or are lost.
func (p *Peer[T]) Failures() int {
	if p.lost != nil {
		return len(p.failed) + 1
	}
	return len(p.failed)
}

// Fate returns whether a rank has finished, or why it has failed. A view's own peer knows of finished
// ranks only under Config.Loopback.
func (p *Peer[T]) Fate(rank int) (finished bool, failure error) {
	switch {
	case p.failed[rank] != nil:
		return false, p.failed[rank]
	case p.finished[rank] || p.gone:
		return true, nil
	default:
		return false, p.lost
	}
}

// Returned reports whether a rank has finished or failed on its own, and not merely been lost with its node.
func (p *Peer[T]) Returned(rank int) bool {
	return p.gone || p.finished[rank] || p.failed[rank] != nil
}
