package comm

import (
	"slices"
	"sync"
	"weak"

	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/rt/callsite"
)

// Inspect describes the node's jobs. With waits, it wakes the parked goroutines to ask them.
func (n *Node) Inspect(waits bool) (parts []snapshot.JobPart) {
	for _, j := range n.allJobs() {
		part := snapshot.JobPart{ID: j.run.key(), Name: j.spec.Name, Together: j.isTurn(), Places: j.places()}
		// Under Survive the failure is only this node's, and that of a turn is its caller's to report.
		if f := j.failure.Load(); f != nil && f.cause != nil && !j.spec.Survive && !j.isTurn() {
			part.Error = firstLine(f.cause)
		}
		_, part.Causes = j.failures()
		groups := j.surveyor.groups.living()
		if waits {
			s := j.survey(nil)
			part.Waits = s.share
			for g := range s.groups {
				if g != j.world && !slices.Contains(groups, g) && len(groups) < 2*maxListedGroups {
					groups = append(groups, g)
				}
			}
		}
		j.inspectGroups(&part, append(groups, j.world))
		parts = append(parts, part)
	}
	return parts
}

// Locate finds the lines at which the ranks of parts are running. It takes a goroutine profile.
func Locate(parts []snapshot.JobPart) {
	lines := callsite.OfRanks(bodyFunc)
	namesakes := map[string]int{}
	for _, part := range parts {
		namesakes[part.Name]++
	}
	for i, part := range parts {
		if namesakes[part.Name] == 1 { // a goroutine's labels do not tell jobs of one name apart
			parts[i].Lines = lines[part.Name]
		}
	}
}

func (j *Job) places() []snapshot.Place {
	places := make([]snapshot.Place, len(j.peers))
	for rank := range j.roster.members {
		place := &places[j.roster.identity(rank).peer.Index()]
		place.Ranks = append(place.Ranks, rank)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, p := range j.peers {
		places[i].Node = snapshot.NodeID(p.node)
		if p.Gone() {
			places[i].Fate = snapshot.Finished
		} else if p.Lost() != nil {
			places[i].Fate = snapshot.Failed
		}
	}
	return places
}

func (j *Job) inspectGroups(part *snapshot.JobPart, groups []*group) {
	depths, traffic := map[*rank]int{}, snapshot.Matrix{}
	for _, g := range groups {
		described := snapshot.CommPart{ID: g.id, Name: g.name(), Size: len(g.members), Revoked: g.check().usable() != nil}
		for l := g.parent; l != nil && len(described.Ancestors) < maxListedGroups; l = l.parent {
			described.Ancestors = append(described.Ancestors, l.id)
		}
		for i := range g.comms {
			if c := &g.comms[i]; !c.freed.Load() {
				depth := c.inspectMailbox(traffic)
				described.Ranks, described.Mailbox = append(described.Ranks, c.self.world), described.Mailbox+depth
				depths[c.self] += depth
			}
		}
		if described.Ranks != nil {
			part.Comms = append(part.Comms, described)
		}
	}
	part.Traffic = traffic.Flows()

	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.ranks {
		r, state := &j.ranks[i], snapshot.Running
		if r.finished.Load() {
			state = snapshot.Finished
		} else if r.returned.Load() {
			state = snapshot.Failed
		}
		part.Ranks.Add(r.world, state, depths[r], 0)
	}
}

// inspectMailbox returns how many messages wait, and adds to traffic all that have come from this job.
func (c *Comm) inspectMailbox(traffic snapshot.Matrix) int {
	j := c.group.job
	block := snapshot.BlockSize(len(j.roster.members))
	return c.box.Inspect(func(source int, messages, bytes uint64) {
		if from := c.group.identity(source); from.peer.run == j.run {
			traffic.Add(snapshot.Flow{From: from.world / block, To: c.self.world / block, Messages: messages, Bytes: bytes})
		}
	})
}

// A groupList lists a job's groups, but for its world, without keeping them alive. When it is full,
// new ones go unlisted, so a program that makes them by the thousand pays for few.
type groupList struct {
	mu       sync.Mutex
	groups   []weak.Pointer[group]
	unlisted int
}

const maxListedGroups = 256

func (c *groupList) add(g *group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.groups) == maxListedGroups {
		if c.unlisted++; c.unlisted%maxListedGroups == 1 {
			c.groups = slices.DeleteFunc(c.groups, func(p weak.Pointer[group]) bool { return p.Value() == nil })
		}
	}
	if len(c.groups) < maxListedGroups {
		c.groups = append(c.groups, weak.Make(g))
	}
}

func (c *groupList) living() (groups []*group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.groups {
		if g := p.Value(); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}
