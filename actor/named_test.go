package actor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/ranks"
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

func newFleet(t *testing.T, nodes, size int, configure ...func(*natsbus.Config)) *fleet {
	cluster := troupetest.NewCluster(t, nodes, append([]func(*natsbus.Config){quiet}, configure...)...)
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	f := &fleet{
		stage: &stage{T: t, ctx: ctx, cluster: cluster}, size: size,
		entered: make(chan string, 64), gate: make(chan struct{}), runs: map[int][]string{},
	}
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
	for name, viaNATS := range map[string]bool{"nodes": false, "nats": true} {
		t.Run(name, func(t *testing.T) {
			test(newFleet(t, nodes, size, func(cfg *natsbus.Config) { cfg.ViaNATS = viaNATS }))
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
	return whereabouts{s.node, ranks.Current(), actor.Epoch(ctx), s.log}, nil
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
	return actor.Tell(ctx, pool.Rank((ranks.Current()+1)%pool.Size()), (*tenant).Pass, n-1)
}

func (s *tenant) AskSelf(ctx context.Context, n int) (int, error) {
	return actor.Ask(ctx, actor.Self[*tenant](ctx), (*tenant).Double, n)
}

func TestNamedPoolIsCalledFromAnyProcess(t *testing.T) {
	inFleets(t, 4, 7, func(f *fleet) {
		pools := append(f.joinAll(3), f.lookUp(3))
		for i, pool := range pools {
			f.ok(actor.TellAll(f.ctx, pool, (*tenant).Note, i))
			sums, err := actor.AskTogether(f.ctx, pool, (*tenant).Sum, 3)
			f.ok(err)
			equal(f.stage, sums, slices.Repeat([]int{21}, 7)...)

			var doubled []int
			for n, err := range actor.Map(f.ctx, pool, (*tenant).Double, slices.Values(upTo(4))) {
				f.ok(err)
				doubled = append(doubled, n)
			}
			equal(f.stage, doubled, 0, 2, 4, 6)

			me, err := actor.Ask(f.ctx, pool.ByKey("k"), (*tenant).Me, struct{}{})
			f.ok(err)
			equal(f.stage, []actor.Ref[*tenant]{me}, pool.ByKey("k"))
			_, err = actor.Ask(f.ctx, pool.Next(), (*tenant).Double, -1)
			f.fails(err, errRefused)
			_, err = actor.Ask(f.ctx, pool.Next(), (*tenant).AskSelf, 1)
			f.fails(err, actor.ErrAskCycle)
			_, err = actor.AskTogether(f.ctx, pool, (*tenant).Sum, -5)
			f.fails(err, errRefused, "failed: rank 5 on")
		}
		counts := map[string]int{}
		for rank, w := range f.survey(pools[3]) {
			counts[w.Node]++
			equal(f.stage, append(w.Log, w.Rank), 0, 1, 2, 3, rank)
			equal(f.stage, []string{pools[3].Rank(rank).Node()}, w.Node)
		}
		equal(f.stage, slices.Sorted(slices.Values([]int{counts["node0"], counts["node1"], counts["node2"]})), 2, 2, 3)
	})
}

func TestPlannedMovesKeepOrderAndState(t *testing.T) {
	inFleets(t, 4, 5, func(f *fleet) {
		pools := f.joinAll(3, actor.Mailbox(50, actor.Block))
		caller := f.lookUp(3)
		var load sync.WaitGroup
		rolling, rolled := context.WithCancel(f.ctx)
		defer load.Wait()
		defer rolled()
		told := make([]int, f.size)
		for rank := range f.size {
			load.Go(func() {
				for to := []*actor.Pool[*tenant]{caller, pools[rank%3]}[rank%2].Rank(rank); rolling.Err() == nil; told[rank]++ {
					call := actor.Tell[*tenant, int]
					if told[rank]%100 == 99 {
						call = actor.Do
					}
					if err := call(f.ctx, to, (*tenant).Note, told[rank]); err != nil {
						f.Error(err)
						return
					}
				}
				if _, err := actor.Ask(f.ctx, []*actor.Pool[*tenant]{caller, pools[rank%3]}[rank%2].Rank(rank), (*tenant).Double, 1); err != nil {
					f.Error(err)
				}
			})
		}
		load.Go(func() {
			for n := 0; rolling.Err() == nil; n++ {
				if sums, err := actor.AskTogether(f.ctx, caller, (*tenant).Sum, n); err != nil || sums[n%5] != 5*n {
					f.Errorf("call %d got %v, %v", n, sums, err)
					return
				}
			}
		})
		for node := range 3 {
			f.ok(pools[node].Stop(f.ctx))
			f.ok(pools[node].Wait(f.ctx))
			f.ok(f.join(node, actor.Mailbox(50, actor.Block)).WaitHosts(f.ctx, 3))
		}
		rolled()
		load.Wait()
		for rank, w := range f.survey(caller) {
			if !slices.Equal(w.Log, upTo(told[rank])) {
				f.Errorf("rank %d was told %d numbers in order, and has %d, sorted: %v", rank, told[rank], len(w.Log), slices.IsSorted(w.Log))
			}
		}
		if dead := f.deadLetters(); len(dead) > 0 {
			f.Errorf("dead letters: %v", dead)
		}
	})
}

func TestRanksThatTellEachOtherCanMove(t *testing.T) {
	f := newFleet(t, 2, 4)
	first := f.join(0)
	const hops = 300
	f.ok(actor.Tell(f.ctx, first.Rank(0), (*tenant).Pass, hops))
	second := f.join(1)
	f.ok(f.cluster.System(0).Shutdown(f.ctx))
	for len(f.ranOn(0)) == 0 {
		f.survey(second)
	}
	noted := 0
	for _, w := range f.survey(second) {
		noted += len(w.Log)
	}
	equal(f.stage, []int{noted, len(f.deadLetters())}, hops+1, 0)
}

func TestOnlyTheNeededRanksMoveAndTheirEpochsGrow(t *testing.T) {
	f := newFleet(t, 3, 6)
	pool := f.joinAll(2)[0]
	before := f.survey(pool)
	f.join(2)
	f.ok(pool.WaitHosts(f.ctx, 3))
	moved := 0
	for rank, w := range f.survey(pool) {
		if was := before[rank]; w.Node != was.Node && w.Epoch > was.Epoch {
			moved++
		} else if w.Node != was.Node || w.Epoch != was.Epoch {
			t.Errorf("%+v became %+v", was, w)
		}
	}
	equal(f.stage, []int{moved}, 2)
}

func TestPoolEndsWithItsLastHostButEpochsGoOn(t *testing.T) {
	f := newFleet(t, 3, 2)
	pools, caller := f.joinAll(2), f.lookUp(2)
	before := f.survey(caller)
	f.ok(pools[0].Stop(f.ctx))
	f.ok(pools[1].Stop(f.ctx))
	f.fails(actor.Do(f.ctx, caller.Rank(0), (*tenant).Note, 1), actor.ErrNoPool)
	f.ok(caller.Rank(0).Wait(f.ctx))
	_, err := actor.LookupPool[*tenant](f.briefly(), f.cluster.System(2), "tenants")
	f.fails(err, actor.ErrNoPool, context.DeadlineExceeded)
	equal(f.stage, []uint64{f.storedKeys()}, 0)

	f.size = 3
	f.join(0)
	for rank, w := range f.survey(f.lookUp(2))[:2] {
		if w.Epoch <= before[rank].Epoch {
			t.Errorf("rank %d went from epoch %d to %d", rank, before[rank].Epoch, w.Epoch)
		}
	}
	f.fails(actor.Do(f.ctx, caller.Rank(0), (*tenant).Note, 1), actor.ErrNoPool)
}

func TestBadUsesOfNameAreRefused(t *testing.T) {
	f := newFleet(t, 2, 3)
	sys := f.cluster.System(1)
	_, err := actor.SpawnPool(f.ctx, sys, 3, func(context.Context) (*tenant, error) { return nil, errRefused }, actor.Name("tenants"))
	f.fails(err, errRefused)
	equal(f.stage, []uint64{f.storedKeys()}, 0)

	pool := f.join(0)
	_, err = actor.SpawnPool(f.ctx, sys, 4, f.create, actor.Name("tenants"))
	f.fails(err, "has 3 ranks on node0, and this process asks for 4")
	_, err = actor.SpawnPool(f.ctx, f.cluster.System(0), 3, f.create, actor.Name("tenants"))
	f.fails(err, "already hosts")
	_, err = actor.SpawnPool(f.ctx, sys, 3, f.create, actor.Name(""))
	f.fails(err, "name is empty")
	_, err = actor.Spawn(f.ctx, sys, f.create, actor.Name("one"))
	f.fails(err, "use SpawnPool")
	f.fails(pool.WaitHosts(f.briefly(), 2), context.DeadlineExceeded)

	other, err := actor.LookupPool[*probe](f.ctx, sys, "tenants")
	f.ok(err)
	f.fails(actor.Do(f.ctx, other.Rank(0), (*probe).Linger, 0), actor.ErrNotMethod)
	f.fails(actor.Tell(f.ctx, other.Rank(0), (*probe).Run, nil), "func")

	unnamed, err := actor.SpawnPool(f.ctx, sys, 2, f.create)
	f.ok(errors.Join(err, unnamed.WaitHosts(f.ctx, 1)))
	f.fails(unnamed.WaitHosts(f.ctx, 2), "Name")
	f.ok(errors.Join(unnamed.Stop(f.ctx), unnamed.Wait(f.ctx)))
}
