package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// outlive waits until a member of c fails, which is what ends a receive from any rank, and shrinks.
func outlive(ctx context.Context, c *topology.Comm) (*topology.Comm, error) {
	if recvErr[int](ctx, c, topology.AnySource, 0) == nil {
		return nil, errors.New("received a message that nobody sent")
	}
	return c.Shrink(ctx)
}

func TestShrinkAfterACrash(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{2, 6} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			onBothPaths(t, nodes, func(t *testing.T, s stage) {
				errs := s.Run(t.Context(), 2*nodes, func(ctx context.Context, world *topology.Comm) error {
					if err := collectives.Barrier(ctx, world); err == nil && world.Rank() == 0 {
						s.Crash(0)
					}
					left, err := outlive(ctx, world)
					if err != nil {
						return err
					}
					return wantRanksOf(ctx, left, world, []int{2, 3, 4, 5, 6, 7, 8, 9, 10, 11}[:2*nodes-2]...)
				}, topology.Survive())
				if err := errors.Join(errs[1:]...); err != nil || errs[0] == nil {
					t.Errorf("the crashed node returned %v, and the others %v", errs[0], err)
				}
			})
		})
	}
}

func TestNodeThatComesBackEvictsNobody(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{2, 6} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			onBothPaths(t, nodes, func(t *testing.T, s stage) {
				var heal atomic.Value
				cut, out := make(chan struct{}), make(chan struct{})
				errs := s.Run(t.Context(), nodes, func(ctx context.Context, world *topology.Comm) error {
					if err := collectives.Barrier(ctx, world); err == nil && world.Rank() == 0 {
						defer close(out)
						heal.Store(s.Cut(0))
						close(cut)
						if _, err = outlive(ctx, world); !errors.Is(err, natsbus.ErrEvicted) {
							t.Errorf("Shrink on the node that came back: %v", err)
						}
						if _, blames := errors.AsType[*natsbus.LostError](err); blames || strings.Contains(fmt.Sprint(err), "the job has failed") {
							t.Errorf("the node that came back blames others: %v", err)
						}
						return err
					}
					// The others have not decided anything by the time that the node is back.
					<-cut
					if err := wantFailure(recvErr[int](ctx, world, 0, 0), nil); err != nil {
						return err
					}
					heal.Load().(func())()
					<-out
					left, err := world.Shrink(ctx)
					if err != nil {
						return err
					}
					return wantRanksOf(ctx, left, world, []int{1, 2, 3, 4, 5}[:nodes-1]...)
				}, topology.Survive())
				if err := errors.Join(append(errs[1:], wantFailure(errs[0], natsbus.ErrEvicted))...); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

// The node comes back to find no trace of the others but the arbiter's, and at a communicator that
// they never shrank.
func TestEvictionOutlastsTheWinningSide(t *testing.T) {
	onBothPaths(t, 3, func(t *testing.T, s stage) {
		cut := make(chan func(), 1)
		body := func(ctx context.Context, world *topology.Comm) error {
			other := world.Dup()
			if err := collectives.Barrier(ctx, world); err == nil && world.Rank() == 2 {
				cut <- s.Cut(2)
				_, err = outlive(ctx, other)
				return err
			}
			_, err := outlive(ctx, world)
			return err
		}
		errs := make([]error, 3)
		var winners, loser sync.WaitGroup
		for node, wg := range []*sync.WaitGroup{&winners, &winners, &loser} {
			wg.Go(func() {
				errs[node] = topology.Run(t.Context(), s.System(node), 3, body, topology.Across("test", 3), topology.AsNode(node), topology.Survive())
				if node < 2 {
					errs[node] = errors.Join(errs[node], s.System(node).Shutdown(t.Context()))
				}
			})
		}
		winners.Wait()
		(<-cut)()
		loser.Wait()
		if err := errors.Join(errs[0], errs[1], wantFailure(errs[2], natsbus.ErrEvicted)); err != nil {
			t.Error(err)
		}
	})
}

func TestShrinkOfMergedJobs(t *testing.T) {
	onBothPaths(t, 3, func(t *testing.T, s stage) {
		errs := make([]error, 3)
		var wg sync.WaitGroup
		for node := range errs {
			wg.Go(func() {
				errs[node] = topology.Run(t.Context(), s.System(node), 2, func(ctx context.Context, world *topology.Comm) (err error) {
					var all *topology.Comm
					if node == 0 {
						all, err = world.Admit(ctx, "door", 4)
					} else {
						all, err = world.Join(ctx, "door")
					}
					if err == nil {
						err = wantAgreed(ctx, all, true, true)
					}
					if err != nil {
						return err
					}
					if collectives.Barrier(ctx, all) == nil && node == 0 {
						s.Crash(0)
					}
					left, err := outlive(ctx, all)
					if err != nil {
						return err
					}
					if job, _, _ := strings.Cut(all.Subject(), ".merge"); !strings.HasPrefix(left.Subject(), job+".shrink") {
						return fmt.Errorf("%s came from %s", left.Subject(), all.Subject())
					}
					return wantRanksOf(ctx, left, all, 2, 3, 4, 5)
				})
			})
		}
		wg.Wait()
		if err := errors.Join(errs[1:]...); err != nil {
			t.Error(err)
		}
	})
}

// Only node 0 gives node 1 up. Node 1 does not watch that one, and its other links stay sound.
func TestNodeThatWasAnnouncedLostIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, 9, func(cfg *natsbus.Config) {
			if cfg.Node == "node0" {
				cfg.DeadAfter = 2 * time.Second
			}
		})
		cut, out := make(chan func(), 1), make(chan struct{})
		errs := s.Run(t.Context(), 9, func(ctx context.Context, world *topology.Comm) error {
			switch err := collectives.Barrier(ctx, world); world.Rank() {
			case 1:
				defer close(out)
				cut <- s.Cut(1)
				return errors.Join(err, recvErr[int](ctx, world, 2, 0))
			case 2:
				err = recvErr[int](ctx, world, 1, 0)
				(<-cut)()
				<-out
				return wantFailure(err, natsbus.ErrNodeLost, "node1")
			}
			return nil
		}, topology.Survive(), topology.FailOnStall(time.Minute))
		errs[1] = wantFailure(errs[1], natsbus.ErrEvicted)
		if err := errors.Join(errs...); err != nil {
			t.Error(err)
		}
	})
}

func TestJobThatAnotherHasEvictedLivesOnAndRejoins(t *testing.T) {
	onBothPaths(t, 2, func(t *testing.T, s stage) {
		cut := make(chan func(), 1)
		bodies := []rankBody{func(ctx context.Context, world *topology.Comm) error {
			all, err := world.Admit(ctx, "door", 1)
			if err == nil {
				_ = collectives.Barrier(ctx, all) // the cut may come before this rank has left it
				all, err = outlive(ctx, all)
				(<-cut)()
			}
			if err == nil {
				all, err = all.Admit(ctx, "door", 1)
			}
			if err != nil {
				return err
			}
			return wantAgreed(ctx, all, true, true)
		}, func(ctx context.Context, world *topology.Comm) error {
			all, err := world.Join(ctx, "door")
			if err == nil {
				err = collectives.Barrier(ctx, all)
			}
			if cut <- s.Cut(1); err != nil {
				return err
			}
			if _, err = outlive(ctx, all); !errors.Is(err, natsbus.ErrEvicted) {
				return wantFailure(err, natsbus.ErrEvicted)
			}
			if all, err = world.Join(ctx, "door"); err != nil {
				return err
			}
			return wantAgreed(ctx, all, true, true)
		}}
		var wg sync.WaitGroup
		for node, body := range bodies {
			wg.Go(func() {
				if err := topology.Run(t.Context(), s.System(node), 1, body); err != nil {
					t.Errorf("node %d: %v", node, err)
				}
			})
		}
		wg.Wait()
	})
}
