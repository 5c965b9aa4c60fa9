package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/troupe/troupe/internal/encoding/fault"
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

// A Job is one process's share of a run.
type Job struct {
	node   *Node
	spec   Spec
	run    runID
	self   *peer
	peers  []*peer // of this run, by node index
	byNode map[natsbus.Node]*peer
	roster *roster // of the world
	world  *group
	ranks  []rank // in the order of world.comms
	groups directory

	agreements sync.Map // the open ones, as keys
	groupList  groupList
	surveying  sync.Mutex // held for the whole of a survey, and taken first

	// done is the Done channel of the ranks' contexts. Waiters need not select on it, as the job
	// wakes them when it closes.
	done   <-chan struct{}
	cancel context.CancelCauseFunc

	failure  atomic.Pointer[failure]
	faults   atomic.Uint64 // counts revocations, failed ranks and lost nodes
	finishes atomic.Uint64 // counts rechecks, one of which follows every finish
	asking   atomic.Pointer[survey]
	changed  chan struct{} // prompts Run to look at the job's state

	mu             sync.Mutex
	foreign        map[address]*peer // of other runs
	pendingMerges  []*pendingMerge
	failedMerges   failedMerges
	merges         []weak.Pointer[lineage] // oldest first
	running        int                     // local ranks that have not returned
	unheard        []int                   // finished ranks that followers are yet to be told of
	firstErr       error                   // under Survive, of the first local rank that failed
	recheckTimer   *time.Timer             // set while a recheck is due
	reported       *peer                   // the coordinator that was told that the local ranks are done
	ended          bool                    // all ranks of the run have returned
	closed         bool
	unwatches      []func()
	watchers       map[*Port]func()    // called after each recheck
	leftovers      map[string]leftover // by the name of the communicator
	poll           poll
	livenessWindow livenessWindow
}

// A failure is what ended a job.
type failure struct {
	cause error // what Run returns
	calls error // what calls return
}

func newJob(n *Node, run runID, token string, spec Spec, p Placement) (*Job, error) {
	self := p.index(n.bus.Self())
	if self < 0 {
		return nil, fmt.Errorf("node %q is not among those of %q", n.bus.Self().Name, spec.Name)
	}
	j := &Job{
		node: n, spec: spec, run: run,
		byNode:         make(map[natsbus.Node]*peer, len(p.Nodes)),
		changed:        make(chan struct{}, 1),
		livenessWindow: newLivenessWindow(time.Now()),
	}
	for i, place := range p.Nodes {
		j.peers = append(j.peers, &peer{job: j, address: address{place.Node, run}, index: i, viaNATS: place.ViaNATS})
		j.byNode[place.Node] = j.peers[i]
	}
	j.self = j.peers[self]

	members := newRoster(len(p.NodeOf), func(rank int) identity { return identity{j.peers[p.NodeOf[rank]], rank} })
	j.ranks = make([]rank, members.local)
	j.running = len(j.ranks)
	root := &lineage{id: mix(run.id, run.turn), kind: kindWorld, token: token}
	j.roster = members
	j.world = newGroup(j, root, members)
	for i := range j.ranks {
		r := &j.ranks[i]
		r.job, r.world = j, j.world.comms[i].rank
		r.waiter.Init(&j.node.cores)
	}
	j.groups.enter(j.world)
	n.startClock()
	return j, nil
}

// local returns the state of a world rank of this process.
func (j *Job) local(world int) *rank { return &j.ranks[j.roster.members[world].slot] }

// Finish records that a local rank has returned.
func (j *Job) Finish(world int, err error) {
	if err != nil {
		err = &fault.RankError{Rank: world, Node: j.self.node.Name, Err: err}
		if j.spec.Survive {
			j.rankFailed(world, err)
		} else {
			j.abort(err)
		}
	}
	j.node.cores.AddRanks(-1)

	j.mu.Lock()
	r := j.local(world)
	r.returned.Store(true)
	if err == nil && j.failure.Load() == nil {
		r.finished.Store(true)
		j.noteLeftovers(r)
		j.unheard = append(j.unheard, world)
		j.recheckSoon()
	}
	j.running--
	last := j.running == 0
	j.mu.Unlock()

	if last && j.isTurn() {
		j.close()
	} else if last {
		j.prompt()
	}
}

func (j *Job) prompt() {
	select {
	case j.changed <- struct{}{}:
	default:
	}
}

// abort fails the job here and tells every process that it talks to.
func (j *Job) abort(cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.abortLocked(cause, true)
}

// abortLocked keeps the first cause, since later ones are mostly its echoes.
func (j *Job) abortLocked(cause error, tellAll bool) {
	if j.failure.Load() != nil {
		return
	}
	calls := fault.Also(fmt.Errorf("the job has failed: %w", cause), context.Canceled)
	switch {
	case j.isTurn():
		calls = fmt.Errorf("%w: %w", ErrRevoked, cause)
	case j.spec.Survive && errors.Is(cause, natsbus.ErrEvicted): // the job itself goes on
		calls = fault.Also(cause, context.Canceled)
	}
	j.failure.Store(&failure{cause, calls})
	j.faults.Add(1)
	if j.cancel != nil {
		j.cancel(cause)
	}
	body := fault.Append(nil, cause)
	for p := range j.allPeers {
		// A peer that hears it second-hand still hears it before this node's goodbye, and so does
		// not take that for the cause.
		if p != j.self && (tellAll || p.link.Load() != nil) {
			p.tell(packetAbort, body)
		}
	}
	j.wakeAll()
	j.prompt()
}

// rankFailed lets the job go on without a local rank.
func (j *Job) rankFailed(world int, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.firstErr == nil {
		j.firstErr = err
	}
	if !j.self.viaNATS {
		j.self.markFailed(world, err)
	}
	if j.local(world).failure = err; j.failure.Load() != nil {
		return
	}
	for p := range j.allPeers {
		if p.remote() {
			p.tellFailed(world, err)
		}
	}
}

// close ends the job in this process.
func (j *Job) close() {
	j.warnOfLeftovers()
	j.node.inbound.Lock()
	defer j.node.inbound.Unlock()
	delete(j.node.jobs, j.run)

	j.mu.Lock()
	defer j.mu.Unlock()
	j.closed = true
	if j.recheckTimer != nil {
		j.recheckTimer.Stop()
	}
	for p := range j.allPeers {
		if p != j.self && (p.follows || p.run != j.run) {
			p.tell(packetGone, nil)
		}
		p.unwatch()
	}
	for _, stop := range j.unwatches {
		stop()
	}
	j.failure.CompareAndSwap(nil, &failure{calls: errJobEnded})
	j.faults.Add(1)
	j.wakeAll() // goroutines that ranks left behind
}

// receive handles a packet. The caller holds node.inbound.
func (j *Job) receive(pkt packet) error {
	from := j.peerAt(address{pkt.link.Peer(), pkt.from})
	if from.silenced.Load() {
		j.mu.Lock()
		defer j.mu.Unlock()
		from.dismiss(pkt.link)
		return nil
	}
	if pkt.kind >= packetMessage {
		from.received.Add(1)
		return j.groups.deliver(from, pkt)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	from.hear(pkt.kind, &pkt.body)
	return pkt.body.Err()
}
