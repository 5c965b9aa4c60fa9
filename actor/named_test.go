package actor_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
)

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
		for node := range testkit.Size(2, 3) {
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
	hops := testkit.Size(60, 300)
	f.ok(actor.Tell(f.ctx, first.Rank(0), (*tenant).Pass, hops))
	second := f.join(1)
	f.ok(f.cluster.System(0).Shutdown(f.ctx))
	natstest.Eventually(t, "the last hop", func() bool { return len(f.ranOn(0)) > 0 })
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
	t.Parallel()
	f := newFleet(t, 2, 3)
	sys := f.cluster.System(1)
	_, err := actor.SpawnPool(f.ctx, sys, 3, func(context.Context) (*tenant, error) { return nil, errRefused }, actor.Name("tenants"))
	f.fails(err, errRefused)
	equal(f.stage, []uint64{f.storedKeys()}, 0)

	pool := f.join(0)
	_, err = actor.SpawnPool(f.ctx, sys, 4, f.create, actor.Name("tenants"))
	f.fails(err, "has size 3 on node0, and this process asks for 4")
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
