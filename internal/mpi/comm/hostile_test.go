package comm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func nodeAt(t *testing.T, s *server.Server) *Node {
	bus, err := natsbus.Open(t.Context(), natstest.Connect(t, s), natsbus.Config{DeadAfter: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	h, err := NewNode(bus)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(h.Close(context.Background()), bus.Close(context.Background())); err != nil {
			t.Error(err)
		}
	})
	return h
}

func TestShrinkFailsIfTheDecisionLeavesItsRankOut(t *testing.T) {
	h := nodeAt(t, natstest.Server(t, natstest.JetStream(t)))
	for name, d := range map[string]struct{ absent, shrinker []int }{
		"all are absent":     {[]int{0, 1}, []int{0}},
		"this one is absent": {[]int{0}, []int{1}},
		"nobody shrinks":     {},
	} {
		decision := wire.AppendInts(wire.AppendBool(wire.AppendInts(nil, d.absent), false), d.shrinker)
		decision = append(decision, 0, 0, 0) // nobody agrees, has retired or is evicted
		err := h.Run(t.Context(), Spec{Name: "job", Size: 2}, func(ctx context.Context, world *Comm) error {
			if world.Rank() == 1 {
				return nil
			}
			_, err := h.bus.Decide(ctx, fmt.Sprintf("agreed/%016x/1", world.group.id), decision)
			if err == nil {
				_, err = world.Shrink(ctx)
			}
			return err
		})
		if !errors.Is(err, ErrFinished) || !strings.Contains(err.Error(), "without rank 0") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAStallReportMayNameRanksThatDoNotExist(t *testing.T) {
	err := newTestNode(t).Run(t.Context(), Spec{Name: "job", Size: 1}, func(_ context.Context, world *Comm) error {
		j, ranks := world.group.job, []int{-1, 0, 1, math.MaxInt, math.MinInt}
		parties := []waitfor.Party{{Job: j.run.key(), Ranks: ranks}, {Job: 1, Ranks: ranks}}
		body, err := codec.Append(nil, stallReport{Stuck: true, Share: waitfor.Share{
			Members: map[uint64][]waitfor.Party{1: parties},
			Waits: []waitfor.Wait{
				{Call: "lock", Comm: "world", Ranks: ranks, For: parties},
				{Call: "barrier", Ranks: ranks[2:], Group: 1, Need: waitfor.Collective},
				{Call: "recv", Group: 2, Need: 99},
			},
		}})
		p, r := poll{awaited: map[*peer]bool{j.self: true}}, wire.Read(body)
		if p.answered(j.self, &r); len(p.reports) != 1 {
			return errors.Join(errors.New("the report was not taken"), err, r.Err())
		}
		const want = "rank 0 has waited 0s in lock on world for rank 0. cycle: rank 0 waits for itself"
		if got := j.explain([]waitfor.Share{p.reports[0].Share}); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

// A deafNode hears no step of a collective.
type deafNode struct{ *Node }

func (d deafNode) Receive(m natsbus.Message) {
	if packetKind(m.Data[0]) != packetRound {
		d.Node.Receive(m)
	}
}

// Rank 1 has its part in the opening of Admit heard, but hears nothing itself. So rank 0 goes on and
// admits a newcomer, who must learn that rank 1 will never have the merged communicator.
func TestARankThatFailsInTheOpeningOfAdmitIsNotWaitedFor(t *testing.T) {
	s := natstest.Server(t, natstest.JetStream(t))
	nodes := []*Node{nodeAt(t, s), nodeAt(t, s), nodeAt(t, s)}
	if err := nodes[1].Intercept(deafNode{nodes[1]}); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	worlds, shrunk := make(chan *Comm, 2), make(chan struct{})
	errs := make([]error, len(nodes))
	var masters sync.WaitGroup
	for node, h := range nodes[:2] {
		masters.Go(func() {
			errs[node] = h.Run(ctx, Spec{Name: "masters", Size: 2, Nodes: 2, Index: node}, func(ctx context.Context, world *Comm) error {
				worlds <- world
				_, err := world.Admit(ctx, "grow", 1)
				<-shrunk // a rank that had returned would not be waited for anyway
				if !errors.Is(err, ErrRevoked) {
					return errors.Join(errors.New("the Admit was not revoked"), err)
				}
				return nil
			})
		})
	}
	errs[2] = nodes[2].Run(ctx, Spec{Name: "worker", Size: 1}, func(ctx context.Context, world *Comm) error {
		all, err := world.Join(ctx, "grow")
		if err != nil {
			return err
		}
		(<-worlds).Revoke()
		left, err := all.Shrink(ctx)
		if err == nil && (all.Size() != 3 || left.Size() != 1) {
			err = fmt.Errorf("%d of %d ranks are left, want 1 of 3", left.Size(), all.Size())
		}
		return err
	})
	close(shrunk)
	masters.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}
