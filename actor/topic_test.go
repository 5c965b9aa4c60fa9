package actor_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func (s *stage) publish(sys *actor.System, messages ...int) {
	s.Helper()
	for _, n := range messages {
		s.ok(actor.Publish(s.ctx, actor.NewTopic[int](sys, "numbers"), n))
	}
}

func (s *stage) subscribe(to actor.Ref[*probe]) (stop func()) {
	s.Helper()
	stop, err := actor.Subscribe(s.ctx, actor.NewTopic[int](s.caller, "numbers"), to, (*probe).Note)
	s.ok(err)
	return stop
}

func TestATopicReachesEachSubscriberInOrder(t *testing.T) {
	inLayouts(t, func(s *stage) {
		far, farJournal := s.spawn()
		near, nearJournal := s.spawnUnder(s.caller)
		s.subscribe(far)
		s.subscribe(near)
		var want []int
		for n := range 300 {
			want = append(want, n)
		}
		s.publish(s.host, want...)
		for _, j := range []*journal{farJournal, nearJournal} {
			natstest.Eventually(s, "all messages", func() bool { return len(j.messages()) >= len(want) })
			equal(s, j.messages(), want...)
		}
	})
}

func TestASubscriptionEndsWithStopOrItsActor(t *testing.T) {
	inBubble(t, func(s *stage) {
		conn := s.host.Bus().Conn()
		kept, j := s.spawn()
		ending, _ := s.spawn()
		pass(0) // the node makes its own subscriptions in the background
		before := conn.NumSubscriptions()
		s.publish(s.host, 0)
		stop := s.subscribe(kept)
		s.subscribe(ending)
		s.crash(kept)
		s.finish(ending)
		pass(time.Second)
		s.publish(s.host, 1)
		pass(time.Second)
		stop()
		stop()
		s.publish(s.host, 2)
		pass(time.Second)
		equal(s, slices.DeleteFunc(j.messages(), func(n int) bool { return n < 0 }), 1)
		equal(s, []int{conn.NumSubscriptions(), len(s.deadLetters())}, before, 0)
	})
}

func TestASubscriptionFromCreateIsNotDoubledByARestart(t *testing.T) {
	inBubble(t, func(s *stage) {
		j := newJournal()
		ref, err := actor.Spawn(s.ctx, s.host, func(ctx context.Context) (*probe, error) {
			_, err := actor.Subscribe(ctx, actor.NewTopic[int](s.host, "numbers"), actor.Self[*probe](ctx), (*probe).Note)
			return &probe{journal: j}, err
		})
		s.ok(err)
		s.crash(ref)
		pass(time.Second)
		s.publish(s.host, 1)
		pass(time.Second)
		equal(s, slices.DeleteFunc(j.messages(), func(n int) bool { return n < 0 }), 1)
	})
}

func TestSubscriptionsFollowARankThatMoves(t *testing.T) {
	f := newFleet(t, 3, 2)
	create := func(ctx context.Context) (*tenant, error) {
		if _, err := actor.Subscribe(ctx, actor.NewTopic[int](actor.SystemOf(ctx), "numbers"), actor.Self[*tenant](ctx), (*tenant).Note); err != nil {
			return nil, err
		}
		return f.create(ctx)
	}
	first, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 2, create, actor.Name("tenants"))
	f.ok(err)
	_, err = actor.Subscribe(f.ctx, actor.NewTopic[int](f.cluster.System(2), "numbers"), f.lookUp(2).Rank(0), (*tenant).Note)
	f.ok(err)
	second, err := actor.SpawnPool(f.ctx, f.cluster.System(1), 2, create, actor.Name("tenants"))
	f.ok(err)
	f.ok(first.Stop(f.ctx))
	f.survey(second) // both ranks are created
	f.publish(f.cluster.System(0), 1, 2)
	natstest.Eventually(t, "the last message", func() bool { return len(f.ranOn(2)) >= 3 })
	equal(f.stage, f.ranOn(1), "node1", "node1", "node1")
}

func TestASubscriptionOutlivesARanksHostButNotAnActorsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 2, impatient)
		f.caller = f.cluster.System(0)
		pool := f.joinAll(2)[0]
		rank := pool.Rank(f.rankOn(pool, 1))
		_, err := actor.Subscribe(f.ctx, actor.NewTopic[int](f.caller, "numbers"), rank, (*tenant).Note)
		f.ok(err)
		lone, _ := f.spawnUnder(f.cluster.System(1))
		f.subscribe(seenFrom(f.stage, f.caller, lone))

		f.cluster.Crash(1)
		natstest.Eventually(t, "the rank's new host, and a dead letter", func() bool { return rank.Node() == "node0" && len(f.deadLetters()) > 0 })
		f.fails(f.deadLetters()[0].Err, natsbus.ErrNodeLost, "the subscription has ended")
		f.publish(f.caller, 1)
		natstest.Eventually(t, "the message", func() bool { return len(f.ranOn(1)) > 0 })
		equal(f.stage, f.ranOn(1), "node0")
	})
}

func TestATopicGuardsAgainstCostlyJSON(t *testing.T) {
	s := oneNode(t, false)
	ref, err := actor.Spawn(s.ctx, s.host, newTill)
	s.ok(err)
	_, err = actor.Subscribe(s.ctx, actor.NewTopic[[]rollOfPaper](s.host, "rolls"), ref, till.Load)
	s.ok(err)
	s.ok(s.host.Bus().Conn().Publish("troupe.topic.rolls", []byte("["+strings.Repeat("{},", 10_000)+"{}]")))
	natstest.Eventually(t, "a dead letter", func() bool { return len(s.deadLetters()) > 0 })
	s.fails(s.deadLetters()[0].Err, "times the memory of its message")
}

type rollOfPaper struct{ Lines [4096]int64 }

func (till) Load(context.Context, []rollOfPaper) error { return errors.New("it was decoded") }

func TestATopicMakesDeadLettersAndWaitsForNobody(t *testing.T) {
	for _, whenFull := range []actor.Overflow{actor.Block, actor.Reject, actor.DropOldest} {
		inLayouts(t, func(s *stage) {
			ref, j := s.spawn(actor.Mailbox(2, whenFull))
			s.subscribe(ref)
			release := s.hold(ref, j)
			other, _ := s.spawn()
			s.count(other) // its reply comes after the credit for Hold
			s.publish(s.host, 1, 2, 3, 4, 5)
			s.ok(s.host.Bus().Conn().Publish("troupe.topic.numbers", []byte(`"six"`)))
			natstest.Eventually(s, "four dead letters", func() bool { return len(s.deadLetters()) == 4 })
			for _, d := range s.deadLetters() {
				if body, undecoded := d.Message.([]byte); undecoded {
					s.fails(d.Err, `topic "numbers": the message does not fit int`)
					equal(s, []string{string(body)}, `"six"`)
				} else {
					s.fails(d.Err, actor.ErrFull)
				}
			}
			release()
			natstest.Eventually(s, "the other two", func() bool { return len(j.messages()) == 2 })
		})
	}
}

func TestTopicsRefuseWhatCannotWork(t *testing.T) {
	s := oneNode(t, false)
	ref, _ := s.spawn()
	ended, _ := s.spawn()
	s.finish(ended)
	numbers := actor.NewTopic[int](s.host, "numbers")
	subscribe := func(t actor.Topic[int], to actor.Ref[*probe]) error {
		_, err := actor.Subscribe(s.ctx, t, to, (*probe).Note)
		return err
	}
	s.fails(subscribe(numbers, actor.Ref[*probe]{}), "the Ref is zero")
	s.fails(subscribe(numbers, ended), actor.ErrStopped)
	s.fails(subscribe(actor.Topic[int]{}, ref), "NewTopic")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[int](nil, "numbers"), 1), "NewTopic")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[int](s.host, ""), 1), "the name is empty")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[float64](s.host, "x"), math.NaN()), "NaN")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[string](s.host, "x"), "caf\xe9"), "not UTF-8")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[struct{ id int }](s.host, "x"), struct{ id int }{7}), "export its field id")
	s.fails(actor.Publish(s.ctx, actor.NewTopic[string](s.host, "x"), strings.Repeat(" ", 2<<20)), natsbus.ErrTooLarge)
	s.ok(errors.Join(subscribe(numbers, ref), s.host.Shutdown(s.ctx)))
	s.fails(actor.Publish(s.ctx, numbers, 1), natsbus.ErrClosed)
}
