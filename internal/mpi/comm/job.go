package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/membership"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/natsbus"
)

// A Spec describes a job.
type Spec struct {
	Name        string
	Size        int
	Nodes       int   // 0 for a job of this process alone, which needs no unique name
	Index       int   // this process's node index, or bootstrap.AnyIndex
	NodeOf      []int // nil for blocks
	Survive     bool
	FailOnStall time.Duration

	// Profile, if not nil, is given all nodes' parts at the end, on one node.
	Profile func([]timing.Part)

	own bool // see OwnJob
}

// A Placement says where the ranks of a run are.
type Placement struct {
	Nodes  []Place
	NodeOf []int // indices in Nodes, by rank
}

// A Place is a process that takes part in a run.
type Place struct {
	Node    natsbus.Node
	ViaNATS bool
}

// A Job is one process's share of a run. It joins the parts below, and is their lock.
type Job struct {
	node *Node
	spec Spec
	run  runID
	peerTable
	roster *roster // of the world
	world  *group
	ranks  []rank // in the order of world.comms

	groups     directory
	agreements agreementSet
	surveyor   surveyor
	news       news
	refusal    refusal
	fragile    sync.Once // warns of Recover without Survive
	profile    *profile  // nil unless one is wanted
	ending

	mu           sync.Mutex
	view         membership.View[*peer] // whoever changes it calls unlock, not mu.Unlock
	merged       mergedList
	failedMerges failedMerges
	failedRanks  failedRanks
	leftovers    leftovers
	poll         poll
	unsubscribe  func() // from the topic on which the job started, or nil
}

func newJob(n *Node, run runID, token string, spec Spec, p Placement) (*Job, error) {
	self := p.index(n.bus.Self())
	if self < 0 {
		return nil, fmt.Errorf("node %q is not among those of %q", n.bus.Self().Name, spec.Name)
	}
	j := &Job{node: n, spec: spec, run: run, ending: ending{changed: make(chan struct{}, 1)}}
	j.peerTable, j.news.job = newPeerTable(j, p.Nodes, self), j

	members := newRoster(len(p.NodeOf), func(rank int) identity { return identity{j.peers[p.NodeOf[rank]], rank} })
	j.ranks = make([]rank, members.local)
	j.view.Init(membership.Config[*peer]{
		Nodes: j.states(), Self: self, Ranks: len(j.ranks),
		Survive: spec.Survive, Loopback: j.self.viaNATS, Start: time.Now(), Errors: peerErrors{},
	})
	root := &lineage{id: mix(run.id, run.turn), kind: kindWorld, token: token}
	j.roster = members
	if !j.isTurn() && !spec.own && (spec.Profile != nil || n.profiles.wanted.Load()) {
		j.profile = newProfile(j, members)
	}
	j.world = newGroup(j, root, members)
	for i := range j.ranks {
		r := &j.ranks[i]
		r.job, r.world = j, j.world.comms[i].rank
		r.waiter.Init(&j.node.cores)
		if j.isTurn() { // which is too short to repay them
			r.sendLines.noted.Store(allNoted)
		}
	}
	j.groups.enter(j.world)
	n.startClock()
	return j, nil
}

// local returns the state of a world rank of this process.
func (j *Job) local(world int) *rank { return &j.ranks[j.roster.members[world].slot] }

// Finish records that a local rank has returned.
func (j *Job) Finish(world int, err error) {
	r := j.local(world)
	if err != nil {
		j.rankFailed(r, &fault.RankError{Rank: world, Node: j.self.node.Name, Err: err})
	}
	j.node.cores.AddRanks(-1)

	j.mu.Lock()
	r.returned.Store(true)
	finished, last := j.view.RankReturned(world, err == nil)
	if finished {
		r.finished.Store(true)
		j.leftovers.note(r)
		j.news.recheckSoon()
	}
	if last && !j.isTurn() && j.failure.Load() == nil {
		j.tellSenders()
	}
	j.unlock()

	if last && j.isTurn() {
		if j.failure.Load() == nil {
			j.warnOfRefusal()
		}
		j.close()
	} else if last {
		j.prompt()
	}
}

func (j *Job) rankFailed(r *rank, err error) {
	j.mu.Lock()
	notable := j.failedRanks.add(err) && j.spec.Survive && j.failure.Load() == nil
	failures := j.failedRanks.causes + j.failedRanks.echoes
	if j.spec.Survive {
		r.failure = err
	}
	j.view.RankFailed(r.world, err)
	j.unlock()
	if notable {
		j.warnOfFailure(err, failures)
	}
}

// abort fails the job here and tells every process that it talks to.
func (j *Job) abort(cause error) {
	j.mu.Lock()
	defer j.unlock()
	j.view.Abort(cause)
}

// quit fails this process's share of the job. Under Survive, the others go on.
func (j *Job) quit(cause error) {
	j.mu.Lock()
	defer j.unlock()
	j.view.Quit(cause)
}

// fail ends the local ranks' calls, once the view has found that the job has failed. The caller holds j.mu.
func (j *Job) fail(cause error) {
	calls := fault.Also(fmt.Errorf("the job has failed: %w", cause), context.Canceled)
	switch {
	case j.isTurn():
		calls = fmt.Errorf("%w: %w", ErrRevoked, cause)
	case j.spec.Survive && errors.Is(cause, natsbus.ErrEvicted): // the job itself goes on
		calls = fault.Also(cause, context.Canceled)
	}
	j.failure.Store(&failure{cause, calls})
	j.news.faults.Add(1)
	if j.cancel != nil {
		j.cancel(cause)
	}
	j.wakeAll()
}

// close ends the job in this process.
func (j *Job) close() {
	j.warnOfLeftovers()
	j.node.inbound.Lock()
	defer j.node.inbound.Unlock()
	delete(j.node.jobs, j.run)

	j.mu.Lock()
	defer j.unlock()
	j.view.Close()
	j.news.stop()
	if j.unsubscribe != nil {
		j.unsubscribe()
	}
	j.failure.CompareAndSwap(nil, &failure{calls: errJobEnded})
	j.news.faults.Add(1)
	j.wakeAll() // goroutines that ranks left behind
}
