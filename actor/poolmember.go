package actor

import (
	"context"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/report/tap"
)

// A poolMember is this process as a host of a named pool, from SpawnPool until it leaves or is evicted.
// It is the shard.Runtime of its shard.Member, which decides what it runs.
type poolMember struct {
	*shard.Member
	client  *poolClient
	node    *node
	spec    *spawnSpec
	gateway *gateway.Gateway
	series  *comm.Series // set before it has a rank
	grace   grace        // of Stop

	mu    sync.Mutex
	parts map[uint64]func(cause error, cancel bool) // revokes its part in an AskTogether, by turn
}

// hostPool makes this process a host of the spec's named pool.
func (spec *spawnSpec) hostPool(ctx context.Context, size int) error {
	c, err := spec.node.clientOf(*spec.name, size)
	if err != nil {
		return err
	}
	spec.group, spec.pool = c.name, c.pool()
	m := &poolMember{client: c, node: c.node, spec: spec, parts: map[uint64]func(error, bool){}}
	m.Member = shard.NewMember(c.Client, m, spec.size, int(spec.whenFull))
	if spec.identity != nil {
		m.Identify(*spec.identity)
	}
	if m.gateway, err = m.newGateway(); err != nil {
		return err
	}
	if err := m.register(); err != nil {
		return err
	}
	if spec.parent != nil {
		orphaned := &hook{cell: spec.parent, when: incarnationEnding, call: m.parentEnds}
		orphaned.attach()
		context.AfterFunc(m.Context(), orphaned.detach)
	}
	return m.Start(ctx)
}

// register makes the member known to its node, unless that is closing and would not have it leave.
func (m *poolMember) register() error {
	m.client.joining.Lock()
	defer m.client.joining.Unlock()
	if m.node.closing.Load() {
		return errShutdown
	}
	if err := m.Register(); err != nil {
		return err
	}
	m.client.member.Store(m)
	m.node.named.members.Store(m.ID(), m)
	return nil
}

func (m *poolMember) parentEnds(cause error) {
	if cause != nil {
		m.End(fmt.Errorf("its parent ended: %w", cause))
		return
	}
	m.Leave()
	<-m.Ended()
}

func (m *poolMember) Open(ctx context.Context) error      { return m.gateway.Open(ctx) }
func (m *poolMember) Drain(ctx context.Context) error     { return m.gateway.Drain(ctx) }
func (m *poolMember) AwaitIdle(ctx context.Context) error { return m.gateway.AwaitIdle(ctx) }
func (m *poolMember) Close()                              { m.gateway.Close() }

func (m *poolMember) Joined(pool uint64) {
	m.series = m.node.host.OpenSeries(pool, m.client.name)
	background.Go(m.timeMethods)
	if h := m.spec.keyed; h != nil {
		h.joined(m)
	}
}

func (m *poolMember) Spawn(given shard.Assignment) (_ shard.Rank, err error) {
	spec := *m.spec
	a := &assignment{
		member: m, id: given.ID, epoch: given.Epoch, inner: spec.creator, state: given.State,
		vacating: make(chan struct{}),
	}
	spec.assignment, spec.creator = a, a
	creating := new(creation)
	if start := given.Startup; start != nil {
		creating = &creation{spawner: start.Context, done: make(signal, 1), failed: start.Fail}
		a.creation = creating
		a.phase.Store(onTrial)
	}
	if a.cell, err = spec.spawn(creating, given.Rank); err != nil {
		return nil, err
	}
	if start := given.Startup; start != nil {
		a.created = context.AfterFunc(start.Context, func() { a.withdraw(context.Cause(start.Context)) })
	}
	if spec.keyed != nil {
		spec.keyed.open(a.cell, given.State)
	}
	m.node.named.cells.Store(a.id, a.cell)
	if given.Moved {
		a.cell.record(tap.Move, "", tap.Now())
	}
	return a, nil
}

func (m *poolMember) Release() {
	m.node.named.members.Delete(m.ID())
	if m.series != nil {
		m.series.Close()
	}
}
