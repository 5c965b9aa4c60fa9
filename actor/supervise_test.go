package actor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/testkit"
)

var never = actor.Supervise(actor.Policy{})

func TestRestartKeepsTheRestOfTheMailbox(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn()
		release := s.hold(ref, j)
		sent := upTo(100)
		sent[9], sent[10] = -9, -10
		s.tell(ref, sent...)
		release()
		s.finish(ref)
		equal(s, j.messages(), slices.Delete(sent, 9, 11)...)
		equal(s, j.livesAndCloses(), 3, 3)
		dead := s.deadLetters()
		equal(s, []any{len(dead), dead[0].Message, dead[1].Message}, any(2), -9, -10)
	})
}

func TestRestartsAreCountedWithinTheirPeriod(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn(actor.Supervise(actor.Policy{Restarts: 2, Within: 10 * time.Second}))
		for range 5 {
			pass(6 * time.Second)
			s.crash(ref)
		}
		s.count(ref)
		s.crash(ref)
		s.fails(actor.Do(s.ctx, ref, (*probe).Note, 1), actor.ErrStopped, "note -1")
		s.fails(ref.Wait(s.ctx), "note -1")
		equal(s, j.livesAndCloses(), 6, 6)
	})
}

func TestBackoffDoublesAndYieldsToStop(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, j := s.spawn(actor.Supervise(actor.Policy{Restarts: 9, Backoff: time.Second}))
		var pauses []time.Duration
		for range 3 {
			s.crash(ref)
			start := time.Now()
			s.count(ref)
			pauses = append(pauses, time.Since(start))
		}
		s.crash(ref)
		start := time.Now()
		s.tell(ref, 1)
		s.finish(ref)
		equal(s, append(pauses, time.Since(start)), time.Second, 2*time.Second, 4*time.Second, 0)
		equal(s, j.messages(), 1)
	})
}

func TestScopes(t *testing.T) {
	inBubble(t, func(s *stage) {
		for scope, want := range map[actor.Scope][]int{
			actor.OneForOne: {1, 0, 1}, actor.OneForAll: {0, 0, 0}, actor.RestForOne: {1, 0, 0},
		} {
			policy := actor.Supervise(actor.Policy{Restarts: 1, Scope: scope})
			parent, _ := s.spawn()
			var children []actor.Ref[*probe]
			for range 3 {
				child, _ := s.spawnUnder(parent, policy)
				children = append(children, child)
			}
			pool, err := actor.SpawnPool(s.ctx, s.host, 3, newJournal().create, policy)
			s.ok(err)
			s.tell(parent, 1)

			for _, siblings := range [][]actor.Ref[*probe]{children, {pool.Rank(0), pool.Rank(1), pool.Rank(2)}} {
				for _, ref := range siblings {
					s.ok(actor.Do(s.ctx, ref, (*probe).Note, 1))
				}
				s.crash(siblings[1])
				equal(s, []int{s.count(siblings[0]), s.count(siblings[1]), s.count(siblings[2])}, want...)
			}
			equal(s, []int{s.count(parent)}, 1)
		}
	})
}

func TestFailureEscalates(t *testing.T) {
	inBubble(t, func(s *stage) {
		top, topLog := s.spawn()
		middle, _ := s.spawnUnder(top, never)
		leaf, _ := s.spawnUnder(middle, never)
		bystander, j := s.spawnUnder(top)
		s.ok(actor.Tell(s.ctx, bystander, (*probe).Linger, 0))
		s.tell(bystander, 1)
		<-j.entered

		s.crash(leaf)
		s.fails(middle.Wait(s.ctx), "its child", "note -1")
		s.fails(bystander.Wait(s.ctx), actor.ErrStopped, "its parent")
		s.count(top)
		equal(s, topLog.livesAndCloses(), 2, 1)
		equal(s, []int{len(j.messages()), len(s.deadLetters())}, 0, 2)
	})
}

func TestFailedCreateFailsQueuedAndLaterAsks(t *testing.T) {
	inLayouts(t, func(s *stage) {
		j := newJournal()
		local, err := actor.Spawn(s.ctx, s.host, func(ctx context.Context) (*probe, error) {
			if j.livesAndCloses()[0] == 0 {
				return j.create(ctx)
			}
			<-j.gate
			return nil, errRefused
		})
		s.ok(err)
		ref := seenFrom(s, s.caller, local)
		s.crash(ref)
		queued := make(chan error)
		go func() { queued <- actor.Do(s.ctx, ref, (*probe).Note, 1) }()
		s.fails(ref.Wait(s.briefly()), context.DeadlineExceeded)
		close(j.gate)
		s.fails(<-queued, actor.ErrStopped, errRefused)
		s.fails(ref.Wait(s.ctx), errRefused)
		runtime.GC()
		s.fails(actor.Do(s.ctx, ref, (*probe).Note, 1), actor.ErrStopped, errRefused)
		s.fails(actor.Tell(s.ctx, ref, (*probe).Note, 1), actor.ErrStopped, errRefused)
	})
}

func TestSpawnFailures(t *testing.T) {
	inBubble(t, func(s *stage) {
		try := func(ctx context.Context, create func(context.Context) (adder, error), opts ...actor.Option) error {
			_, err := actor.Spawn(ctx, s.host, create, opts...)
			return err
		}
		var child *journal
		s.fails(try(s.ctx, func(ctx context.Context) (adder, error) {
			_, child = s.spawnUnder(actor.Self[adder](ctx))
			return nil, errRefused
		}), errRefused)
		equal(s, child.livesAndCloses(), 1, 1)
		s.fails(try(s.ctx, func(context.Context) (adder, error) { panic("at birth") }), "panic: at birth")
		s.fails(try(s.ctx, func(context.Context) (adder, error) { runtime.Goexit(); return nil, nil }), "Goexit")
		s.fails(try(s.ctx, func(context.Context) (adder, error) { return nil, nil }), "returned nil")
		s.fails(try(s.ctx, nil), "is nil")

		late := newJournal()
		slow := func(ctx context.Context) (adder, error) { <-ctx.Done(); return late.create(ctx) }
		s.fails(try(s.briefly(), slow), context.DeadlineExceeded)
		pass(0)
		equal(s, late.livesAndCloses(), 1, 1)

		s.fails(try(s.ctx, slow, actor.Mailbox(0, actor.Block)), "size 0")
		s.fails(try(s.ctx, slow, actor.Mailbox(1, 7)), "overflow 7")
		s.fails(try(s.ctx, slow, actor.Supervise(actor.Policy{Restarts: -1})), "negative")
		s.fails(try(s.ctx, slow, actor.Supervise(actor.Policy{Scope: 7})), "scope 7")
		_, err := actor.Spawn(s.ctx, actor.SystemOf(s.ctx), slow)
		s.fails(err, "no parent")

		ref, _ := s.spawn()
		equal(s, []int{ref.Rank()}, 1)
	})
}

// A closer runs a function when it is closed.
type closer struct{ close func() error }

func (c *closer) Close() error                       { return c.close() }
func (c *closer) Crash(context.Context, int) error   { panic("crash") }
func (c *closer) Nap(_ context.Context, _ int) error { time.Sleep(time.Millisecond); return nil }

func TestFailedCloseIsTheReason(t *testing.T) {
	s := oneNode(t, false)
	for want, f := range map[string]func() error{
		"refused": func() error { return errRefused },
		"panic":   func() error { panic("in Close") },
		"Goexit":  func() error { runtime.Goexit(); return nil },
	} {
		ref, err := actor.Spawn(s.ctx, s.host, func(context.Context) (*closer, error) { return &closer{f}, nil })
		s.ok(err)
		s.ok(ref.Stop(s.ctx))
		s.fails(ref.Wait(s.ctx), want)
	}
}

// A forest spawns trees of actors, and checks that each life is closed once, after its children.
type forest struct {
	*stage
	mu   sync.Mutex
	open int
	refs []actor.Ref[*closer]
}

func (f *forest) grow(ctx context.Context, parent actor.Parent, siblings *int, depth int, policy actor.Option) {
	_, _ = actor.Spawn(ctx, parent, func(ctx context.Context) (*closer, error) { // fails if the parent is ending
		self, children, closed := actor.Self[*closer](ctx), new(0), false
		f.mu.Lock()
		f.open++
		*siblings++
		f.refs = append(f.refs, self)
		f.mu.Unlock()
		for range depth {
			f.grow(ctx, self, children, depth-1, policy)
		}
		return &closer{func() error {
			f.mu.Lock()
			defer f.mu.Unlock()
			if closed || *children != 0 {
				f.Errorf("%v: closed before: %v; open children: %d", self, closed, *children)
			}
			closed = true
			f.open--
			*siblings--
			return nil
		}}, nil
	}, policy)
}

func TestShutdownAmidRestartsClosesEachOnceChildrenFirst(t *testing.T) {
	for seed := range uint64(testkit.Size(5, 12)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(s *stage) {
				rng := rand.New(rand.NewPCG(seed, 0))
				f := &forest{stage: s}
				for range 2 {
					f.grow(s.ctx, s.host, new(0), 3, actor.Supervise(actor.Policy{
						Restarts: rng.IntN(3), Backoff: time.Duration(rng.IntN(3)) * time.Millisecond, Scope: actor.Scope(rng.IntN(3)),
					}))
				}
				for range 40 {
					f.mu.Lock()
					ref := f.refs[len(f.refs)-1-rng.IntN(32)]
					f.mu.Unlock()
					var err error
					switch rng.IntN(6) {
					case 0:
						err = ref.Stop(s.ctx)
					case 1:
						time.Sleep(time.Millisecond)
					case 2, 3:
						err = actor.Tell(s.ctx, ref, (*closer).Nap, 0)
					default:
						err = actor.Tell(s.ctx, ref, (*closer).Crash, 0)
					}
					if err != nil && !errors.Is(err, actor.ErrStopped) {
						s.Fatal(err)
					}
				}
				s.ok(s.host.Shutdown(s.ctx))
				equal(s, []int{f.open}, 0)
				s.ok(s.host.Shutdown(s.ctx))
			})
		})
	}
}

func TestShutdownLetsAnActorUseOlderOnes(t *testing.T) {
	inBubble(t, func(s *stage) {
		sink, j := s.spawn()
		source, _ := s.spawn()
		for i := range 5 {
			s.ok(actor.Tell(s.ctx, source, (*probe).Run, func(ctx context.Context) error {
				time.Sleep(time.Second)
				return actor.Tell(ctx, sink, (*probe).Note, i)
			}))
		}
		s.ok(s.host.Shutdown(s.ctx))
		equal(s, j.messages(), upTo(5)...)
		_, err := actor.Spawn(s.ctx, s.host, j.create)
		s.fails(err, actor.ErrStopped)
	})
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	inBubble(t, func(s *stage) {
		polite, politeLog := s.spawn()
		stuck, stuckLog := s.spawn()
		release := s.hold(stuck, stuckLog)
		s.tell(stuck, 1, 2)
		asks := make(chan error)
		go func() { asks <- actor.Do(context.Background(), polite, (*probe).Linger, 0) }()
		<-politeLog.entered

		s.fails(s.host.Shutdown(s.briefly()), context.DeadlineExceeded, stuck.String())
		equal(s, []int{len(s.deadLetters())}, 2)
		s.fails(<-asks, actor.ErrOutcomeUnknown)
		s.fails(<-politeLog.ended, context.Canceled)
		release()
		s.fails(stuck.Wait(s.ctx), actor.ErrStopped)
		equal(s, stuckLog.livesAndCloses(), 1, 1)
	})
}

func TestSpawnStopAndTellWorkEverywhere(t *testing.T) {
	inBubble(t, func(s *stage) {
		parent, j := s.spawn(actor.Mailbox(1, actor.Block))
		var self actor.Ref[*closer]
		meddle := func(ctx context.Context) error {
			other, err := actor.Spawn(ctx, s.host, newJournal().create)
			return errors.Join(err, actor.Tell(ctx, other, (*probe).Note, 1), other.Stop(ctx), other.Wait(ctx),
				actor.Tell(ctx, parent, (*probe).Note, 1), actor.Tell(ctx, parent, (*probe).Note, 2))
		}
		closed := make(chan error, 1)
		_, err := actor.Spawn(s.ctx, parent, func(ctx context.Context) (*closer, error) {
			self = actor.Self[*closer](ctx)
			return &closer{func() error {
				ctx := context.Background()
				closed <- errors.Join(meddle(ctx), self.Stop(ctx))
				return nil
			}}, meddle(ctx)
		})
		s.ok(err)
		s.ok(actor.Do(s.ctx, parent, (*probe).Run, meddle))

		s.crash(parent) // so the child's Close tells a parent that is waiting for it
		s.ok(<-closed)
		s.ok(actor.Do(s.ctx, parent, (*probe).Run, parent.Stop))
		s.ok(parent.Wait(s.ctx))
		equal(s, j.messages(), 1, 2, 1, 2, 1, 2)

		_, err = actor.Spawn(s.ctx, parent, j.create)
		s.fails(err, actor.ErrStopped)
		brief, err := actor.Spawn(s.ctx, s.host, func(ctx context.Context) (int, error) { return 0, actor.Self[int](ctx).Stop(ctx) })
		s.ok(err)
		s.ok(brief.Wait(s.ctx))
	})
}
