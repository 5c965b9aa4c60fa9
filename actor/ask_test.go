package actor_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/ranks"
)

func TestAskReturnsReplyAndError(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, _ := s.spawn()
		s.tell(ref, 1, 2)
		n, err := actor.Ask(s.ctx, ref, (*probe).Add, 40)
		s.ok(err)
		equal(s, []int{n}, 42)

		err = actor.Do(s.ctx, ref, (*probe).Refuse, "no")
		s.fails(err, errRefused)
		equal(s, []string{err.Error(), ref.Node()}, "no\nrefused", s.host.Bus().Self().Name)
	})
}

type adder interface {
	Add(context.Context, int) (int, error)
}

func TestInterfaceViews(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, _ := s.spawn()
		view, err := actor.As[adder](ref)
		s.ok(err)
		n, err := actor.Ask(s.ctx, view, adder.Add, 3)
		s.ok(err)
		equal(s, []int{n}, 3)

		_, err = actor.As[error](ref)
		s.fails(err, actor.ErrNotMethod)
		_, err = actor.As[int](ref)
		s.fails(err, "not an interface")
	})
}

func TestBadCallsAreRefused(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		closure := func(p *probe, ctx context.Context, n int) error { return p.Note(ctx, n) }
		s.fails(actor.Tell(s.ctx, ref, closure, 1), actor.ErrNotMethod)
		s.fails(actor.Do(s.ctx, ref, nil, 1), actor.ErrNotMethod)

		var zero actor.Ref[*probe]
		s.fails(actor.Tell(s.ctx, zero, (*probe).Note, 1), "Ref is zero")
		s.fails(actor.Do(s.ctx, zero, (*probe).Note, 1), "Ref is zero")
		s.fails(zero.Stop(s.ctx), "Ref is zero")
		s.fails(zero.Wait(s.ctx), "Ref is zero")

		ended, cancel := context.WithCancel(s.ctx)
		cancel()
		s.fails(actor.Do(ended, ref, (*probe).Note, 1), context.Canceled)
		s.fails(actor.Tell(ended, ref, (*probe).Note, 1), context.Canceled)

		data, err := ref.MarshalBinary()
		s.ok(err)
		var mistyped actor.Ref[*tally]
		s.ok(mistyped.UnmarshalBinary(data))
		_, err = actor.Ask(s.ctx, mistyped, (*tally).Total, 0)
		s.fails(err, actor.ErrNotMethod)

		s.finish(ref)
		equal(s, j.messages())
	})
}

func TestAskReturnsThoughTheMethodIgnoresItsContext(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		ctx, cancel := context.WithCancel(s.ctx)
		go func() { <-j.entered; cancel() }()
		s.fails(actor.Do(ctx, ref, (*probe).Hold, 0), context.Canceled, actor.ErrOutcomeUnknown)
		j.gate <- struct{}{}
		equal(s, []int{s.count(ref)}, 0)
	})
}

func TestCancellationReachesTheMethod(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		ctx, cancel := context.WithCancel(s.ctx)
		go func() { <-j.entered; cancel() }()
		s.fails(actor.Do(ctx, ref, (*probe).Linger, 0), context.Canceled, actor.ErrOutcomeUnknown)
		s.fails(<-j.ended, context.Canceled)
	})
}

func TestDeadlineReachesTheMethod(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn()
		s.fails(actor.Do(s.briefly(), ref, (*probe).Linger, 0), context.DeadlineExceeded, actor.ErrOutcomeUnknown)
		s.fails(<-j.ended, context.DeadlineExceeded)
	})
}

// On the fake clock no ask is late, so a long stream is sure to be one whose two sides yield.
func TestStreamOfAsksKeepsEveryGuarantee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := oneNode(t, false)
		ref, j := s.spawn()
		for n := 1; n <= 4000; n++ {
			if n < 3000 {
				time.Sleep(8 * time.Microsecond)
			}
			if got, err := actor.Ask(s.ctx, ref, (*probe).Add, 1); got != n {
				t.Fatalf("ask %d got %d, %v", n, got, err)
			}
		}
		seen, err := actor.Ask(s.ctx, ref, (*probe).Ranks, 0)
		s.ok(err)
		if rankctx.Inherited {
			equal(s, append(seen, ranks.Current()), 1, 1, 1, 1, 0)
		}
		s.fails(actor.Do(s.ctx, ref, (*probe).Relay, []actor.Ref[*probe]{ref}), actor.ErrAskCycle)
		s.crash(ref)
		s.count(ref)
		if synctest.Wait(); !actorsAreIdle() {
			t.Error("the idle actor has a goroutine")
		}
		s.fails(actor.Do(s.briefly(), ref, (*probe).Hold, 0), context.DeadlineExceeded, actor.ErrOutcomeUnknown)
		j.gate <- struct{}{}
	})
}

func TestQueuedAskIsWithdrawn(t *testing.T) {
	s := oneNode(t, false)
	ref, j := s.spawn()
	release := s.hold(ref, j)
	s.fails(actor.Do(s.briefly(), ref, (*probe).Note, 1), context.DeadlineExceeded)
	release()
	equal(s, []int{s.count(ref)}, 0)
}

func TestAskersValuesStayBehind(t *testing.T) {
	type key struct{}
	s := oneNode(t, false)
	ref, _ := s.spawn()
	var kept context.Context
	s.ok(actor.Do(context.WithValue(s.ctx, key{}, 1), ref, (*probe).Run, func(ctx context.Context) error {
		if kept = ctx; ctx.Value(key{}) != nil || actor.SystemOf(ctx) != s.host || actor.Self[*probe](ctx) != ref {
			return errors.New("the context is not the actor's own")
		}
		return ctx.Err()
	}))
	<-kept.Done()
}

func TestPanicAndGoexitStayTheActors(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		for stack, method := range map[string]func(*probe, context.Context, int) error{"Note": (*probe).Note, "Goexit": (*probe).Goexit} {
			err := actor.Do(context.Background(), ref, method, -1)
			s.fails(err, actor.ErrOutcomeUnknown)
			if p, ok := errors.AsType[*actor.PanicError](err); !ok || !strings.Contains(p.Stack, "(*probe)."+stack) {
				s.Fatalf("got %v, want a PanicError with the method on its stack", err)
			}
		}
		s.finish(ref)
		if counts := j.livesAndCloses(); counts[0] != counts[1] || counts[0] < 2 {
			s.Fatalf("lives and closes: %v", counts)
		}
	})
}

func TestDeferredReply(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		answers := make(chan error)
		askLater := func() func(int, error) {
			go func() {
				n, err := actor.Ask(s.ctx, ref, (*probe).Later, 0)
				if err == nil && n != 7 {
					err = errors.New("not the first reply")
				}
				answers <- err
			}()
			return <-j.replies
		}

		reply := askLater()
		s.count(ref) // the actor goes on meanwhile
		reply(7, nil)
		reply(8, nil)
		s.ok(<-answers)

		askLater()
		s.crash(ref)
		s.fails(<-answers, actor.ErrStopped, actor.ErrOutcomeUnknown)

		reply = askLater()
		s.ok(ref.Stop(s.ctx))
		reply(7, nil)
		s.ok(errors.Join(<-answers, ref.Wait(s.ctx)))
	})
}

func TestAskCycleIsNamed(t *testing.T) {
	inLayouts(t, func(s *stage) {
		a, _ := s.spawn()
		b, _ := s.spawnUnder(s.caller)
		c, _ := s.spawn()
		name := func(r actor.Ref[*probe]) string { return strings.Fields(r.String())[0] }
		type route = []actor.Ref[*probe]

		s.ok(actor.Do(s.ctx, a, (*probe).Relay, route{b, c}))
		s.fails(actor.Do(s.ctx, a, (*probe).Relay, route{a}), actor.ErrAskCycle, name(a)+" -> "+name(a))
		s.fails(actor.Do(s.ctx, a, (*probe).Relay, route{b, c, b}), actor.ErrAskCycle,
			"cycle: "+name(b)+" -> "+name(c)+" -> "+name(b))

		s.ok(actor.Tell(s.ctx, a, (*probe).Relay, route{b, a}))
		s.count(a)
		s.fails(s.deadLetters()[0].Err, actor.ErrAskCycle)
	})
}

func TestCyclesThroughCreateWaitAndGoroutines(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, _ := s.spawn()
		ask := func(ctx context.Context) error { return actor.Do(ctx, ref, (*probe).Note, 1) }
		for _, f := range []func(context.Context) error{
			ref.Wait,
			func(ctx context.Context) error {
				_, err := actor.Spawn(ctx, ref, func(ctx context.Context) (int, error) { return 0, ask(ctx) })
				return err
			},
			func(ctx context.Context) error {
				result := make(chan error)
				go func() { result <- ask(ctx) }()
				return <-result
			},
		} {
			s.fails(actor.Do(s.ctx, ref, (*probe).Run, f), actor.ErrAskCycle)
		}
	})
}

func TestGoroutineThatOutlivesItsMethodMayAskTheActor(t *testing.T) {
	inBubble(t, func(s *stage) {
		results := make(chan error)
		askSoon := func(ctx context.Context) error {
			go func() { results <- actor.Do(ctx, actor.Self[*probe](ctx), (*probe).Note, 1) }()
			time.Sleep(time.Millisecond)
			return nil
		}
		ref, err := actor.Spawn(s.ctx, s.host, func(ctx context.Context) (*probe, error) {
			return &probe{journal: newJournal()}, askSoon(ctx)
		})
		s.ok(err)
		s.ok(<-results)
		s.ok(actor.Tell(s.ctx, ref, (*probe).Run, askSoon))
		s.ok(actor.Tell(s.ctx, ref, (*probe).Run, func(context.Context) error { time.Sleep(time.Second); return nil }))
		s.ok(<-results)
	})
}

func TestRanksHoldThroughRestartsAndCalls(t *testing.T) {
	if !rankctx.Inherited {
		t.Skip("without the linkname a goroutine has no rank")
	}
	inLayouts(t, func(s *stage) {
		first, _ := s.spawn()
		ref, _ := s.spawn()
		visit := func(want ...int) {
			s.Helper()
			got, err := actor.Ask(s.ctx, ref, (*probe).Ranks, 0)
			s.ok(err)
			equal(s, got, want...)
		}
		visit(2, 2, 2, 1)
		visit(2, 2, 2, 2)
		s.crash(ref)
		s.ok(ranks.NewRegistry("callers", 1).Do(s.ctx, func(context.Context) error {
			visit(2, 2, 2, 1)
			seat, _ := ranks.Here()
			equal(s, []ranks.Seat{seat}, ranks.Seat{Group: "callers", Size: 1})
			return nil
		}))

		s.finish(first)
		third, _ := s.spawn()
		equal(s, []int{first.Rank(), third.Rank(), ranks.Current()}, 1, 1, 0)
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAbandonedAsksLeaveNothingBehind(t *testing.T) {
	const askers = 200
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(askers/2, actor.Block))
		s.hold(ref, j)
		abandon := func(asks int) {
			var wg sync.WaitGroup
			for i := range askers {
				wg.Go(func() {
					for range asks / askers {
						ctx, cancel := context.WithTimeout(s.ctx, time.Millisecond)
						if i%2 == 0 {
							cancel()
							ctx, cancel = context.WithCancel(s.ctx)
							time.AfterFunc(time.Millisecond, cancel)
						}
						if err := actor.Do(ctx, ref, (*probe).Note, 1); !errors.Is(err, ctx.Err()) || err == nil {
							s.Errorf("got %v", err)
						}
						cancel()
					}
				})
			}
			wg.Wait()
		}
		abandon(2 * askers)
		before := liveHeap()
		abandon(testkit.UnderRace(1000, testkit.Full(10_000, 100_000)))
		natstest.Eventually(s, "the heap returns to its baseline", func() bool { return liveHeap()-before < 2<<20 })
	})
}

func TestHotPathAllocations(t *testing.T) {
	if !rankctx.Inherited {
		t.Skip("without the linkname, finding a goroutine's seat allocates")
	}
	if testkit.Race {
		t.Skip("the race detector empties sync.Pools at random")
	}
	s := oneNode(t, false)
	ref, err := actor.Spawn(s.ctx, s.host, func(context.Context) (*tally, error) { return &tally{}, nil })
	s.ok(err)
	tell := func() { s.ok(actor.Tell(s.ctx, ref, (*tally).Count, [4]int{1})) }
	ask := func() { _, err := actor.Ask(s.ctx, ref, (*tally).Total, 1000); s.ok(err) }
	if n := testing.AllocsPerRun(100_000, tell); n != 0 {
		t.Errorf("Tell allocates %v times", n)
	}
	if n := testing.AllocsPerRun(1000, func() { tell(); ask() }); n > 1 {
		t.Errorf("Tell to an idle actor and Ask allocate %v times", n)
	}
	spawn := func() {
		_, err := actor.Spawn(s.ctx, s.host, func(context.Context) (*tally, error) { return &tally{}, nil })
		s.ok(err)
	}
	if n := testing.AllocsPerRun(1000, spawn); n > 9 {
		t.Errorf("Spawn and its create allocate %v times", n)
	}
}

type tally struct{ total int }

func (t *tally) Count(_ context.Context, n [4]int) error { t.total += n[0]; return nil }
func (t *tally) Total(context.Context, int) (int, error) { return t.total, nil }
