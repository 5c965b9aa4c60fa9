package comm

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"
	"weak"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// An address names one process's share of one run.
type address struct {
	node natsbus.Node
	run  runID
}

// A peer is what a job knows of one process's share of a run: of its own run, or of one that it has
// merged with. News of a peer's ranks comes on the link that carries their messages, so all that a
// rank sent has arrived by the time it is known to have finished.
type peer struct {
	job *Job
	address
	index   int // among the nodes of the job's own run, or -1
	viaNATS bool

	link           atomic.Pointer[natsbus.Link]
	claim          atomic.Pointer[weak.Pointer[claim]] // if it is foreign
	followed       atomic.Bool
	silenced       atomic.Bool  // lost, so whatever else it sends is ignored
	sent, received atomic.Int64 // packets of groups

	// Guarded by job.mu.
	follows  bool          // it wants news of the local ranks
	finished map[int]bool  // by world rank
	failed   map[int]error // by world rank
	gone     bool          // all its other ranks have finished
	lost     error         // all its other ranks have failed
	done     bool          // it has told this coordinator that its ranks have returned
	watching func()        // stops the watch, if there is one

	unsettled time.Time     // the start of the job's liveness window when it was lost, until it is known to be evicted
	dismissed bool          // it is lost because it has given this node up
	dismissal *natsbus.Link // the link on which it was told that it is lost
}

// remote reports whether the peer's ranks are reached through NATS.
func (p *peer) remote() bool { return p != p.job.self || p.viaNATS }

func (j *Job) peerAt(a address) *peer {
	if p := j.byNode[a.node]; p != nil && a.run == j.run {
		return p
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.foreignPeer(a)
}

// allPeers yields the job's own peers and the foreign ones. The caller holds j.mu.
func (j *Job) allPeers(yield func(*peer) bool) {
	for _, p := range j.peers {
		if !yield(p) {
			return
		}
	}
	for _, p := range j.foreign {
		if !yield(p) {
			return
		}
	}
}

// connect returns the peer's link. It is never replaced: to a job, a loss is final.
func (p *peer) connect() *natsbus.Link {
	if p.link.Load() == nil {
		p.link.CompareAndSwap(nil, p.job.node.bus.Link(p.node))
	}
	return p.link.Load()
}

// tell sends a packet to the peer's job. It can only fail with the link, which linkLost reports.
func (p *peer) tell(kind packetKind, body []byte) {
	if !p.silenced.Load() {
		var room headerRoom
		_ = p.connect().Post(controlMailbox, appendHeader(room[:0], kind, p.run, p.job.run), body)
	}
}

func (p *peer) tellFailed(world int, err error) {
	p.tell(packetFailed, fault.Append(wire.AppendInt(nil, world), err))
}

// follow asks for news of the peer's ranks, before the first wait for one. Peers that nobody waits
// for thus cost no messages.
func (p *peer) follow() {
	if p.followed.Load() || !p.remote() || p.followed.Swap(true) {
		return
	}
	p.tell(packetFollow, nil)
	if p.run != p.job.run || p.job.isTurn() { // no ring watches it
		p.job.mu.Lock()
		defer p.job.mu.Unlock()
		p.watch()
	}
}

// watch has the bus notice if the peer falls silent. The caller holds job.mu.
func (p *peer) watch() {
	if p.watching == nil && !p.job.closed && p.remote() && p.lost == nil && !p.gone {
		p.watching = p.connect().Watch()
	}
}

func (p *peer) unwatch() {
	if p.watching != nil {
		p.watching()
		p.watching = nil
	}
}

// watchRing watches three nodes that are not lost: the next, and those a third and two thirds of the
// way round. Nodes in a row tend to fail together, and must not be each other's only watchers. The
// caller holds j.mu.
func (j *Job) watchRing() {
	const watchers = 3
	n, step := len(j.peers), 0
	for third := range watchers {
		for step = max(step, third*n/watchers) + 1; step <= n; step++ {
			if p := j.peers[(j.self.index+step)%n]; p.lost == nil {
				p.watch()
				break
			}
		}
	}
}

// hear handles a packet to the job. The caller holds job.mu.
func (p *peer) hear(kind packetKind, r *wire.Reader) {
	j := p.job
	if listed := j.foreign[p.address]; listed != nil && p.index < 0 {
		p = listed // a merge may have listed the sender since p was looked up
	}
	switch kind {
	case packetFollow:
		p.follows = true
		p.list()
		p.catchUp()
	case packetUnfollow:
		p.hearUnfollow()
	case packetMergeFailed:
		if cause := fault.Read(r); cause != nil && p.index < 0 {
			j.lose(p, cause, false)
		}
	case packetFinished:
		p.markFinished(r.Ints(math.MaxInt32))
	case packetFailed:
		if world, err := r.Int(), fault.Read(r); err != nil {
			p.markFailed(world, err)
		}
	case packetGone:
		p.gone = true
		p.depart()
		p.markFinished(nil)
		if p == j.reported {
			j.end()
		}
	case packetLost:
		if index, err := r.Below(len(j.peers)), fault.Read(r); err != nil && p.index >= 0 {
			j.expel(j.peers[index], err)
		}
	case packetEvicted:
		p.hearDismissal()
	case packetAbort:
		p.hearAbort(fault.Read(r))
	case packetDone:
		p.done = true
		j.prompt()
	case packetEnd:
		j.end()
	case packetPoll:
		j.poll.asked(p, r)
	case packetStuck:
		j.poll.answered(p, r)
	default:
		r.Reject()
	}
}

func (p *peer) hearAbort(cause error) {
	switch {
	case cause == nil:
	case p.index >= 0:
		p.job.abortLocked(cause, false)
	default:
		p.depart()
		p.job.lose(p, cause, false)
	}
}

// catchUp tells a new follower what has happened so far.
func (p *peer) catchUp() {
	j := p.job
	if f := j.failure.Load(); f != nil && f.cause != nil {
		p.tell(packetAbort, fault.Append(nil, f.cause))
		return
	}
	var finished []int
	for i := range j.ranks {
		switch r := &j.ranks[i]; {
		case r.failure != nil:
			p.tellFailed(r.world, r.failure)
		case r.finished.Load():
			finished = append(finished, r.world)
		}
	}
	if finished != nil {
		p.tell(packetFinished, wire.AppendInts(nil, finished))
	}
}

func (p *peer) markFinished(worlds []int) {
	if p.finished == nil {
		p.finished = map[int]bool{}
	}
	for _, world := range worlds {
		p.finished[world] = true
	}
	p.job.recheckSoon()
}

func (p *peer) markFailed(world int, err error) {
	if p.failed == nil {
		p.failed = map[int]error{}
	}
	p.failed[world] = err
	p.job.faults.Add(1)
	p.job.recheckSoon()
}

// fate returns whether a rank of the peer has finished, or why it has failed. The caller holds job.mu.
func (p *peer) fate(world int) (finished bool, failure error) {
	switch {
	case p.failed[world] != nil:
		return false, p.failed[world]
	case !p.remote():
		return p.job.local(world).finished.Load(), nil
	case p.finished[world] || p.gone:
		return true, nil
	default:
		return false, p.lost
	}
}

func (j *Job) linkLost(node natsbus.Node, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for p := range j.allPeers {
		if p.node == node && p.remote() {
			j.linkEnded(p, err)
		}
	}
}

// lose goes on without a peer, or fails the job. The caller holds j.mu.
func (j *Job) lose(p *peer, cause error, firstHand bool) {
	if p.lost != nil || p.gone || j.ended {
		return
	}
	if p.index >= 0 && firstHand {
		j.tellLost(p, cause)
		// Once this node has reported its ranks done, the other may have left because the run is
		// over. Only the coordinator can tell, and it answers with the end or with an abort.
		if j.reported != nil && j.reported != j.self && j.reported != p && !j.spec.Survive {
			return
		}
	}
	p.lost, p.unsettled = cause, j.livenessWindow.since
	p.silenced.Store(true)
	j.faults.Add(1)
	j.recheckSoon()
	j.prompt()
	if p.index < 0 {
		p.unlist()
		return
	}
	if j.spec.Survive && p != j.self {
		j.watchRing()
		return
	}
	if !errors.Is(cause, natsbus.ErrNodeLost) {
		cause = fmt.Errorf("%w: %w", natsbus.ErrNodeLost, cause)
	}
	j.abortLocked(p.rankError(cause), true)
}

func (j *Job) tellLost(p *peer, cause error) {
	body := fault.Append(wire.AppendInt(nil, p.index), cause)
	for _, other := range j.peers {
		if other != j.self && other != p {
			other.tell(packetLost, body)
		}
	}
}

// rankError lays the failure of a whole process at its first rank, or at rank -1 if it has none.
func (p *peer) rankError(cause error) error {
	world := p.job.world
	first := slices.IndexFunc(world.members, func(m member) bool { return world.procs[m.proc].peer == p })
	return &fault.RankError{Rank: first, Node: p.node.Name, Err: cause}
}
