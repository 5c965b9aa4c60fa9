package actor_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestRefsComeBackEqual(t *testing.T) {
	inLayouts(t, func(s *stage) {
		far, _ := s.spawn()
		near, _ := s.spawnUnder(s.caller)
		ended, _ := s.spawnUnder(s.caller)
		s.finish(ended)
		for _, ref := range []actor.Ref[*probe]{far, near, ended, {}} {
			back, err := actor.Ask(s.ctx, far, (*probe).Echo, ref)
			s.ok(err)
			equal(s, []actor.Ref[*probe]{back}, ref)
		}
	})
}

func TestRefsTravelBetweenRanks(t *testing.T) {
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		mine, err := actor.Spawn(ctx, actor.SystemOf(ctx), newJournal().create)
		if err != nil {
			return err
		}
		all, err := collectives.AllGather(ctx, world, mine)
		if err != nil {
			return err
		}
		for rank, ref := range all {
			if _, err := actor.Ask(ctx, ref, (*probe).Add, 1); err != nil || ref.Node() != world.Node(rank) {
				t.Errorf("the actor of rank %d is on %s: %v", rank, ref.Node(), err)
			}
		}
		if err := collectives.Barrier(ctx, world); err != nil {
			return err
		}
		if n, err := actor.Ask(ctx, mine, (*probe).Add, 0); n != 4 {
			t.Errorf("got %d, %v", n, err)
		}
		return nil
	})
}

func TestViaNATSIsSeenOnTheWire(t *testing.T) {
	cluster := troupetest.NewCluster(t, 1, quiet, func(cfg *natsbus.Config) { cfg.ViaNATS = true })
	s := newStage(t, cluster.System(0), cluster.System(0))
	nc, err := nats.Connect(cluster.URL())
	s.ok(err)
	defer nc.Close()
	sub, err := nc.SubscribeSync("troupe.node.*.@actor")
	s.ok(err)
	s.ok(nc.Flush())

	ref, _ := s.spawn()
	s.fails(actor.Do(s.ctx, ref, (*probe).Refuse, "in plain sight"), errRefused)
	m, err := sub.NextMsgWithContext(s.ctx)
	s.ok(err)
	if !strings.Contains(string(m.Data), "in plain sight") {
		t.Errorf("got %q", m.Data)
	}
}

type vault struct{}

type secret struct{ hidden int }

func (vault) Keep(_ context.Context, s secret) (int, error)  { return s.hidden, nil }
func (vault) Fill(_ context.Context, n int) ([]byte, error)  { return make([]byte, n), nil }
func (vault) Drain(_ context.Context, b []byte) (int, error) { return len(b), nil }

// newerVault is vault as another version of the program has it.
type newerVault interface {
	Fill(context.Context, string) ([]byte, error)
	Drain(context.Context, []byte) (string, error)
}

func TestWhatCannotTravelIsRefused(t *testing.T) {
	s := twoNodes(t, func(cfg *natsbus.Config) { cfg.MaxMessage = 4 << 20 })
	local, err := actor.Spawn(s.ctx, s.host, func(context.Context) (vault, error) { return vault{}, nil })
	s.ok(err)
	ref := seenFrom(s, s.caller, local)

	_, err = actor.Ask(s.ctx, ref, vault.Keep, secret{1})
	s.fails(err, "hidden")
	_, err = actor.Ask(s.ctx, ref, vault.Drain, make([]byte, 5<<20))
	s.fails(err, natsbus.ErrTooLarge)
	_, err = actor.Ask(s.ctx, ref, vault.Fill, 5<<20)
	s.fails(err, natsbus.ErrTooLarge, actor.ErrOutcomeUnknown)
	big, err := actor.Ask(s.ctx, ref, vault.Fill, 3<<20)
	s.ok(err)
	equal(s, []int{len(big)}, 3<<20)
	_, err = actor.Spawn(s.ctx, ref, newJournal().create)
	s.fails(err, "not in this process")

	data, err := ref.MarshalBinary()
	s.ok(err)
	var newer actor.Ref[newerVault]
	s.ok(newer.UnmarshalBinary(data))
	newer = seenFrom(s, s.caller, newer)
	_, err = actor.Ask(s.ctx, newer, newerVault.Fill, "three")
	s.fails(err, "message does not fit int")
	_, err = actor.Ask(s.ctx, newer, newerVault.Drain, nil)
	s.fails(err, "reply does not fit string", actor.ErrOutcomeUnknown)

	s.fails(newer.UnmarshalBinary(data[:len(data)-1]), "not an actor's Ref")
	data[2]++
	s.fails(newer.UnmarshalBinary(data), "namespace")
}

func TestRemoteTimersAndWatchers(t *testing.T) {
	s := twoNodes(t)
	ref, j := s.spawn()
	stop := actor.Every(time.Millisecond, ref, (*probe).Note, 1)
	natstest.Eventually(t, "ticks arrive", func() bool { return len(j.messages()) > 2 })
	stop()
	stopped := s.count(ref)

	actor.After(10*time.Millisecond, ref, (*probe).Hold, 0)
	<-j.entered
	j.gate <- struct{}{}
	equal(s, []int{s.count(ref)}, stopped)

	target, _ := s.spawnUnder(s.caller, never)
	actor.Watch(target, ref, (*probe).Exited)
	s.crash(target)
	exit := <-j.exits
	s.fails(exit.Err, "note -1")
	equal(s, []string{exit.Actor.Node()}, "node1")
}

func TestForgottenActorStillAnswers(t *testing.T) {
	s := twoNodes(t)
	stopped, _ := s.spawn()
	failed, _ := s.spawn(never)
	s.finish(stopped)
	s.crash(failed)
	s.fails(failed.Wait(s.ctx), "note -1")
	runtime.GC()
	runtime.GC()
	s.finish(stopped)
	s.fails(actor.Do(s.ctx, stopped, (*probe).Note, 1), actor.ErrStopped)
	s.fails(failed.Wait(s.ctx), "note -1")
}

func TestTellToAStoppedActorIsADeadLetterThenAnError(t *testing.T) {
	s := twoNodes(t)
	local, _ := s.spawnUnder(s.host)
	ref := seenFrom(s, s.caller, local)
	s.finish(local)
	sent := 0
	natstest.Eventually(t, "Tell fails", func() bool {
		err := actor.Tell(s.ctx, ref, (*probe).Note, 1)
		if err == nil {
			sent++
		} else {
			s.fails(err, actor.ErrStopped)
		}
		return err != nil
	})
	natstest.Eventually(t, "each is a dead letter", func() bool { return len(s.deadLetters()) == sent })
	runtime.KeepAlive(local)
	equal(s, []any{s.deadLetters()[0].Message}, 1)
}

func TestLostNodeFailsAllThatWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := twoNodes(t, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Second })
		ref, j := s.spawn(actor.Mailbox(1, actor.Block))
		watcher, log := s.spawnUnder(s.caller)
		actor.Watch(ref, watcher, (*probe).Exited)
		asked, told, waited := make(chan error), make(chan error), make(chan error)
		go func() { asked <- actor.Do(s.ctx, ref, (*probe).Linger, 0) }()
		<-j.entered
		s.tell(ref, 1)
		go func() { told <- actor.Tell(s.ctx, ref, (*probe).Note, 2) }()
		go func() { waited <- ref.Wait(s.ctx) }()

		s.cluster.Crash(0)
		s.fails(<-asked, natsbus.ErrNodeLost, "node0", actor.ErrOutcomeUnknown)
		s.fails(<-told, natsbus.ErrNodeLost)
		s.fails(<-waited, natsbus.ErrNodeLost)
		s.fails((<-log.exits).Err, natsbus.ErrNodeLost)
		natstest.Eventually(t, "the told message is reported", func() bool {
			for _, d := range s.deadLetters() {
				if strings.Contains(d.Err.Error(), "1 told message on the way") {
					return true
				}
			}
			return false
		})
	})
}

func TestLostAskerCancelsItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := twoNodes(t, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Second })
		ref, j := s.spawn()
		go func() { <-j.entered; s.cluster.Crash(1) }()
		s.fails(actor.Do(s.ctx, ref, (*probe).Linger, 0), actor.ErrOutcomeUnknown)
		s.fails(<-j.ended, context.Canceled)
	})
}

func TestShutdownTellsRemoteWatchers(t *testing.T) {
	s := twoNodes(t)
	ref, j := s.spawn()
	watcher, log := s.spawnUnder(s.caller)
	actor.Watch(ref, watcher, (*probe).Exited)
	s.count(ref)
	s.ok(s.host.Shutdown(s.ctx))
	s.ok((<-log.exits).Err)
	equal(s, j.livesAndCloses(), 1, 1)
}

func TestMessagesSurviveReconnects(t *testing.T) {
	s := twoNodes(t)
	ref, j := s.spawn()
	for i := range 6 {
		heal := s.cluster.Cut(i % 2)
		s.tell(ref, i)
		heal()
	}
	s.finish(ref)
	equal(s, j.messages(), upTo(6)...)
}

func TestMalformedFramesHarmNothing(t *testing.T) {
	const stop = 7 // the kind of frame
	s := twoNodes(t)
	ref, _ := s.spawn(actor.Mailbox(4, actor.Block))
	marker, _ := s.spawn()
	link := s.host.Bus().Link(s.host.Bus().Self())
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		// A kind, the first actor's id, and small numbers get well into most kinds of frame.
		frame := []byte{byte(rng.IntN(14)), 1}
		if rng.IntN(2) == 0 {
			frame = append(frame, "\x03Add"...)
		}
		for range rng.IntN(12) {
			frame = append(frame, byte(rng.IntN([]int{2, 4, 256}[rng.IntN(3)])))
		}
		if frame[0] != stop {
			s.ok(link.Post("@actor", frame[:len(frame)-rng.IntN(3)]))
		}
	}
	s.ok(link.Post("@actor", []byte{stop, 2, 0, 0, 0, 0, 0}))
	s.ok(marker.Wait(s.ctx))
	s.fails(actor.Do(s.ctx, ref, (*probe).Refuse, "still here"), "still here")
}
