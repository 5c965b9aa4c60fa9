package actor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
)

// subscriptions counts a node's, once those that it has asked for are made.
func (f *fleet) subscriptions(node int) int {
	f.Helper()
	bus := f.cluster.System(node).Bus()
	_, _, err := bus.Load(f.ctx, "any") // the arbiter's inbox lasts
	f.ok(err)
	return bus.Conn().NumSubscriptions()
}

func (f *fleet) awaitSubscriptions(node, count int) {
	f.Helper()
	conn := f.cluster.System(node).Bus().Conn()
	natstest.Eventually(f, "the subscriptions to end", func() bool { return conn.NumSubscriptions() == count })
}

func TestPoolThatIsNotCalledIsNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 2, impatient)
		idle := f.subscriptions(2)
		first, caller := f.join(0), f.lookUp(2)
		f.ok(actor.Do(f.ctx, caller.Rank(1), (*tenant).Note, 1))
		f.awaitSubscriptions(2, idle)
		equal(f.stage, []string{caller.Rank(1).Node()}, "node0")

		f.join(1)
		f.ok(first.Stop(f.ctx))
		f.ok(actor.Tell(f.ctx, caller.Rank(1), (*tenant).Note, 2))
		equal(f.stage, f.survey(caller)[1].Log, 1, 2)
	})
}

func TestRefFindsThePoolThatCameWhileItWasNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 1, impatient)
		idle := f.subscriptions(0)
		pool := f.join(0)
		f.ok(pool.Stop(f.ctx))
		f.fails(actor.Tell(f.ctx, pool.Rank(0), (*tenant).Note, 1), actor.ErrNoPool)
		f.awaitSubscriptions(0, idle)
		f.join(1)
		f.ok(actor.Tell(f.ctx, pool.Rank(0), (*tenant).Note, 2))
		equal(f.stage, f.survey(pool)[0].Log, 2)
	})
}

func TestNewsThatIsLateDoesNotHideAPool(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, 1)
	pool := f.join(0)
	f.ok(pool.Stop(f.ctx))
	f.fails(actor.Do(f.ctx, pool.Rank(0), (*tenant).Note, 1), actor.ErrNoPool)
	heal := f.cluster.Cut(0)
	defer heal()
	f.join(1)
	f.fails(actor.Do(f.briefly(), pool.Rank(0), (*tenant).Note, 2), context.DeadlineExceeded)
	f.fails(actor.Tell(f.briefly(), pool.Rank(0), (*tenant).Note, 3), context.DeadlineExceeded)
	heal()
	f.ok(actor.Do(f.ctx, pool.Rank(0), (*tenant).Note, 4))
	equal(f.stage, f.survey(pool)[0].Log, 4)
}

func TestAnOccasionalCallerLearnsThatAllHostsHaveDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 1, impatient)
		idle, deadAfter := f.subscriptions(0), f.cluster.System(0).Bus().Config().DeadAfter
		f.join(1)
		caller := f.lookUp(0)
		f.cluster.Crash(1)
		var err error
		for f.ctx.Err() == nil && !errors.Is(err, actor.ErrNoPool) {
			f.awaitSubscriptions(0, idle)
			ctx, cancel := context.WithTimeout(f.ctx, deadAfter)
			err = actor.Do(ctx, caller.Rank(0), (*tenant).Note, 1)
			cancel()
		}
		f.fails(err, actor.ErrNoPool)
	})
}

func TestWaitKeepsAPoolFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 1, impatient)
		idle := f.subscriptions(2)
		pool, caller := f.join(0), f.lookUp(1)
		ended := later(func() error { return caller.Rank(0).Wait(f.ctx) })
		f.survey(f.lookUp(2))
		f.awaitSubscriptions(2, idle) // so the caller would have stopped following too
		equal(f.stage, []int{len(ended)}, 0)
		f.ok(errors.Join(pool.Rank(0).Stop(f.ctx), <-ended))
	})
}

func TestPoolsThatHaveEndedLeaveNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, 2, impatient)
	idle := []int{f.subscriptions(0), f.subscriptions(1)}
	var captured []weak.Pointer[journal]
	for i := range 3 {
		j, name := newJournal(), fmt.Sprint("pool", i)
		captured = append(captured, weak.Make(j))
		pool, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 2, j.create, actor.Name(name))
		f.ok(err)
		f.tell(seenFrom(f.stage, f.cluster.System(1), pool.Rank(1)), 1)
		f.ok(pool.Stop(f.ctx))
	}
	f.awaitSubscriptions(0, idle[0])
	f.awaitSubscriptions(1, idle[1])
	natstest.Eventually(t, "the pools to be freed", func() bool {
		runtime.GC()
		return !slices.ContainsFunc(captured, func(j weak.Pointer[journal]) bool { return j.Value() != nil })
	})
	equal(f.stage, []uint64{f.storedKeys()}, 0)
}

// The keys and the values here are a stored format, which other releases read.
func TestKeyOfAHostThatNeverJoinedIsSwept(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1, 1, impatient)
	bus := f.cluster.System(0).Bus()
	const prefix, otherPools = "lease/056e22b6f7137dc5/", "lease/0000000000000000/8000000000000001"
	for _, key := range []string{prefix + "8000000000000001", otherPools} {
		_, err := bus.CompareAndSwap(f.ctx, key, 0, []byte{1, 1})
		f.ok(err)
	}
	pool := f.join(0)
	var keys []string
	natstest.Eventually(t, "one key to go", func() bool {
		var err error
		keys, err = bus.Keys(f.ctx, "")
		f.ok(err)
		return len(keys) == 3
	})
	lease, _, err := bus.Load(f.ctx, keys[1])
	f.ok(err)
	equal(f.stage, []string{keys[0], keys[1][:len(prefix)], string(lease), keys[2]}, otherPools, prefix, "\x01\x01", "pool/tenants")
	f.ok(pool.Stop(f.ctx))
	equal(f.stage, []uint64{f.storedKeys()}, 1)
}

func TestStoredRefStillWorks(t *testing.T) {
	f := newFleet(t, 1, 3)
	pool := f.join(0)
	const stored = "\x01\x06troupe\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x07tenants\x02\x03\x00"
	data, err := pool.Rank(2).MarshalBinary()
	f.ok(err)
	equal(f.stage, []string{string(data)}, stored)
	var ref actor.Ref[*tenant]
	f.fails(ref.UnmarshalBinary([]byte("\x02"+stored[1:])), "later release")
}

func TestSpawnUnderAParentThatIsBeingKilledFails(t *testing.T) {
	f := newFleet(t, 1, 2)
	top, _ := f.spawnUnder(f.cluster.System(0))
	parent, j := f.spawnUnder(top)
	release := f.hold(parent, j)
	f.crash(top)
	_, err := actor.SpawnPool(f.ctx, parent, 2, f.create, actor.Name("tenants"))
	release()
	f.fails(err, actor.ErrStopped, "its parent")
	f.ok(context.Cause(f.ctx))
	equal(f.stage, []uint64{f.storedKeys()}, 0)
}
