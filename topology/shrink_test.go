package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

var errPlanned = errors.New("planned failure")

// wantRanksOf returns nil if c works, and has those ranks of parent in that order.
func wantRanksOf(ctx context.Context, c, parent *topology.Comm, want ...int) error {
	got, err := collectives.AllGather(ctx, c, parent.Rank())
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("rank %d is left with %v, want %v", parent.Rank(), got, want)
	}
	return err
}

func wantAgreed(ctx context.Context, c *topology.Comm, vote, want bool) error {
	got, err := c.Agree(ctx, vote)
	if err == nil && got != want {
		err = fmt.Errorf("rank %d agreed on %t, want %t", c.Rank(), got, want)
	}
	return err
}

// survive runs a job in which ranks may fail with errPlanned. Run shows only a node's first error,
// so the others are reported here.
func (s stage) survive(size int, body rankBody) {
	s.t.Helper()
	for _, err := range s.Run(s.t.Context(), size, func(ctx context.Context, world *topology.Comm) error {
		err := body(ctx, world)
		if err != nil && err != errPlanned { //nolint:errorlint // other ranks' errors may wrap it
			s.t.Errorf("rank %d: %v", world.Rank(), err)
		}
		return err
	}, topology.Survive()) {
		if err != nil && !errors.Is(err, errPlanned) {
			s.t.Error(err)
		}
	}
}

func arbiterKeys(t *testing.T, sys *actor.System) uint64 {
	t.Helper()
	js, err := jetstream.New(sys.Bus().Conn())
	if err != nil {
		t.Fatal(err)
	}
	stream, err := js.Stream(t.Context(), "KV_"+sys.Bus().Bucket())
	if err != nil {
		t.Fatal(err)
	}
	return stream.CachedInfo().State.Msgs
}

func TestShrinkLeavesOutRanksThatFailedOrReturned(t *testing.T) {
	onEachStage(t, func(t *testing.T, s stage) {
		s.survive(7, func(ctx context.Context, world *topology.Comm) error {
			switch world.Rank() {
			case 0, 1, 2: // all of the first node
				return errPlanned
			case 5:
				return nil
			case 3: // ranks need not have made the same calls
				if err := wantFailure(collectives.Barrier(ctx, world), topology.ErrRevoked); err != nil {
					return err
				}
			}
			left, err := world.Shrink(ctx)
			if err != nil {
				return err
			}
			world.Revoke()
			return errors.Join(
				wantRanksOf(ctx, left, world, 3, 4, 6),
				wantFailure(collectives.Barrier(ctx, world), topology.ErrRevoked),
				wantAgreed(ctx, world, true, false),
				wantAgreed(ctx, left, true, true))
		})
		if keys := arbiterKeys(t, s.System(0)); keys != 0 {
			t.Errorf("%d keys stay, although no node was evicted", keys)
		}
	})
}

func TestAgreeIsTheConjunctionAndLeavesNoKeys(t *testing.T) {
	onEachStage(t, func(t *testing.T, s stage) {
		s.mustRun(5, func(ctx context.Context, world *topology.Comm) error {
			for round := range testkit.Size(10, 30) {
				if err := wantAgreed(ctx, world, round%10 != world.Rank(), round%10 >= 5); err != nil {
					return err
				}
			}
			return collectives.Barrier(ctx, world)
		})
		if keys := arbiterKeys(t, s.System(0)); keys != 0 {
			t.Errorf("%d keys stay", keys)
		}
	})
}

func TestShrinkRepeatsBelowRevokedAncestors(t *testing.T) {
	troupetest.Run(t, 6, func(ctx context.Context, world *topology.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, 0)
		if err == nil {
			err = wantAgreed(ctx, world, true, true)
		}
		world.Revoke()
		for i := 0; i < testkit.Size(3, 10) && err == nil; i++ {
			half, err = half.Dup().Shrink(ctx)
		}
		if first := world.Rank() % 2; err == nil {
			err = wantRanksOf(ctx, half, world, first, first+2, first+4)
		}
		return err
	})
}

func TestShrinkAgainstAgreeIsAMismatch(t *testing.T) {
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) (err error) {
		if world.Rank() == 2 {
			_, err = world.Shrink(ctx)
		} else {
			_, err = world.Agree(ctx, true)
		}
		return wantFailure(err, topology.ErrMismatch, "rank 2 calls shrink, rank 0 calls agree")
	})
}

func TestInterruptedShrinkIsTakenUpAgain(t *testing.T) {
	t.Parallel()
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		apart, err := world.Dup().Shrink(ctx)
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			_, err := world.Shrink(testkit.Briefly(ctx, 200*time.Millisecond))
			_, other := world.Agree(ctx, true)
			if err := errors.Join(wantFailure(err, context.DeadlineExceeded, "waiting for"), wantFailure(other, nil, "deadline exceeded", "call that again")); err != nil {
				return err
			}
		}
		if err := collectives.Barrier(ctx, apart); err != nil {
			return err
		}
		left, err := world.Shrink(ctx)
		if err != nil {
			return err
		}
		return wantRanksOf(ctx, left, world, 0, 1, 2)
	})
}

func TestShrinkAndAgreeNeedJetStream(t *testing.T) {
	for name, layout := range map[string]struct {
		nodes   int
		viaNATS bool
	}{"memory": {1, false}, "nats": {1, true}, "nodes": {3, false}} {
		t.Run(name, func(t *testing.T) {
			server := natstest.Server(t)
			var wg sync.WaitGroup
			for range layout.nodes {
				sys, err := actor.Start(t.Context(), natstest.Connect(t, server), natsbus.Config{ViaNATS: layout.viaNATS})
				if err != nil {
					t.Fatal(err)
				}
				wg.Go(func() {
					err := topology.Run(t.Context(), sys, 4, func(ctx context.Context, world *topology.Comm) error {
						_, agreeing := world.Agree(ctx, true)
						usable := collectives.Barrier(ctx, world)
						_, shrinking := world.Shrink(ctx)
						return errors.Join(usable,
							wantFailure(agreeing, natsbus.ErrNoJetStream, "-js"), wantFailure(shrinking, natsbus.ErrNoJetStream, "-js"))
					}, topology.Across("test", layout.nodes))
					if err := errors.Join(err, sys.Shutdown(t.Context())); err != nil {
						t.Error(err)
					}
				})
			}
			wg.Wait()
		})
	}
}
