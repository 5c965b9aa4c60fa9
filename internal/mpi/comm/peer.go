package comm

import (
	"sync/atomic"
	"weak"

	"github.com/troupe/troupe/internal/mpi/membership"
	"github.com/troupe/troupe/natsbus"
)

// An address names one process's share of one run.
type address struct {
	node natsbus.Node
	run  runID
}

func (a address) key() membership.Address {
	return membership.Address{Name: a.node.Name, Node: a.node.ID, Run: a.run.id, Turn: a.run.turn}
}

// A peer is a job's way to one process's share of a run: of its own run, or of one that it has merged with.
type peer struct {
	membership.Peer[*peer] // what has become of it; guarded by job.mu, but for what its comment says

	job *Job
	address
	viaNATS bool

	link           atomic.Pointer[natsbus.Link]
	claim          atomic.Pointer[weak.Pointer[claim]] // if it is foreign
	sent, received atomic.Int64                        // packets of groups

	// Guarded by job.mu.
	unwatch  func()        // set while the link is watched
	notified *natsbus.Link // the link on which it was told that it is evicted
	withdrew error         // why this process has withdrawn from an agreement with it
	senders  []senders     // the lines that its ranks have sent from, once they have returned
}

func newPeer(j *Job, a address) *peer {
	p := &peer{job: j, address: a}
	p.Init(p, a.key())
	return p
}

// A peerTable holds the processes of a job's own run. It never changes.
type peerTable struct {
	self   *peer
	peers  []*peer          // by node index
	byNode map[uint64]*peer // by its ID
}

func newPeerTable(j *Job, places []Place, self int) peerTable {
	t := peerTable{peers: make([]*peer, len(places)), byNode: make(map[uint64]*peer, len(places))}
	for i, place := range places {
		p := newPeer(j, address{place.Node, j.run})
		p.viaNATS = place.ViaNATS
		t.peers[i], t.byNode[place.Node.ID] = p, p
	}
	t.self = t.peers[self]
	return t
}

// states returns the peers as the view knows them.
func (t *peerTable) states() []*membership.Peer[*peer] {
	states := make([]*membership.Peer[*peer], len(t.peers))
	for i, p := range t.peers {
		states[i] = &p.Peer
	}
	return states
}

// peerAt returns the peer that is known at an address, or a new foreign one.
func (j *Job) peerAt(a address) *peer {
	if p := j.byNode[a.node.ID]; p != nil && a == p.address {
		return p
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if p := j.view.Listed(a.key()); p != nil {
		return p.Owner()
	}
	return newPeer(j, a)
}

// remote reports whether the peer's ranks are reached over a link.
func (p *peer) remote() bool { return p != p.job.self || p.viaNATS }

// connect returns the peer's link. It is never replaced: to a job, a loss is final.
func (p *peer) connect() *natsbus.Link {
	if p.link.Load() == nil {
		p.link.CompareAndSwap(nil, p.job.node.bus.Link(p.node))
	}
	return p.link.Load()
}

// tell sends a packet to the peer's job, unless the peer is silenced.
func (p *peer) tell(kind packetKind, body []byte) {
	if !p.Silenced() {
		p.tellOn(p.connect(), kind, body)
	}
}

// tellOn can only fail with the link, which linkLost reports.
func (p *peer) tellOn(link *natsbus.Link, kind packetKind, body []byte) {
	var room headerRoom
	_ = link.Post(controlMailbox, appendHeader(room[:0], kind, p.run, p.job.run), body)
}

// notifyEvicted tells the peer that it has been given up, once on each link. The caller holds job.mu.
func (p *peer) notifyEvicted(link *natsbus.Link) {
	if link != p.notified {
		p.notified = link
		p.tellOn(link, packetEvicted, nil)
	}
}

// follow asks for news of the peer's ranks, before the first wait for one.
func (p *peer) follow() {
	if j := p.job; !p.Followed() && p.remote() {
		j.mu.Lock()
		defer j.unlock()
		j.view.Follow(&p.Peer)
	}
}

// fate returns whether a rank of the peer has finished, or why it has failed. The caller holds job.mu.
func (p *peer) fate(world int) (finished bool, failure error) {
	if p.remote() {
		return p.Fate(world)
	}
	r := p.job.local(world)
	return r.finished.Load(), r.failure
}

// returned reports whether a rank of the peer has finished or failed on its own, and not merely been
// lost with its node. The caller holds job.mu.
func (p *peer) returned(world int) bool {
	if p != p.job.self {
		return p.Returned(world)
	}
	r := p.job.local(world)
	return r.failure != nil || r.finished.Load()
}
