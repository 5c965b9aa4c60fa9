package actor_test

import (
	"context"
	"sync"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/natsbus"
)

// Each node's asker reads the socket itself, and so delivers the other node's requests too.
func TestAsksWithoutAPauseInBothDirections(t *testing.T) {
	s := twoNodes(t, func(cfg *natsbus.Config) { cfg.Direct = true })
	var wg sync.WaitGroup
	for _, sides := range [][2]*actor.System{{s.host, s.caller}, {s.caller, s.host}} {
		own, err := actor.Spawn(s.ctx, sides[0], newJournal().create)
		s.ok(err)
		ref := seenFrom(s, sides[1], own)
		wg.Go(func() {
			for want := 1; want <= 2000; want++ {
				if got, err := actor.Ask(s.ctx, ref, (*probe).Add, 1); got != want || err != nil {
					t.Errorf("got %d, %v; want %d", got, err, want)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestTellsThatFindAMailboxFullKeepTheirOrder(t *testing.T) {
	inLayouts(t, func(s *stage) {
		ref, j := s.spawn(actor.Mailbox(64, actor.Block))
		want := make([]int, 3000)
		for i := range want {
			want[i] = i
		}
		s.tell(ref, want...)
		s.finish(ref)
		equal(s, j.messages(), want...)
	})
}

func TestPrepareTakesOnlyMethods(t *testing.T) {
	s := &stage{T: t}
	s.ok(actor.Prepare((*probe).Note))
	s.fails(actor.Prepare(func(*probe, context.Context, int) error { return nil }), actor.ErrNotMethod, "prepare")
}
