package comm

import (
	"runtime"
	"weak"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/membership"
	"github.com/troupe/troupe/internal/mpi/rendezvous"
)

// A claim on a foreign peer, one of another run, is kept by every roster that has it. Once the garbage
// collector finds none left, the job releases the peer.
type claim struct{ peer *peer }

// claimed returns the claim on the peer, or nil.
func (p *peer) claimed() *claim {
	if c := p.claim.Load(); c != nil {
		return c.Value()
	}
	return nil
}

// A pendingMerge is a merge under way at one process.
type pendingMerge struct {
	job   *Job
	merge *membership.Merge[*peer]
}

func (j *Job) beginMerge() (v *pendingMerge, leave func()) {
	j.mu.Lock()
	defer j.unlock()
	v = &pendingMerge{j, j.view.BeginMerge()}
	return v, func() {
		j.mu.Lock()
		defer j.unlock()
		j.view.EndMerge(v.merge)
	}
}

// roster returns the roster of the groups that have met. source is the one that the process came with.
func (v *pendingMerge) roster(source *group, groups []rendezvous.Group) *roster {
	j := v.job
	j.mu.Lock()
	defer j.unlock()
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
				peers[a] = j.byNode[a.node.ID]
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
	p := v.job.view.Claim(v.merge, &newPeer(v.job, a).Peer).Owner()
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

func unclaim(claimed weak.Pointer[peer]) {
	p := claimed.Value()
	if p == nil {
		return
	}
	j := p.job
	j.mu.Lock()
	defer j.unlock()
	if p.claimed() == nil { // else a later merge has claimed it again
		j.view.Release(&p.Peer)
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
			if p := g.identity(rank).peer; p.Foreign() && !asked[p] {
				asked[p] = true
				if p.follow(); d.Ticket != ticket {
					g.notify(p, packetCheckMerge, wire.AppendID(nil, d.Ticket))
				}
			}
			rank++
		}
	}
}
