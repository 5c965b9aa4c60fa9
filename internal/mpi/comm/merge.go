package comm

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"weak"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/rendezvous"
	"github.com/troupe/troupe/natsbus"
)

// The kinds of lineage that a merge makes.
const (
	kindMerge  = "merge"
	kindRemote = "remote"
)

// An origin stands in for the parent of a communicator that a merge has made. No process knows all
// the groups that it came from, so one that sees its own revoked tells all the rest. It is guarded
// by job.mu.
type origin struct {
	sources []*lineage // what the local ranks came from
	peers   []*peer
	group   weak.Pointer[group]
}

// describe lists the group's ranks for other jobs.
func (g *group) describe(ticket uint64) rendezvous.Group {
	d := rendezvous.Group{Ticket: ticket, Job: g.job.spec.Name}
	indexOf := map[*peer]int{}
	for p := range g.peers {
		indexOf[p] = len(d.Processes)
		d.Processes = append(d.Processes, rendezvous.Process{
			Name: p.node.Name, Node: p.node.ID, Run: p.run.id, Turn: p.run.turn, ViaNATS: p.viaNATS,
		})
	}
	for rank := range g.members {
		who := g.identity(rank)
		d.ProcessOf, d.World = append(d.ProcessOf, indexOf[who.peer]), append(d.World, who.world)
	}
	return d
}

func addressOf(p rendezvous.Process) address {
	return address{natsbus.Node{Name: p.Name, ID: p.Node}, runID{p.Run, p.Turn}}
}

// merge makes the communicator of the groups that have met, and hands it to the process's ranks.
func (r *Round) merge(m *mergeCall, v *pendingMerge, ticket uint64, groups []rendezvous.Group) error {
	source := r.leader.group
	j := source.job
	offset, err := source.placeAmong(groups, ticket)
	if err != nil {
		return err
	}
	token, err := natsbus.Token(groups[0].Job)
	if err != nil {
		return ErrGarbled
	}

	root := &lineage{id: childID(groups[0].Ticket, kindMerge, 0, 0), kind: kindMerge, token: token, origin: new(origin)}
	if m.apart {
		root.kind = kindRemote
	}
	first := j.assemble(root, len(r.Ranks()), func() *roster {
		members := v.roster(source, groups)
		if m.apart {
			members.divide = len(groups[0].World)
		}
		return members
	})
	all := first
	if m.apart {
		all = j.assemble(first.child(kindMerge, 0, 0), len(r.Ranks()), func() *roster {
			return newRoster(len(first.members), first.identity)
		})
	}
	first.descend(source.lineage)
	first.checkMerge(groups, ticket)

	for pos, rank := range r.Ranks() {
		result := &r.mergeRank(pos).result
		if result.all = all.handle(offset + rank); m.apart {
			result.remote = first.handle(offset + rank)
		}
	}
	return nil
}

// placeAmong returns where g's ranks begin. It checks all that the rest of merge relies on, since the
// groups have come from the network.
func (g *group) placeAmong(groups []rendezvous.Group, ticket uint64) (offset int, err error) {
	j, found := g.job, false
	for _, d := range groups {
		if !d.Valid() {
			return 0, ErrGarbled
		}
		own := d.Ticket == ticket && len(d.World) == len(g.members)
		for rank, world := range d.World {
			a := addressOf(d.Processes[d.ProcessOf[rank]])
			if a.run == j.run && (world >= len(j.roster.members) || j.roster.identity(world).peer.address != a) ||
				own && (g.identity(rank).peer.address != a || g.identity(rank).world != world) {
				return 0, ErrGarbled
			}
		}
		if found = found || own; !found {
			offset += len(d.World)
		}
	}
	if _, _, twice := rendezvous.Overlap(groups); twice || !found {
		return 0, ErrGarbled
	}
	return offset, nil
}

// descend records that some local ranks of a merged group came from source.
func (g *group) descend(source *lineage) {
	j, o := g.job, g.origin
	j.mu.Lock()
	defer j.mu.Unlock()
	if o.sources == nil {
		o.peers, o.group = slices.Collect(g.peers), weak.Make(g)
		j.merged = append(j.merged, weak.Make(g.lineage))
		runtime.AddCleanup(g, tidyMerges, weak.Make(j))
		runtime.AddCleanup(g.lineage, tidyMerges, weak.Make(j))
	}
	if !slices.Contains(o.sources, source) {
		o.sources = append(o.sources, source)
	}
	j.inherit(g.lineage)
}

// A mergedList holds the communicators of a job that merges have made, oldest first. It is guarded by job.mu.
type mergedList []weak.Pointer[lineage]

// spreadRevocation revokes the merged communicators that came from revoked ones. Sources are older,
// so one pass does. The caller holds j.mu.
func (m mergedList) spreadRevocation(j *Job) {
	for _, merged := range m {
		if l := merged.Value(); l != nil {
			j.inherit(l)
		}
	}
}

// inherit revokes a merged communicator everywhere if a local source is. The caller holds j.mu.
func (j *Job) inherit(l *lineage) {
	for _, source := range l.origin.sources {
		for ; source != nil && l.revoked.Load() == nil; source = source.parent {
			cause := source.revoked.Load()
			if cause == nil {
				continue
			}
			r := &revocation{err: inherited(source, cause)}
			l.revoked.Store(r)
			j.news.fault()
			body := r.append(l.appendAddress(nil), false)
			for _, p := range l.origin.peers {
				if p != j.self {
					_ = p.post(controlMailbox, "", appendHeader(nil, packetRevoke, p.run, j.run), body) // fails only with the link
				}
			}
		}
	}
}

// inherited returns the error of a descendant of a revoked communicator. It keeps only the text,
// since the ranks in the cause are numbered as in the ancestor.
func inherited(ancestor *lineage, r *revocation) error {
	if ancestor.origin != nil && errors.Is(r.err, errInherited) {
		return r.err // or the text would grow along a chain of merges
	}
	return fault.Also(fmt.Errorf("%s: %s", ancestor.name(), r.err.Error()), ErrRevoked, errInherited)
}

var errInherited = fault.Inherited.New("revoked with an ancestor")

// tidyMerges forgets the merged communicators that were dropped. One that only links an older to a
// newer is bypassed, so that a program that admits in a loop keeps no chain. A process that still
// has it, and revokes it, passes that on to the newer one itself.
func tidyMerges(job weak.Pointer[Job]) {
	j := job.Value()
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.merged = slices.DeleteFunc(j.merged, func(merged weak.Pointer[lineage]) bool {
		l := merged.Value()
		if l != nil {
			l.origin.bypass()
		}
		return l == nil
	})
}

func (o *origin) bypass() {
	var sources []*lineage
	for _, source := range o.sources {
		next := []*lineage{source}
		if source.origin != nil && source.origin.group.Value() == nil {
			next = source.origin.sources
		}
		for _, l := range next {
			if !slices.Contains(sources, l) {
				sources = append(sources, l)
			}
		}
	}
	o.sources = sources
}
