package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

// evict has one of the two processes of a run go on without the other, and reports whether it may.
func evict(ctx context.Context, n *Node, run uint64, self int, since, now time.Time) (bool, error) {
	a := agree.New(agree.Config{
		Key:       fmt.Sprint("agreed/", run, "/", self),
		Processes: []agree.Process{{ID: 2 * run, Run: run}, {ID: 2*run + 1, Run: run}},
		Ranks:     2, Self: self,
	})
	a.InTouch(since, now)
	a.Vote(agree.Ballot{})
	a.Lose(1 - self)
	for q := a.Advance().Query; q != nil; q = a.Advance().Query {
		value, err := runQuery(ctx, n.bus, q)
		if err != nil && !q.Tidying {
			return false, err
		}
		a.Answer(value)
	}
	return a.Decision() != nil, nil
}

func TestOneSideOfEachJobWinsWhenAllEvictAtOnce(t *testing.T) {
	t.Parallel()
	h := nodeAt(t, natstest.Server(t, natstest.JetStream(t)))
	var won [16][2]bool
	var wg sync.WaitGroup
	for run := range won {
		for self := range 2 {
			wg.Go(func() {
				var err error
				if won[run][self], err = evict(t.Context(), h, uint64(run), self, time.Now(), time.Now()); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
	for run, sides := range won {
		if sides[0] == sides[1] {
			t.Errorf("run %d: the sides that go on are %v", run, sides)
		}
	}
}

func TestEvictionsFitASmallMaxPayload(t *testing.T) {
	t.Parallel()
	h, start := nodeAt(t, natstest.Server(t, natstest.JetStream(t), natstest.MaxPayload(1024))), time.Now()
	var (
		entered uint64
		err     error
	)
	for ; err == nil && entered < 100; entered++ {
		_, err = evict(t.Context(), h, entered, 0, start, start)
	}
	if !errors.Is(err, natsbus.ErrTooLarge) || entered < 25 { // they have 32 bytes each
		t.Fatalf("eviction %d of one hour: %v", entered, err)
	}
	later := start.Add(2 * time.Hour)
	if won, err := evict(t.Context(), h, entered, 0, later, later); !won {
		t.Errorf("a later eviction is refused: %v", err)
	}
	if won, err := evict(t.Context(), h, 0, 1, start, later); won || err != nil {
		t.Errorf("a process whose eviction was dropped: goes on %v, error %v", won, err)
	}
}

func TestTheLivenessSpanCoversAnIdleLink(t *testing.T) {
	if span := livenessSpan(10 * time.Second); span < 140*time.Second || span > 200*time.Second {
		t.Errorf("the span is %v; it takes up to 140 s to find an idle link ended", span)
	}
}

func TestALossCountsAgainstANodeUntilItIsSettled(t *testing.T) {
	err := newTestNode(t).Run(t.Context(), Spec{Name: "job", Size: 1}, func(_ context.Context, world *Comm) error {
		j, now := world.group.job, time.Now()
		then, p := now.Add(-time.Hour), newPeer(j, address{})
		a := agreement{agreeState: &agreeState{processes: []process{{peer: j.self}, {peer: p}}}, group: world.group}
		j.mu.Lock()
		j.view.Tick(then, 0)
		j.view.Tick(now, 0)
		j.view.Lose(&p.Peer, natsbus.ErrNodeLost)
		j.view.Tick(now, 0)
		before := j.view.InTouchSince(a.states([]int{1}))
		j.unlock()

		a.settle(&agree.Decision{Evicted: []int{1}})
		j.mu.Lock()
		defer j.mu.Unlock()
		if after := j.view.InTouchSince(a.states([]int{1})); !before.Equal(then) || !after.Equal(now) {
			return fmt.Errorf("in touch %v ago before the eviction, and %v ago after it", now.Sub(before), now.Sub(after))
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

// A peer's answer to a withdrawal can fail the job before the agreement does.
func TestAnEvictionKeepsTheCauseOfAWithdrawal(t *testing.T) {
	cause := errors.New("the list of evictions is too short")
	err := peerErrors{}.Evicted(&peer{withdrew: cause})
	for _, want := range []error{cause, natsbus.ErrEvicted, natsbus.ErrNodeLost} {
		if !errors.Is(err, want) {
			t.Errorf("got %q, want it to wrap %q", err, want)
		}
	}
}
