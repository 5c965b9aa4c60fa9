package inspect_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/report/snapshot"
)

type account struct{ bank *bank }

type bank struct {
	pool *actor.Pool[*account]
	met  sync.WaitGroup
}

func (b *bank) open(context.Context) (*account, error) { return &account{b}, nil }

func (*account) Crash(context.Context, int) error { panic("overdrawn") }
func (*account) Add(context.Context, int) error   { return nil }

// Move asks another account, once that is in Move too.
func (a *account) Move(ctx context.Context, to int) error {
	a.bank.met.Done()
	a.bank.met.Wait()
	return actor.Do(ctx, a.bank.pool.Rank(to), (*account).Add, 1)
}

func statesAndWhy(v *snapshot.View) (text string) {
	for _, p := range v.Pools {
		text += fmt.Sprint(p.States, " ")
	}
	return text + why(v)
}

func inEachPool(t *testing.T, size int, test func(stage, *bank, func())) {
	for name, opts := range map[string][]actor.Option{"unnamed": nil, "named": {actor.Name("bank")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := newStage(t, 1, "memory")
			b := new(bank)
			spawn := func() {
				var err error
				b.pool, err = actor.SpawnPool(t.Context(), s.systems[0], size, b.open, append(opts, actor.Supervise(actor.Policy{}))...)
				check(t, err)
			}
			spawn()
			test(s, b, spawn)
		})
	}
}

func TestRanksThatHaveEndedAreListed(t *testing.T) {
	t.Parallel()
	inEachPool(t, 3, func(s stage, b *bank, spawn func()) {
		check(s.T, actor.Tell(s.Context(), b.pool.Rank(1), (*account).Crash, 0))
		check(s.T, b.pool.Rank(2).Stop(s.Context()))
		s.sees(`^map\[failed:1 finished:1 idle:1\] failed: rank 1 will not be restarted`, statesAndWhy)
		check(s.T, b.pool.Stop(s.Context()))
		spawn()
		check(s.T, actor.Do(s.Context(), b.pool.Rank(1), (*account).Add, 1))
		s.sees(`^map\[idle:3\] $`, statesAndWhy)
	})
}

func TestActorsThatAskEachOtherAreBusy(t *testing.T) {
	t.Parallel()
	inEachPool(t, 2, func(s stage, b *bank, _ func()) {
		var moves sync.WaitGroup
		s.Cleanup(moves.Wait)
		b.met.Add(2)
		for from := range 2 {
			moves.Go(func() { _ = actor.Do(s.Context(), b.pool.Rank(from), (*account).Move, 1-from) }) // until the test ends
		}
		s.sees(`^map\[running:2\] (busy: rank [01] on node0 has been in Move for \w+, with 1 message waiting(\. )?){2}$`, statesAndWhy)
	})
}
