package comm

import (
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// An inquiry asks the other processes which of their ranks have not come to a collective. Since the
// communicator is then revoked, a group makes at most one. It is guarded by group.mu.
type inquiry struct {
	silent   map[*peer]bool
	absent   []int
	answered chan struct{}
	text     func() string // waits for the answers, once for all ranks
}

// awaited says which ranks the collective that c is in has been waiting for. A process that does not
// answer soon counts as absent whole.
func (c *Comm) awaited() string { return c.group.inquire(c.coll.calls.Load()).text() }

func (g *group) conclude(q *inquiry) string {
	select {
	case <-q.answered:
	case <-time.After(grace / 2):
	}

	g.mu.Lock()
	absent := slices.Clone(q.absent)
	for _, s := range g.procs {
		if q.silent[s.peer] {
			absent = append(absent, s.ranks...)
		}
	}
	g.mu.Unlock()
	if absent == nil {
		return "to which all ranks had come"
	}
	slices.Sort(absent)
	return "waiting for " + fault.Ranks(absent)
}

func (g *group) inquire(call uint64) *inquiry {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inquiry != nil {
		return g.inquiry
	}
	q := &inquiry{silent: map[*peer]bool{}, absent: g.absent(call), answered: make(chan struct{})}
	q.text = sync.OnceValue(func() string { return g.conclude(q) })
	for p := range g.peers {
		if p != g.job.self {
			q.silent[p] = true
			g.notify(p, packetInquire, wire.AppendUint(nil, call))
		}
	}
	if g.inquiry = q; len(q.silent) == 0 {
		close(q.answered)
	}
	return q
}

// absent returns the local ranks whose count of calls has not reached call.
func (g *group) absent(call uint64) []int {
	var ranks []int
	for i := range g.comms {
		if c := &g.comms[i]; c.coll.calls.Load() < call {
			ranks = append(ranks, c.rank)
		}
	}
	return ranks
}

func (g *group) hearAbsent(from *peer, ranks []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if q := g.inquiry; q != nil && q.silent[from] {
		delete(q.silent, from)
		if q.absent = append(q.absent, ranks...); len(q.silent) == 0 {
			close(q.answered)
		}
	}
}
