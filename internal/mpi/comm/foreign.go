package comm

import (
	"runtime"
	"weak"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/rendezvous"
)

// A job lists a foreign peer, one of another run, while either side has a communicator with the
// other, and not after its run has ended or its link was lost. Rosters keep their peers themselves,
// with what became of them. If the two meet again, the peer is a new one.

// A claim on a foreign peer is kept by every roster that has it. Once the garbage collector finds
// none left, the job stops watching the peer.
type claim struct{ peer *peer }

// claimed returns the claim on the peer, or nil.
func (p *peer) claimed() *claim {
	if c := p.claim.Load(); c != nil {
		return c.Value()
	}
	return nil
}

// A pendingMerge is a merge under way at one process. It is guarded by job.mu.
type pendingMerge struct {
	job *Job
	// A peer may have met this job, and ended, before this process knows of it.
	departed map[address]*peer
}

func (j *Job) beginMerge() (v *pendingMerge, leave func()) {
	v = &pendingMerge{job: j, departed: map[address]*peer{}}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pendingMerges = append(j.pendingMerges, v)
	return v, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.pendingMerges = deleteFirst(j.pendingMerges, v)
	}
}

// roster returns the roster of the groups that have met. source is the one that the process came with.
func (v *pendingMerge) roster(source *group, groups []rendezvous.Group) *roster {
	j := v.job
	j.mu.Lock()
	defer j.mu.Unlock()
	peers := map[address]*peer{}
	for p := range source.peers {
		peers[p.address] = p
	}
	var (
		members []identity
		claims  []*claim
	)
	for _, d := range groups {
		for rank, world := range d.World {
			process := d.Processes[d.ProcessOf[rank]]
			a := addressOf(process)
			if a.run == j.run {
				peers[a] = j.byNode[a.node]
			} else if peers[a] == nil {
				c := v.claim(a, process.ViaNATS)
				peers[a], claims = c.peer, append(claims, c)
			}
			members = append(members, identity{peers[a], world})
		}
	}
	defer runtime.KeepAlive(claims)
	defer runtime.KeepAlive(source)
	return newRoster(len(members), func(rank int) identity { return members[rank] })
}

func (v *pendingMerge) claim(a address, viaNATS bool) *claim {
	p := v.departed[a]
	if p == nil {
		p = v.job.foreignPeer(a)
		p.list()
	}
	c := p.claimed()
	if c == nil {
		c = &claim{p}
		p.claim.Store(new(weak.Make(c)))
		runtime.AddCleanup(c, unclaim, weak.Make(p))
	}
	if viaNATS && !p.viaNATS { // at most once, before any roster has the peer
		p.viaNATS = true
	}
	return c
}

// foreignPeer returns the peer that is listed at an address, or a new one. The caller holds j.mu.
func (j *Job) foreignPeer(a address) *peer {
	if p := j.foreign[a]; p != nil {
		return p
	}
	return &peer{job: j, address: a, index: -1}
}

// list has the job's news go to a peer, and the peer's come to it. The caller holds job.mu.
func (p *peer) list() {
	if j := p.job; p.index < 0 {
		if j.foreign == nil {
			j.foreign = map[address]*peer{}
		}
		j.foreign[p.address] = p
	}
}

// unlist forgets a foreign peer. The caller holds job.mu.
func (p *peer) unlist() {
	if p.job.foreign[p.address] == p {
		delete(p.job.foreign, p.address)
	}
	p.unwatch()
}

// depart forgets a foreign peer whose run is over. The caller holds job.mu.
func (p *peer) depart() {
	if p.job.foreign[p.address] != p {
		return
	}
	p.unlist()
	p.connect() // a later link, to a node that has left, would be waited for until it is lost
	for _, v := range p.job.pendingMerges {
		if v.departed[p.address] == nil {
			v.departed[p.address] = p
		}
	}
}

func unclaim(claimed weak.Pointer[peer]) {
	p := claimed.Value()
	if p == nil {
		return
	}
	j := p.job
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.closed && j.foreign[p.address] == p && p.claimed() == nil {
		p.letGo()
	}
}

// letGo asks a peer without a claim for no more news, and forgets it unless it wants some itself.
// The caller holds job.mu.
func (p *peer) letGo() {
	if p.followed.Swap(false) {
		p.tell(packetUnfollow, nil)
	}
	if p.unwatch(); !p.follows {
		p.unlist()
	}
}

func (p *peer) hearUnfollow() {
	if p.follows = false; p.index < 0 && p.claimed() == nil {
		p.letGo() // the claim's cleanup may be yet to run, and would find the peer unlisted
	}
}

// checkMerge follows the foreign peers of a merged group, and asks those that are new to the process whether
// they have the group too. They lack it if their call failed just after it was decided, and nobody
// would tell Shrink not to wait for them.
func (g *group) checkMerge(groups []rendezvous.Group, ticket uint64) {
	rank := 0
	for _, d := range groups {
		asked := map[*peer]bool{}
		for range d.World {
			if p := g.identity(rank).peer; p.index < 0 && !asked[p] {
				asked[p] = true
				if p.follow(); d.Ticket != ticket {
					g.notify(p, packetCheckMerge, wire.AppendID(nil, d.Ticket))
				}
			}
			rank++
		}
	}
}
