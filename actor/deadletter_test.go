package actor_test

import (
	"testing"

	"github.com/troupe/troupe/actor"
)

// blockHandler makes a system's dead letter handler wait for the end of the test, or for release.
func (s *stage) blockHandler(sys *actor.System) (entered <-chan struct{}, release func()) {
	calls, gate := make(chan struct{}, 1), make(chan struct{})
	sys.OnDeadLetter(func(actor.DeadLetter) {
		select {
		case calls <- struct{}{}:
		default:
		}
		select {
		case <-gate:
		case <-s.Context().Done():
		}
	})
	return calls, func() { close(gate) }
}

func TestBlockedHandlerHoldsUpOnlyTheLettersActor(t *testing.T) {
	s := twoNodes(t)
	entered, release := s.blockHandler(s.host)
	full, j := s.spawn(actor.Mailbox(1, actor.DropOldest))
	letGo := s.hold(full, j)
	s.tell(full, 1, 2)
	<-entered
	letGo()
	s.ok(full.Stop(s.ctx))

	other, _ := s.spawn()
	s.finish(other)
	watcher, log := s.spawnUnder(s.host)
	target, _ := s.spawnUnder(s.caller)
	actor.Watch(seenFrom(s, s.host, target), watcher, (*probe).Exited)
	s.finish(target)
	s.ok((<-log.exits).Err)

	s.fails(full.Wait(s.briefly()), "deadline")
	release()
	s.ok(full.Wait(s.ctx))
}

func TestBlockedHandlerHoldsBackANamedRanksSender(t *testing.T) {
	const share = 4096
	f := newFleet(t, 1, 1)
	entered, release := f.blockHandler(f.cluster.System(0))
	ref := f.join(0, actor.Mailbox(1, actor.DropOldest)).Rank(0)
	f.ok(actor.Tell(f.ctx, ref, (*tenant).Hold, 0))
	<-f.entered
	for n := range 1 + share {
		f.ok(actor.Tell(f.ctx, ref, (*tenant).Note, n))
	}
	<-entered
	f.fails(actor.Tell(f.briefly(), ref, (*tenant).Note, 0), "deadline")
	release()
	close(f.gate)
	f.ok(actor.Tell(f.ctx, ref, (*tenant).Note, 0))
}
