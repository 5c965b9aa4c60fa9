package actor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A tenant is the named pools' actor. Its log moves with it.
type tenant struct {
	*fleet
	node string
	log  []int
}

// A fleet is a cluster on which a pool named "tenants" may run.
type fleet struct {
	*stage
	size    int
	entered chan string // gets the node when Hold starts
	gate    chan struct{}

	mu   sync.Mutex
	runs map[int][]string // the nodes on which each number was noted
}

// fleetOf returns a fleet without a cluster.
func fleetOf(t *testing.T, size int) *fleet {
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	return &fleet{
		stage: &stage{T: t, ctx: ctx}, size: size,
		entered: make(chan string, 64), gate: make(chan struct{}), runs: map[int][]string{},
	}
}

func newFleet(t *testing.T, nodes, size int, configure ...func(*natsbus.Config)) *fleet {
	cluster := troupetest.NewCluster(t, nodes, append([]func(*natsbus.Config){quiet}, configure...)...)
	linktest.Connect(t, nodes, func(node int) *natsbus.Bus { return cluster.System(node).Bus() })
	f := fleetOf(t, size)
	f.cluster = cluster
	for i := range nodes {
		cluster.System(i).OnDeadLetter(func(d actor.DeadLetter) {
			f.stage.mu.Lock()
			defer f.stage.mu.Unlock()
			f.dead = append(f.dead, d)
		})
	}
	return f
}

// impatient is for tests that wait for a lease to run out.
func impatient(cfg *natsbus.Config) {
	cfg.DeadAfter, cfg.Logger = 1500*time.Millisecond, slog.New(slog.DiscardHandler)
}

func inFleets(t *testing.T, nodes, size int, test func(*fleet)) {
	for _, name := range []string{"nodes", "nats", "direct"} {
		t.Run(name, func(t *testing.T) {
			test(newFleet(t, nodes, size, func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.Direct = name == "nats", name == "direct" }))
		})
	}
}

func (f *fleet) create(ctx context.Context) (*tenant, error) {
	return &tenant{fleet: f, node: actor.SystemOf(ctx).Bus().Self().Name}, nil
}

func (f *fleet) join(node int, opts ...actor.Option) *actor.Pool[*tenant] {
	f.Helper()
	pool, err := actor.SpawnPool(f.ctx, f.cluster.System(node), f.size, f.create, append(opts, actor.Name("tenants"))...)
	f.ok(err)
	return pool
}

// joinAll makes hosts of the first nodes, and waits for the ranks to settle.
func (f *fleet) joinAll(hosts int, opts ...actor.Option) (pools []*actor.Pool[*tenant]) {
	f.Helper()
	for node := range hosts {
		pools = append(pools, f.join(node, opts...))
	}
	for _, pool := range pools {
		f.ok(pool.WaitHosts(f.ctx, hosts))
	}
	return pools
}

func (f *fleet) lookUp(node int) *actor.Pool[*tenant] {
	f.Helper()
	pool, err := actor.LookupPool[*tenant](f.ctx, f.cluster.System(node), "tenants")
	f.ok(err)
	return pool
}

type whereabouts struct {
	Node  string
	Rank  int
	Epoch uint64
	Log   []int
}

func (f *fleet) survey(pool *actor.Pool[*tenant]) []whereabouts {
	f.Helper()
	all, err := actor.AskAll(f.ctx, pool, (*tenant).Where, struct{}{})
	f.ok(err)
	return all
}

// rankOn returns a rank that a node hosts.
func (f *fleet) rankOn(pool *actor.Pool[*tenant], node int) int {
	f.Helper()
	return slices.IndexFunc(f.survey(pool), func(w whereabouts) bool { return w.Node == fmt.Sprint("node", node) })
}

func (f *fleet) ranOn(n int) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.runs[n])
}

func (s *tenant) MarshalBinary() ([]byte, error)    { return json.Marshal(s.log) }
func (s *tenant) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, &s.log) }

func (s *tenant) Where(ctx context.Context, _ struct{}) (whereabouts, error) {
	return whereabouts{s.node, rankOf(ctx), actor.Epoch(ctx), s.log}, nil
}

func (s *tenant) Note(_ context.Context, n int) error {
	s.log = append(s.log, n)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[n] = append(s.runs[n], s.node)
	return nil
}

// Hold ignores its context.
func (s *tenant) Hold(context.Context, int) error {
	s.entered <- s.node
	select {
	case <-s.gate:
	case <-s.T.Context().Done():
	}
	return nil
}

func (s *tenant) Double(_ context.Context, n int) (int, error) {
	if n < 0 {
		return 0, fmt.Errorf("%w:\r\n%d is negative", errRefused, n)
	}
	return 2 * n, nil
}

// Sum adds n over the ranks. For a negative one, rank -n fails.
func (s *tenant) Sum(ctx context.Context, n int) (int, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return 0, err
	}
	if world.Rank() == -n && n < 0 {
		return 0, errRefused
	}
	return collectives.AllReduce(ctx, world, n, collectives.Sum)
}

func (s *tenant) Me(ctx context.Context, _ struct{}) (actor.Ref[*tenant], error) {
	return actor.Self[*tenant](ctx), nil
}

// Pass tells the next rank to pass on one less.
func (s *tenant) Pass(ctx context.Context, n int) error {
	if err := s.Note(ctx, n); err != nil || n == 0 {
		return err
	}
	pool, err := actor.LookupPool[*tenant](ctx, actor.SystemOf(ctx), "tenants")
	if err != nil {
		return err
	}
	return actor.Tell(ctx, pool.Rank((rankOf(ctx)+1)%pool.Size()), (*tenant).Pass, n-1)
}

func (s *tenant) AskSelf(ctx context.Context, n int) (int, error) {
	return actor.Ask(ctx, actor.Self[*tenant](ctx), (*tenant).Double, n)
}
