package actor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func TestFullMailboxBlocks(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(3, actor.Block))
		release := s.hold(ref, j)
		s.tell(ref, 0, 1, 2)
		s.fails(actor.Tell(s.briefly(), ref, (*probe).Note, 99), context.DeadlineExceeded, actor.ErrFull)

		other, _ := s.spawn()
		s.tell(other, 1)
		equal(s, []int{s.count(other)}, 1)

		go release()
		s.tell(ref, 3, 4, 5, 6, 7)
		s.finish(ref)
		equal(s, j.messages(), upTo(8)...)
	})
}

func TestMailboxBoundIsExactInsideARun(t *testing.T) {
	s := oneNode(t, false)
	ref, j := s.spawn(actor.Mailbox(4, actor.Reject))
	hold := func() error { return actor.Tell(s.ctx, ref, (*probe).Hold, 0) }
	s.ok(hold())
	<-j.entered
	for range 4 {
		s.ok(hold())
	}
	for range 10 {
		s.fails(hold(), actor.ErrFull)
		j.gate <- struct{}{}
		<-j.entered
		s.ok(hold())
	}
	close(j.gate)
}

func TestFullMailboxRejects(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(2, actor.Reject))
		release := s.hold(ref, j)
		s.tell(ref, 0, 1)
		s.fails(actor.Tell(s.ctx, ref, (*probe).Note, 2), actor.ErrFull)
		s.fails(actor.Do(s.ctx, ref, (*probe).Note, 2), actor.ErrFull)
		release()
		s.finish(ref)
		equal(s, j.messages(), 0, 1)
		equal(s, []int{len(s.deadLetters())}, 0)
	})
}

func TestFullMailboxDropsOldest(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(2, actor.DropOldest))
		release := s.hold(ref, j)
		s.tell(ref, upTo(5)...)
		s.ok(ref.Stop(s.ctx))
		release()
		s.ok(ref.Wait(s.ctx))
		equal(s, j.messages(), 3, 4)
		var dropped []int
		for _, d := range s.deadLetters() {
			s.fails(d.Err, actor.ErrFull)
			equal(s, []any{d.Group, d.Rank, d.Method}, "actor_test.probe", any(1), "Note")
			dropped = append(dropped, d.Message.(int))
		}
		equal(s, dropped, 0, 1, 2)
	})
}

func actorsAreIdle() bool {
	stacks := make([]byte, 1<<20)
	return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "actor.(*actorCell).run")
}

func TestHandledPlusDroppedIsSent(t *testing.T) {
	const senders = 8
	each := testkit.Size(20, 100) // together more than the largest mailbox
	inLayouts(t, func(s *stage) {
		for _, size := range []int{1, 2, 3, 10, 100} {
			for _, policy := range []actor.Overflow{actor.Block, actor.Reject, actor.DropOldest} {
				ref, j := s.spawn(actor.Mailbox(size, policy))
				deadBefore := len(s.deadLetters())
				var rejected atomic.Int64
				var wg sync.WaitGroup
				for sender := range senders {
					wg.Go(func() {
						rng := rand.New(rand.NewPCG(uint64(size), uint64(sender)))
						for i := range each {
							send := actor.Tell[*probe, int]
							if rng.IntN(10) == 0 {
								send = actor.Do[*probe, int]
							}
							if err := send(s.ctx, ref, (*probe).Note, sender*each+i); errors.Is(err, actor.ErrFull) {
								rejected.Add(1)
							} else if err != nil {
								s.Error(err)
							}
						}
					})
				}
				wg.Wait()
				what := fmt.Sprintf("with size %d and policy %d, all are accounted for and no goroutine is left", size, policy)
				natstest.Eventually(s, what, func() bool {
					dropped := len(s.deadLetters()) - deadBefore + int(rejected.Load())
					return len(j.messages())+dropped == senders*each && actorsAreIdle()
				})
				next := make([]int, senders)
				for _, n := range j.messages() {
					if n%each < next[n/each] || policy == actor.Block && n%each != next[n/each] {
						s.Fatalf("size %d, policy %d: message %d is out of order", size, policy, n)
					}
					next[n/each] = n%each + 1
				}
			}
		}
	})
}

func TestLongStreamKeepsItsOrder(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(1000, actor.Block))
		all := upTo(testkit.Size(3000, 50_000))
		s.tell(ref, all...)
		s.finish(ref)
		equal(s, j.messages(), all...)
	})
}

func TestStopEmptiesTheMailboxAndRefusesMore(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(3, actor.Block))
		release := s.hold(ref, j)
		s.tell(ref, 0, 1, 2)
		blocked := make(chan error)
		go func() { blocked <- actor.Tell(s.ctx, ref, (*probe).Note, 3) }()
		s.fails(ref.Wait(s.briefly()), context.DeadlineExceeded)
		s.ok(ref.Stop(s.ctx))
		s.fails(<-blocked, actor.ErrStopped)
		s.fails(actor.Tell(s.ctx, ref, (*probe).Note, 3), actor.ErrStopped)
		s.fails(actor.Do(s.ctx, ref, (*probe).Note, 3), actor.ErrStopped)
		release()
		s.finish(ref)
		equal(s, j.messages(), 0, 1, 2)
		equal(s, j.livesAndCloses(), 1, 1)
	})
}

func TestActorMayFloodItself(t *testing.T) {
	inOneNode(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(1, actor.Block))
		s.ok(actor.Do(s.ctx, ref, (*probe).Run, func(ctx context.Context) error {
			for i, ctx := range []context.Context{ctx, ctx, context.Background(), ctx} {
				if err := actor.Tell(ctx, ref, (*probe).Note, i); err != nil {
					return err
				}
			}
			return nil
		}))
		s.finish(ref)
		equal(s, j.messages(), upTo(4)...)
	})
}

func TestFailedToldMethodIsADeadLetter(t *testing.T) {
	inLayouts(t, func(s *stage) {
		stop := s.host.OnDeadLetter(func(actor.DeadLetter) { panic("a handler's own") })
		defer stop()
		ref, j := s.spawn()
		s.ok(actor.Tell(s.ctx, ref, (*probe).Refuse, "why"))
		s.finish(ref)
		dead := s.deadLetters()
		equal(s, []any{len(dead), dead[0].Method, dead[0].Message}, any(1), "Refuse", "why")
		s.fails(dead[0].Err, errRefused)
		equal(s, j.livesAndCloses(), 1, 1)
	})
}
