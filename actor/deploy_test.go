package actor_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/natsbus"
)

const lease = 10 * time.Second

// onFakeClock runs a test on a cluster under synctest, with and without ViaNATS.
func onFakeClock(t *testing.T, name string, nodes, size int, test func(*fleet)) {
	for layout, viaNATS := range map[string]bool{"nodes": false, "nats": true} {
		t.Run(name+"/"+layout, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(newFleet(t, nodes, size, func(cfg *natsbus.Config) { cfg.DeadAfter, cfg.ViaNATS = lease, viaNATS }))
			})
		})
	}
}

// joinWith joins a node whose create first calls before.
func (f *fleet) joinWith(node int, before func(context.Context) error, opts ...actor.Option) (*actor.Pool[*tenant], error) {
	return actor.SpawnPool(f.ctx, f.cluster.System(node), f.size, func(ctx context.Context) (*tenant, error) {
		if err := before(ctx); err != nil {
			return nil, err
		}
		return f.create(ctx)
	}, append(opts, actor.Name("tenants"))...)
}

// expectAll checks that every rank is on the node, and has noted just these numbers.
func (f *fleet) expectAll(pool *actor.Pool[*tenant], node string, log ...int) {
	f.Helper()
	for _, w := range f.survey(pool) {
		equal(f.stage, []string{w.Node}, node)
		equal(f.stage, w.Log, log...)
	}
}

func (f *fleet) within(limit time.Duration, what string, do func()) {
	f.Helper()
	began := time.Now()
	if do(); time.Since(began) > limit {
		f.Errorf("%s took %v, and may take %v", what, time.Since(began), limit)
	}
}

// failWhile returns a hook for joinWith.
func failWhile(failing *atomic.Bool) func(context.Context) error {
	return func(context.Context) error {
		if failing.Load() {
			return errRefused
		}
		return nil
	}
}

func TestHostThatCannotCreateGivesItsRanksBack(t *testing.T) {
	flaws := map[string]func(context.Context) error{
		"all":   func(context.Context) error { time.Sleep(50 * time.Millisecond); return errRefused },
		"panic": func(context.Context) error { panic(errRefused) },
		"one": func(ctx context.Context) error {
			switch rankOf(ctx) {
			case 5:
				<-ctx.Done()
				return ctx.Err()
			case 6:
				time.Sleep(50 * time.Millisecond)
				return errRefused
			}
			return nil
		},
	}
	for name, flaw := range flaws {
		for _, whenFull := range []actor.Overflow{actor.Block, actor.Reject} {
			onFakeClock(t, fmt.Sprint(name, whenFull), 2, 8, func(f *fleet) {
				mailbox := actor.Mailbox(1000, whenFull)
				pool := f.join(0, mailbox)
				f.ok(actor.TellAll(f.ctx, pool, (*tenant).Note, 0))
				waiting, cancel := context.WithCancel(f.ctx)
				defer cancel()
				settled := later(func() error { return pool.WaitHosts(waiting, 2) })
				joined := later(func() error { _, err := f.joinWith(1, flaw, mailbox); return err })
				told := 1
				for ; len(joined) == 0; told++ {
					f.ok(actor.TellAll(f.ctx, pool, (*tenant).Note, told))
					time.Sleep(10 * time.Millisecond)
				}
				f.fails(<-joined, "refused", "node1")
				cancel()
				f.fails(<-settled, context.Canceled)
				f.expectAll(pool, "node0", upTo(told)...)
				equal(f.stage, []int{len(f.deadLetters())}, 0)
				f.ok(errors.Join(pool.Check(f.ctx), f.join(1).WaitHosts(f.ctx, 2)))
			})
		}
	}
}

func TestHostThatCannotRestoreGivesItsRanksBack(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		spawn := func(node int, flaw string) (*actor.Pool[*fragile], error) {
			create := func(context.Context) (*fragile, error) { return &fragile{flaw: flaw}, nil }
			return actor.SpawnPool(f.ctx, f.cluster.System(node), 2, create, actor.Name("fragile"))
		}
		pool, err := spawn(0, "none")
		f.ok(err)
		_, err = spawn(1, "unmarshal")
		f.fails(err, "UnmarshalBinary", errRefused)
		counts, err := actor.AskAll(f.ctx, pool, (*fragile).Count, struct{}{})
		f.ok(err)
		equal(f.stage, counts, 1, 101)
	})
}

func TestBadHostWhoseShareIsLateLeavesLater(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		pool := f.join(0)
		f.ok(actor.TellAll(f.ctx, pool, (*tenant).Note, 1))
		f.ok(actor.Tell(f.ctx, pool.Rank(1), (*tenant).Hold, 0))
		<-f.entered
		bad, err := f.joinWith(1, func(context.Context) error { return errRefused })
		f.ok(err)
		f.fails(bad.Check(f.ctx), "has not come yet")
		settled := later(func() error { return bad.WaitHosts(f.ctx, 2) })
		synctest.Wait()
		close(f.gate)
		f.fails(<-settled, errRefused)
		f.fails(bad.Wait(f.ctx), errRefused)
		f.fails(bad.Check(f.ctx), errRefused)
		f.expectAll(pool, "node0", 1)
	})
}

func TestRankOutlastsACreateThatFailsForAWhile(t *testing.T) {
	for name, policy := range map[string]actor.Option{"default": nil, "supervised": actor.Supervise(actor.Policy{Restarts: 5})} {
		onFakeClock(t, name, 2, 4, func(f *fleet) {
			var failing atomic.Bool
			first := f.join(0)
			second, err := f.joinWith(1, failWhile(&failing), policy)
			f.ok(err)
			f.ok(actor.TellAll(f.ctx, first, (*tenant).Note, 1))
			failing.Store(true)
			time.AfterFunc(200*time.Millisecond, func() { failing.Store(false) })
			f.ok(first.Stop(f.ctx))
			f.within(time.Second, "the start", func() { f.expectAll(second, "node1", 1) })
			f.ok(second.Check(f.ctx))
		})
	}
}

func TestRankThatCannotBeCreatedSaysSoAndKeepsItsState(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		var failing atomic.Bool
		first := f.join(0)
		second, err := f.joinWith(1, failWhile(&failing))
		f.ok(err)
		f.ok(actor.TellAll(f.ctx, first, (*tenant).Note, 1))
		failing.Store(true)
		f.ok(first.Stop(f.ctx))
		f.ok(actor.TellAll(f.ctx, second, (*tenant).Note, 2))
		f.fails(actor.Do(f.ctx, second.Rank(0), (*tenant).Note, 9), "cannot be created", "refused")
		f.fails(second.Check(f.ctx), "rank 0", "cannot be created", errRefused)

		first = f.join(0)
		f.ok(second.Stop(f.ctx))
		f.expectAll(first, "node0", 1, 2)
	})
}

func TestLastHostStopsThoughItsRanksCannotBeCreated(t *testing.T) {
	onFakeClock(t, "", 1, 1, func(f *fleet) {
		var failing atomic.Bool
		pool, err := f.joinWith(0, failWhile(&failing))
		f.ok(err)
		failing.Store(true)
		f.fails(actor.Do(f.ctx, pool.Rank(0), (*tenant).Crash, 0), actor.ErrOutcomeUnknown)
		f.ok(actor.Tell(f.ctx, pool.Rank(0), (*tenant).Note, 1))
		f.ok(pool.Stop(f.ctx))
		synctest.Wait()
		equal(f.stage, []int{len(f.deadLetters())}, 1)
	})
}

func TestStopDuringAFailoverKeepsItsState(t *testing.T) {
	for crashed := range 3 {
		for _, stopped := range []int{(crashed + 1) % 3, (crashed + 2) % 3} {
			onFakeClock(t, fmt.Sprint(crashed, stopped), 3, 9, func(f *fleet) {
				pools := f.joinAll(3)
				healthy := pools[3-crashed-stopped]
				f.ok(actor.TellAll(f.ctx, healthy, (*tenant).Note, 1))
				before, gone := f.survey(healthy), f.rankOn(healthy, crashed)
				f.cluster.Crash(crashed)
				f.ok(actor.Tell(f.ctx, pools[stopped].Rank(gone), (*tenant).Note, 2)) // which it cannot flush
				closing, cancel := context.WithTimeout(f.ctx, time.Second)
				defer cancel()
				if err := f.cluster.System(stopped).Shutdown(closing); strings.Contains(fmt.Sprint(err), "lose their state") {
					f.Error(err)
				}
				f.within(100*time.Millisecond, "asking the ranks", func() {
					for rank, was := range before {
						if was.Node != fmt.Sprint("node", crashed) {
							now, err := actor.Ask(f.ctx, healthy.Rank(rank), (*tenant).Where, struct{}{})
							f.ok(err)
							equal(f.stage, now.Log, 1)
						}
					}
				})
			})
		}
	}
}

func TestFailoverOnTheFakeClock(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		pools := f.joinAll(2)
		heal := f.cluster.Cut(1)
		pass(lease)
		f.fails(pools[1].Check(f.ctx), "paused")
		f.within(2*time.Second, "the failover", func() { f.expectAll(pools[0], "node0") })
		heal()
		f.fails(pools[1].Wait(f.ctx), natsbus.ErrEvicted)
		f.fails(pools[1].Check(f.ctx), natsbus.ErrEvicted)
		f.ok(f.join(1).WaitHosts(f.ctx, 2))
	})
}

func TestRestartedHostTakesOverAtOnce(t *testing.T) {
	onFakeClock(t, "", 4, 7, func(f *fleet) {
		f.join(0, actor.Identity("pod-0"))
		f.ok(f.join(1, actor.Identity("pod-1")).WaitHosts(f.ctx, 2))
		caller := f.lookUp(3)
		before, rank := f.survey(caller), f.rankOn(caller, 0)
		f.cluster.Crash(0)
		unanswered := later(func() error { return actor.Do(f.ctx, caller.Rank(rank), (*tenant).Note, 1) })
		synctest.Wait()
		f.within(time.Second, "the takeover", func() {
			f.join(2, actor.Identity("pod-0"))
			f.fails(<-unanswered, natsbus.ErrNodeLost, actor.ErrOutcomeUnknown)
			for rank, w := range f.survey(caller) {
				if was := before[rank]; was.Node == "node0" != (w.Node == "node2") || was.Node == "node0" != (w.Epoch > was.Epoch) {
					f.Errorf("%+v became %+v", was, w)
				}
			}
		})
	})
}

func TestOlderHostOfOneIdentityIsEvicted(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		older, newer := f.join(0, actor.Identity("pod")), f.join(1, actor.Identity("pod"))
		f.fails(older.Wait(f.ctx), natsbus.ErrEvicted)
		f.expectAll(newer, "node1")

		_, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 1, f.create, actor.Identity("pod"))
		f.fails(err, "give Name too")
		_, err = actor.SpawnPool(f.ctx, f.cluster.System(0), 1, f.create, actor.Name("other"), actor.Identity(""))
		f.fails(err, "Identity has 0 bytes")
	})
}

// Eventually replies after a while, or never if that is 0.
func (s *tenant) Eventually(ctx context.Context, after time.Duration) error {
	if reply := actor.Defer[struct{}](ctx); after > 0 {
		time.AfterFunc(after, func() { reply(struct{}{}, nil) })
	}
	return nil
}

func (f *fleet) deferAll(pool *actor.Pool[*tenant], after time.Duration) (answers []<-chan error) {
	for rank := range pool.Size() {
		answers = append(answers, later(func() error { return actor.Do(f.ctx, pool.Rank(rank), (*tenant).Eventually, after) }))
	}
	pass(time.Millisecond)
	return answers
}

func TestMovesAndStopsWaitForDeferredReplies(t *testing.T) {
	onFakeClock(t, "", 2, 4, func(f *fleet) {
		unnamed, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 4, f.create)
		f.ok(err)
		for _, pool := range append(f.joinAll(2), unnamed) { // a move, the last host, and a plain stop
			answers := f.deferAll(pool, 80*time.Millisecond)
			f.within(200*time.Millisecond, "the stop", func() { f.ok(pool.Stop(f.ctx)) })
			for _, answer := range answers {
				f.ok(<-answer)
			}
		}
	})
}

func TestWaitForDeferredRepliesIsBounded(t *testing.T) {
	onFakeClock(t, "", 2, 2, func(f *fleet) {
		pools := f.joinAll(2)
		f.ok(actor.TellAll(f.ctx, pools[0], (*tenant).Note, 1))
		answers := f.deferAll(pools[1], 0)
		brief, cancel := context.WithTimeout(f.ctx, 400*time.Millisecond)
		defer cancel()
		f.ok(pools[0].Stop(brief))
		f.expectAll(pools[1], "node1", 1)

		for range 5 { // they stop one after another
			pool, err := actor.SpawnPool(f.ctx, f.cluster.System(1), 1, f.create)
			f.ok(err)
			answers = append(answers, f.deferAll(pool, 0)...)
		}
		f.within(2100*time.Millisecond, "the stop", func() { f.ok(pools[1].Stop(f.ctx)) })
		f.within(2500*time.Millisecond, "the shutdown", func() { f.ok(f.cluster.System(1).Shutdown(f.ctx)) })
		for _, answer := range answers {
			f.fails(<-answer, actor.ErrOutcomeUnknown)
		}
	})
}

func TestPoolOfAndCheck(t *testing.T) {
	for name, option := range map[string]actor.Option{"named": actor.Name("tenants"), "unnamed": nil} {
		onFakeClock(t, name, 2, 3, func(f *fleet) {
			pool, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 3, func(ctx context.Context) (*tenant, error) {
				own := actor.PoolOf[*tenant](ctx)
				if err := actor.Tell(ctx, own.Rank((rankOf(ctx)+1)%own.Size()), (*tenant).Note, 1); err != nil {
					return nil, err
				}
				return f.create(ctx)
			}, option, actor.Mailbox(5, actor.Reject), actor.Supervise(actor.Policy{}))
			f.ok(err)
			pass(time.Second)
			f.expectAll(pool, "node0", 1)
			if actor.PoolOf[*tenant](f.ctx) != nil {
				f.Error("a test belongs to a pool")
			}
			f.ok(pool.Check(f.ctx))
			if option != nil {
				f.fails(f.lookUp(1).Check(f.ctx), "not one of its hosts")
			}
			f.fails(actor.Do(f.ctx, pool.Rank(1), (*tenant).Crash, 0), actor.ErrOutcomeUnknown)
			f.fails(pool.Check(f.ctx), "rank 1", "crashed")
			f.ok(pool.Stop(f.ctx))
			f.fails(pool.Check(f.ctx))
		})
	}
}

func (*tenant) Crash(context.Context, int) error { panic("crashed") }

func TestChildPastItsLimitCanSpareItsParent(t *testing.T) {
	inOneNode(t, func(s *stage) {
		parent, parentLog := s.spawnUnder(s.host)
		sibling, _ := s.spawnUnder(parent)
		for range 6 { // the parent would be past its own limit by now
			child, _ := s.spawnUnder(parent, actor.Supervise(actor.Policy{Restarts: 5, SpareParent: true}))
			for range 6 {
				s.crash(child)
			}
			s.fails(child.Wait(s.ctx), "note -1")
		}
		equal(s, []int{s.count(parent), s.count(sibling)}, 0, 0)
		equal(s, parentLog.livesAndCloses(), 1, 0)
	})
}
