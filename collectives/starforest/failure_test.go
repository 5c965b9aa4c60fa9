package starforest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestBadLinksFailOnEveryRank(t *testing.T) {
	one := func(l ...starforest.Leaf) []starforest.Leaf { return l }
	cases := []struct {
		roots  int
		leaves []starforest.Leaf
		want   string
	}{
		{2, one(link(4, 7, 0)), "rank 3: leaf 4: rank 7 is out of range"},
		{2, one(link(4, -1, 0)), "rank 3: leaf 4: rank -1 is out of range"},
		{2, one(link(0, 1, 1), link(4, 1, 2), link(5, 1, 0)), "rank 1: it owns 2 roots, but leaf 4 of rank 3 names root 2"},
		{0, one(link(4, 3, 0)), "rank 3: it owns 0 roots, but leaf 4 of rank 3 names root 0"},
		{2, one(link(4, 1, -1)), "rank 3: leaf 4 names root -1 of rank 1"},
		{2, one(link(4, 1, math.MaxInt)), fmt.Sprint("rank 3: leaf 4 names root ", math.MaxInt)},
		{2, one(link(-4, 1, 0)), "rank 3: leaf -4 is out of range"},
		{2, one(link(4, 1, 0), link(2, 0, 0), link(4, 2, 0)), "rank 3: leaf 4 is listed twice"},
		{-1, nil, "rank 3: it cannot own -1 roots"},
	}
	run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		var errs []error
		for _, test := range cases {
			c, bad := world.Dup(), world.Rank() == 3
			_, err := starforest.New(ctx, c, choose(bad, test.roots, 2), choose(bad, test.leaves, nil))
			errs = append(errs, fails(err, topology.ErrRevoked, "newforest on world/", test.want),
				fails(collectives.Barrier(ctx, c), topology.ErrRevoked))
		}
		for _, ghost := range []int{-1, 14} {
			_, err := starforest.FromGlobal(ctx, world.Dup(), 2, []int{0, choose(world.Rank() == 3, ghost, 13)})
			errs = append(errs, fails(err, topology.ErrRevoked, fmt.Sprintf("rank 3: ghosts[1] is %d, but the ranks own 14 roots", ghost)))
		}
		return errors.Join(errs...)
	})
}

// A trial is one rank's call on a ring, in which rank 1 is bad.
type trial struct {
	ctx           context.Context
	c             *topology.Comm
	f             *starforest.Forest
	bad           bool
	roots, leaves []int
}

func (k trial) broadcast() error {
	return starforest.Broadcast(k.ctx, k.f, k.roots, k.leaves, collectives.Sum)
}

// unless makes call on the bad rank, and a Broadcast on the others.
func (k trial) unless(call func() error) error { return choose(k.bad, call, k.broadcast)() }

func (k trial) short(values []int) []int { return values[:choose(k.bad, 1, 2)] }

func errorOf[T any](_ T, err error) error { return err }

var badCalls = map[string]struct {
	call   func(k trial) error
	target error
	words  []string
}{
	"short roots": {func(k trial) error {
		return starforest.Broadcast(k.ctx, k.f, k.short(k.roots), k.leaves, collectives.Sum)
	}, topology.ErrRevoked, []string{"broadcast on world/", "rank 1: roots has length 1", "index 1"}},
	"short leaves": {func(k trial) error {
		return starforest.Reduce(k.ctx, k.f, k.short(k.leaves), k.roots, collectives.Sum)
	}, topology.ErrRevoked, []string{"rank 1: leaves has length 1", "index 1"}},
	"short fetched": {func(k trial) error {
		return starforest.FetchAndOp(k.ctx, k.f, k.leaves, k.roots, k.short(k.leaves), collectives.Sum)
	}, topology.ErrRevoked, []string{"rank 1: fetched has length 1"}},
	"fetched over roots": {func(k trial) error {
		return starforest.FetchAndOp(k.ctx, k.f, k.leaves, k.roots, choose(k.bad, k.roots, k.leaves), collectives.Sum)
	}, topology.ErrRevoked, []string{"rank 1: fetched[", "overlap"}},
	"short gather": {func(k trial) error {
		return errorOf(starforest.Gather(k.ctx, k.f, k.short(k.leaves)))
	}, topology.ErrRevoked, []string{"rank 1: leaves has length 1"}},
	"too few roots to scatter": {func(k trial) error {
		return starforest.Scatter(k.ctx, k.f, choose(k.bad, nil, [][]int{{1}, {2}}), k.leaves)
	}, topology.ErrRevoked, []string{"rank 1: perRoot has length 0"}},
	"too many values to scatter": {func(k trial) error {
		return starforest.Scatter(k.ctx, k.f, [][]int{{1}, choose(k.bad, []int{2, 3}, []int{2})}, k.leaves)
	}, topology.ErrRevoked, []string{"rank 1: perRoot[1] has 2 values"}},
	"no Op": {func(k trial) error {
		return starforest.Reduce(k.ctx, k.f, k.leaves, k.roots, choose(k.bad, nil, collectives.Sum[int]))
	}, topology.ErrRevoked, []string{"rank 1: the Op is nil"}},
	"another kind": {func(k trial) error {
		return k.unless(func() error { return starforest.Reduce(k.ctx, k.f, k.leaves, k.roots, collectives.Sum) })
	}, topology.ErrMismatch, []string{"rank 1 calls reduce (failure_test.go:", "calls broadcast (failure_test.go:"}},
	"a derivation": {func(k trial) error {
		return k.unless(func() error { return errorOf(k.f.SelectLeaves(k.ctx, nil)) })
	}, topology.ErrMismatch, []string{"rank 1 calls selectleaves", "calls broadcast"}},
	"another type": {func(k trial) error {
		return k.unless(func() error { return echo(k.ctx, k.f, 1.5) })
	}, topology.ErrMismatch, []string{"rank 1 has float64", "has int"}},
	"a type that cannot travel": {func(k trial) error {
		return echo(k.ctx, k.f, struct{ hidden string }{})
	}, topology.ErrRevoked, []string{"hidden"}},
	"a value that cannot travel": {func(k trial) error {
		return echo(k.ctx, k.f, choose[any](k.bad, make(chan int), 1))
	}, topology.ErrRevoked, []string{"rank 1: its values for rank", "chan"}},
	"freed": {func(k trial) error {
		if k.bad {
			k.f.Free()
			k.f.Free()
		}
		return k.broadcast()
	}, topology.ErrFreed, nil},
	"revoked parent": {func(k trial) error {
		if k.bad {
			k.c.Revoke()
		}
		return k.broadcast()
	}, topology.ErrRevoked, nil},
	"cancelled": {func(k trial) error {
		if k.bad {
			var cancel func()
			k.ctx, cancel = context.WithCancel(k.ctx)
			cancel()
		}
		return k.broadcast()
	}, context.Canceled, []string{"rank 1 gave up"}},
	"selected root": {func(k trial) error {
		return errorOf(k.f.SelectRoots(k.ctx, []int{choose(k.bad, 2, 1)}))
	}, topology.ErrRevoked, []string{"rank 1: it owns 2 roots, but selects root 2"}},
	"selected leaf": {func(k trial) error {
		return errorOf(k.f.SelectLeaves(k.ctx, []int{choose(k.bad, -1, 1)}))
	}, topology.ErrRevoked, []string{"rank 1: it selects leaf -1"}},
	"no next forest": {func(k trial) error {
		return errorOf(k.f.Compose(k.ctx, choose(k.bad, nil, k.f)))
	}, topology.ErrRevoked, []string{"rank 1: nil forest"}},
	"another next forest": {func(k trial) error {
		other, err := ring(k.ctx, k.c)
		return errors.Join(err, errorOf(k.f.Compose(k.ctx, choose(k.bad, other, k.f))))
	}, topology.ErrMismatch, []string{"rank 1 has the next forest"}},
	"freed next forest": {func(k trial) error {
		next, err := ring(k.ctx, k.c)
		if k.bad {
			next.Free()
		}
		return errors.Join(err, errorOf(k.f.Compose(k.ctx, next)))
	}, topology.ErrFreed, nil},
	"next forest of other ranks": {func(k trial) error {
		reversed, _ := k.c.Split(k.ctx, 0, -k.c.Rank())
		next, err := ring(k.ctx, reversed)
		return errors.Join(err, errorOf(k.f.Compose(k.ctx, next)))
	}, topology.ErrRevoked, []string{"same ranks in the same order"}},
	"inverse of a root with two leaves": {func(k trial) error {
		f, err := starforest.FromGlobal(k.ctx, k.c, 2, choose(k.bad, nil, []int{3}))
		return errors.Join(err, errorOf(f.Invert(k.ctx)))
	}, topology.ErrRevoked, []string{"rank 1: root 1 has leaf 0 of rank 0 and leaf 0 of rank 2"}},
}

func TestBadCallsFailTheNeighboursAndChangeNothing(t *testing.T) {
	names := slices.Sorted(maps.Keys(badCalls))
	run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		var errs []error
		for _, name := range names {
			k := trial{ctx: ctx, c: world.Dup(), bad: world.Rank() == 1, roots: []int{1, 2}, leaves: []int{3, 4}}
			var err error
			if k.f, err = ring(ctx, k.c); err != nil {
				return err
			}
			test := badCalls[name]
			err = fails(test.call(k), test.target, test.words...)
			if err = same(err, "memory", slices.Concat(k.roots, k.leaves), []int{1, 2, 3, 4}); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		return errors.Join(errs...)
	})
}

func TestAFaultReachesDistantRanksAndSparesEarlierCalls(t *testing.T) {
	const size, good = 9, 5
	run(t, size, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		for round := 0; round < good && err == nil; round++ {
			err = echo(ctx, f, round)
		}
		if err != nil {
			return err
		}
		for round := 0; round < size && err == nil; round++ {
			err = starforest.Broadcast(ctx, f, make([]int, 2), make([]int, choose(c.Rank() == 4, 0, 2)), collectives.Replace)
		}
		if err := fails(err, topology.ErrRevoked, "rank 4: leaves has length 0"); err != nil {
			return err
		}
		return collectives.Barrier(ctx, c) // only the forest is revoked
	})
}

func TestAnOpThatPanicsRevokesTheForest(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		op := choose(c.Rank() == 1, func(_, _ []int) { panic("bad op") }, collectives.Sum[int])
		for round := 0; round < 2 && err == nil; round++ {
			err = starforest.Reduce(ctx, f, make([]int, 2), make([]int, 2), op)
		}
		if _, ok := errors.AsType[*actor.PanicError](err); !ok {
			return fmt.Errorf("want a PanicError: %w", err)
		}
		return fails(err, topology.ErrRevoked, "bad op")
	})
}

func TestTwoCallsAtOnceAreRefused(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		if err != nil || c.Rank() == 1 {
			return err
		}
		var (
			wg   sync.WaitGroup
			errs [2]error
		)
		for i := range errs {
			wg.Go(func() { errs[i] = fails(echo(ctx, f, 1), nil, "rank 0: another call is under way") })
		}
		wg.Wait()
		return errors.Join(errs[:]...)
	})
}

func TestADeadlineNamesTheAbsentRank(t *testing.T) {
	t.Parallel()
	run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		if err != nil || c.Rank() == 1 {
			return err
		}
		return fails(echo(testkit.Briefly(ctx, 200*time.Millisecond), f, 1), context.DeadlineExceeded, "waiting for rank 1")
	})
}

func TestANeighbourThatHasReturnedIsNamed(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		f, err := ring(ctx, c)
		if err != nil || c.Rank() == 1 {
			return err
		}
		return fails(echo(ctx, f, 1), topology.ErrFinished, "rank 1")
	})
}

func TestALostNeighbourIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := jobtest.NewCluster(t, 2, jobtest.Impatient)
		planned, outcome := make(chan struct{}), errors.New("rank 0 made no exchange")
		cluster.Run(t.Context(), 2, func(ctx context.Context, c *topology.Comm) error {
			f, err := ring(ctx, c)
			if c.Rank() == 1 {
				<-planned
				cluster.Crash(1)
				return err
			}
			close(planned)
			outcome = fails(echo(ctx, f, 1), natsbus.ErrNodeLost, "node1")
			return err
		})
		if outcome != nil {
			t.Error(outcome)
		}
	})
}

func TestTheMessageLimitHoldsInEveryLayout(t *testing.T) {
	for _, nodeOf := range [][]int{{0, 0}, {0, 1}} {
		jobtest.MustRun(t, nodeOf, func(ctx context.Context, c *topology.Comm) error {
			f, err := ring(ctx, c)
			g, errSecond := ring(ctx, c)
			return errors.Join(err, errSecond, fails(echo(ctx, f, [4097]byte{}), natsbus.ErrTooLarge),
				fails(echo(ctx, g, make([]byte, 4097)), natsbus.ErrTooLarge))
		}, func(cfg *natsbus.Config) { cfg.MaxMessage = 4096 })
	}
}

func TestNilForestsAndCommunicatorsAreRefused(t *testing.T) {
	ctx := t.Context()
	errs := []error{
		fails(errorOf(starforest.New(ctx, nil, 1, []starforest.Leaf{{}})), nil, "nil communicator"),
		fails(errorOf(starforest.FromGlobal(ctx, nil, 1, []int{0})), nil, "nil communicator"),
	}
	for _, f := range []*starforest.Forest{nil, {}} {
		if f.Free(); f.Leaves() != nil || f.Degrees() != nil {
			t.Error("a nil forest has links")
		}
		for _, err := range []error{
			echo(ctx, f, 1), starforest.Reduce[int](ctx, f, nil, nil, nil), starforest.FetchAndOp[int](ctx, f, nil, nil, nil, nil),
			errorOf(starforest.Gather[int](ctx, f, nil)), starforest.Scatter[int](ctx, f, nil, nil),
			errorOf(f.SelectRoots(ctx, nil)), errorOf(f.SelectLeaves(ctx, nil)), errorOf(f.Compose(ctx, f)), errorOf(f.Invert(ctx)),
		} {
			errs = append(errs, fails(err, nil, "nil forest"))
		}
	}
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}
