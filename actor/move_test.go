package actor_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestWaitAndRefFollowARankThatMoves(t *testing.T) {
	f := newFleet(t, 3, 1)
	first := f.join(0)
	ref := seenFrom(f.stage, f.cluster.System(2), first.Rank(0))
	f.ok(actor.Tell(f.ctx, ref, (*tenant).Note, 1))
	ended := later(func() error { return ref.Wait(f.ctx) })
	f.ok(actor.Do(f.ctx, ref, (*tenant).Note, 2))
	second := f.join(1)
	f.ok(first.Stop(f.ctx))
	f.ok(actor.Do(f.ctx, ref, (*tenant).Note, 3))
	equal(f.stage, append(f.survey(second)[0].Log, len(ended)), 1, 2, 3, 0)

	f.ok(errors.Join(ref.Stop(f.ctx), <-ended))
	f.fails(actor.Do(f.ctx, ref, (*tenant).Note, 4), actor.ErrStopped)
	f.fails(actor.Tell(f.ctx, ref, (*tenant).Note, 4), actor.ErrStopped)
}

// A fragile actor cannot be moved with its state.
type fragile struct {
	flaw  string
	state int
}

func (f *fragile) MarshalBinary() ([]byte, error) {
	if f.flaw == "marshal" {
		panic("flawed")
	}
	return nil, nil
}

func (f *fragile) UnmarshalBinary([]byte) error {
	if f.state = 100; f.flaw == "unmarshal" {
		return errRefused
	}
	return nil
}

func (f *fragile) Count(context.Context, struct{}) (int, error) { f.state++; return f.state, nil }

func TestRankWhoseStateCannotMoveStartsFromCreate(t *testing.T) {
	f := newFleet(t, 2, 1)
	for flaw, want := range map[string]int{"none": 101, "marshal": 1, "unmarshal": 1} {
		var pools [2]*actor.Pool[*fragile]
		var err error
		for node := range pools {
			create := func(context.Context) (*fragile, error) { return &fragile{flaw: flaw}, nil }
			pools[node], err = actor.SpawnPool(f.ctx, f.cluster.System(node), 1, create, actor.Name(flaw))
			f.ok(err)
		}
		f.ok(pools[0].Stop(f.ctx))
		got, err := actor.Ask(f.ctx, pools[0].Rank(0), (*fragile).Count, struct{}{})
		f.ok(err)
		equal(f.stage, []int{got}, want)
	}
}

func TestNamedPoolLeavesWithItsParent(t *testing.T) {
	f := newFleet(t, 2, 2)
	other := f.join(1)
	for n, end := range []func(actor.Ref[*probe]){f.finish, f.crash} {
		parent, _ := f.spawnUnder(f.cluster.System(0))
		pool, err := actor.SpawnPool(f.ctx, parent, 2, f.create, actor.Name("tenants"))
		f.ok(errors.Join(err, other.WaitHosts(f.ctx, 2)))
		f.ok(actor.TellAll(f.ctx, other, (*tenant).Note, n))
		rank := f.rankOn(other, 0)
		end(parent)
		if err := pool.Wait(f.ctx); (err == nil) != (n == 0) {
			t.Errorf("ending %d: got %v", n, err)
		}
		f.ok(other.WaitHosts(f.ctx, 1)) // a call to a host that has just dropped its ranks is lost with them
		equal(f.stage, []int{len(f.survey(other)[rank].Log)}, 1-n)
	}
}

func TestFullMailboxOfANamedRank(t *testing.T) {
	for _, whenFull := range []actor.Overflow{actor.Block, actor.Reject} {
		f := newFleet(t, 2, 1)
		f.join(0, actor.Mailbox(3, whenFull))
		ref := f.lookUp(1).Rank(0)
		f.ok(actor.Tell(f.ctx, ref, (*tenant).Hold, 0))
		<-f.entered
		for n := range 3 {
			f.ok(actor.Tell(f.ctx, ref, (*tenant).Note, n))
		}
		if whenFull == actor.Block {
			ctx := f.briefly()
			f.fails(actor.Tell(ctx, ref, (*tenant).Note, 3), context.DeadlineExceeded)
		} else {
			f.fails(actor.Tell(f.ctx, ref, (*tenant).Note, 3), actor.ErrFull)
		}
		f.gate <- struct{}{}
		natstest.Eventually(t, "the mailbox to empty", func() bool { return len(f.ranOn(2)) > 0 })
		equal(f.stage, f.survey(f.lookUp(1))[0].Log, 0, 1, 2)
	}
}

func TestHostsComeAndGoAllAtOnce(t *testing.T) {
	hosts := testkit.Size(3, 5)
	f := newFleet(t, hosts+1, 11)
	anchor := f.join(hosts)
	var left atomic.Int32
	var churn []<-chan error
	for node := range hosts {
		churn = append(churn, later(func() error {
			defer left.Add(1)
			for round := range testkit.Size(2, 6) {
				pool, err := actor.SpawnPool(f.ctx, f.cluster.System(node), f.size, f.create, actor.Name("tenants"))
				if err == nil && round%2 == 0 {
					_, err = actor.AskTogether(f.ctx, pool, (*tenant).Sum, 1)
				}
				if err == nil {
					err = pool.Stop(f.ctx)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}))
	}
	told := 0
	for ; int(left.Load()) < hosts; told++ {
		f.ok(actor.TellAll(f.ctx, anchor, (*tenant).Note, told))
		f.ok(actor.Do(f.ctx, anchor.Next(), (*tenant).Check, told+1))
	}
	for _, done := range churn {
		f.ok(<-done)
	}
	for _, w := range f.survey(anchor) {
		equal(f.stage, w.Log, upTo(told)...)
	}
}

func (s *tenant) Check(_ context.Context, noted int) error {
	if len(s.log) != noted {
		return errRefused
	}
	return nil
}

// Flood tells a rank more than a small mailbox holds.
func (s *tenant) Flood(ctx context.Context, to actor.Ref[*tenant]) (err error) {
	for n := range 10 {
		err = errors.Join(err, actor.Tell(ctx, to, (*tenant).Note, n))
	}
	return err
}

func TestRanksThatFloodEachOtherAsTheyMoveDoNotDeadlock(t *testing.T) {
	for _, whenFull := range []actor.Overflow{actor.Block, actor.Reject} {
		onFakeClock(t, fmt.Sprint(whenFull), 2, 4, func(f *fleet) {
			pool := f.join(0, actor.Mailbox(2, whenFull))
			for rank := 2; rank < 4; rank++ { // these will go to a second host
				f.ok(actor.Tell(f.ctx, pool.Rank(rank), (*tenant).Hold, 0))
				<-f.entered
				f.ok(actor.Tell(f.ctx, pool.Rank(rank), (*tenant).Flood, pool.Rank(5-rank)))
			}
			f.join(1)
			f.awaitClosed(pool.Rank(2))
			f.awaitClosed(pool.Rank(3))
			close(f.gate)
			f.ok(pool.WaitHosts(f.ctx, 2))
			for _, w := range f.survey(pool)[2:] {
				equal(f.stage, w.Log, upTo(10)...)
			}
		})
	}
}

// awaitClosed returns once a rank that is held in a method has begun to move.
func (f *fleet) awaitClosed(ref actor.Ref[*tenant]) {
	f.Helper()
	natstest.Eventually(f, "the rank to refuse messages", func() bool {
		_, err := actor.Ask(f.briefly(), ref, (*tenant).Double, 1)
		return strings.Contains(fmt.Sprint(err), "no host")
	})
}
