package comm

import (
	"fmt"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/agree"
)

// An agreeState is a group's state for Shrink and Agree, which count their calls apart from its
// other collectives. Peers vote, not processes: ranks that share a peer cannot lose each other.
type agreeState struct {
	processes []process // in order of their first ranks
	indexOf   map[*peer]int
	config    agree.Config

	// Guarded by group.mu.
	voters  []voter // by slot
	open    map[int]*agreement
	decided int // calls whose outcome is known here
	evicted error
}

// A process is a peer and its ranks in a group.
type process struct {
	*peer
	ranks []int
}

// agreeState returns the group's, which it makes on first use. The caller holds g.mu.
func (g *group) agreeState() *agreeState {
	if g.voting != nil {
		return g.voting
	}
	e := &agreeState{indexOf: map[*peer]int{}, voters: make([]voter, len(g.comms)), open: map[int]*agreement{}}
	for _, s := range g.procs {
		index, known := e.indexOf[s.peer]
		if !known {
			index = len(e.processes)
			e.indexOf[s.peer], e.processes = index, append(e.processes, process{peer: s.peer})
			run := mix(s.peer.run.id, s.peer.run.turn)
			e.config.Processes = append(e.config.Processes, agree.Process{ID: mix(run, s.peer.node.ID), Run: run})
		}
		e.processes[index].ranks = append(e.processes[index].ranks, s.ranks...)
	}
	e.config.Ranks, e.config.Self = len(g.members), e.indexOf[g.job.self]
	g.voting = e
	return e
}

// agreement returns the open call of that number, which it starts if need be. The caller holds g.mu.
func (g *group) agreement(number int) *agreement {
	e := g.agreeState()
	a := e.open[number]
	if a == nil {
		config := e.config
		config.Key = fmt.Sprintf("%s%016x/%d", agree.KeyPrefix, g.id, number)
		a = &agreement{agreeState: e, group: g, number: number, machine: agree.New(config), wake: make(chan struct{}, 1)}
		e.open[number] = a
		g.job.agreements.add(a)
		go a.run()
	}
	return a
}

func (g *group) receiveAgreement(from *peer, r *wire.Reader) {
	number, data := r.Int(), r.Rest()
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.agreeState()
	index, member := e.indexOf[from]
	switch {
	case r.Err() != nil || from == g.job.self:
		r.Reject()
	case !member: // a process of another job, which is a new peer since it was lost
	// Others can be one call ahead of the one that is open here, and no more.
	case e.open[number] != nil || e.evicted == nil && e.decided < number && number <= e.decided+2:
		a := g.agreement(number)
		a.inbox = append(a.inbox, agreementMessage{index, data})
		a.poke()
	}
}

// retired reports whether all the process's ranks in g have returned. The caller holds job.mu.
func (p process) retired(g *group) bool {
	return !slices.ContainsFunc(p.ranks, func(rank int) bool { return !p.returned(int(g.members[rank].world)) })
}

// An agreementSet holds a job's open agreements.
type agreementSet struct{ open sync.Map }

func (s *agreementSet) add(a *agreement)    { s.open.Store(a, nil) }
func (s *agreementSet) remove(a *agreement) { s.open.Delete(a) }

// wake has them all look at the job's state again.
func (s *agreementSet) wake() {
	for a := range s.open.Range {
		a.(*agreement).poke()
	}
}
