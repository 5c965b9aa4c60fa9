package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/natsbus"
)

// A Series is a pool's sequence of turns. Each turn is a short job, whose ranks the pool runs.
type Series struct {
	node  *Node
	id    uint64
	name  string
	turn  uint64   // the latest begun; guarded by node.inbound
	early []packet // for later turns
}

// OpenSeries starts to take the packets of a pool's turns. id is the same on all its hosts.
func (n *Node) OpenSeries(id uint64, name string) *Series {
	s := &Series{node: n, id: id, name: name}
	n.inbound.Lock()
	defer n.inbound.Unlock()
	n.series[id] = s
	return s
}

// Close tells those who wait for a later turn that it will not come.
func (s *Series) Close() {
	s.node.inbound.Lock()
	defer s.node.inbound.Unlock()
	if s.node.series[s.id] == s {
		delete(s.node.series, s.id)
	}
	s.replay()
}

// Begin starts this host's part in a turn. Turns count from 1, and may be skipped.
func (s *Series) Begin(turn uint64, p Placement) (*Job, error) {
	token, err := natsbus.Token(s.name)
	if err != nil {
		return nil, err
	}
	n := s.node
	n.inbound.Lock()
	defer n.inbound.Unlock()
	if turn <= s.turn {
		return nil, fmt.Errorf("turn %d of pool %q comes after turn %d", turn, s.name, s.turn)
	}
	j, err := newJob(n, runID{s.id, turn}, token, Spec{Name: s.name}, p)
	if err != nil {
		return nil, err
	}
	s.turn = turn
	n.jobs[j.run] = j
	n.cores.AddRanks(len(j.ranks))
	s.replay()
	return j, nil
}

func (s *Series) replay() {
	early := s.early
	s.early = nil
	for _, pkt := range early {
		s.node.complain(pkt, s.node.route(pkt))
	}
}

func (j *Job) isTurn() bool { return j.run.turn != 0 }

// Revoke makes every call in a turn fail, on all its hosts.
func (j *Job) Revoke(cause error) { j.abort(cause) }

type worldKey struct{}

// Context returns a context in which World finds the communicator of a local rank.
func (j *Job) Context(ctx context.Context, rank int) context.Context {
	return context.WithValue(ctx, worldKey{}, j.world.handle(rank))
}

// World returns the communicator that ctx belongs to, or nil.
func World(ctx context.Context) *Comm {
	c, _ := ctx.Value(worldKey{}).(*Comm)
	return c
}

func (p Placement) index(node natsbus.Node) int {
	return slices.IndexFunc(p.Nodes, func(place Place) bool { return place.Node == node })
}
