package topology_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

func TestRanksKnowWhoTheyAre(t *testing.T) {
	troupetest.Run(t, 5, func(ctx context.Context, world *topology.Comm) error {
		inChild := make(chan int)
		go func() { inChild <- ranks.Current() }()
		seat, _ := ranks.Of(ctx)
		found, err := topology.World(ctx)
		if rank := world.Rank(); <-inChild != rank && rankctx.Inherited || seat.Rank != rank || seat.Size != 5 || found != world {
			return fmt.Errorf("rank %d has seat %v and world %p (%w)", rank, seat, found, err)
		}
		if got, want := world.Node(world.Rank()), actor.SystemOf(ctx).Bus().Self().Name; got != want {
			return fmt.Errorf("on node %q, want %q", got, want)
		}
		return nil
	}, topology.Pin())
	if _, err := topology.World(t.Context()); err == nil {
		t.Error("a world outside any job")
	}
}

func TestBlocksFavourEarlierNodes(t *testing.T) {
	s := newStage(t, 3)
	for size, want := range map[int][]string{
		2: {"node0", "node1"},
		5: {"node0", "node0", "node1", "node1", "node2"},
	} {
		s.mustRun(size, func(_ context.Context, world *topology.Comm) error {
			for rank, node := range want {
				if world.Node(rank) != node {
					return fmt.Errorf("rank %d of %d is on %s", rank, size, world.Node(rank))
				}
			}
			return nil
		})
	}
}

func TestFirstFailureEndsEveryWait(t *testing.T) {
	boom := errors.New("boom")
	failures := map[string]struct {
		fail func() error
		text string
	}{
		"error":  {func() error { return boom }, "boom"},
		"panic":  {func() error { panic("bang") }, "bang"},
		"goexit": {func() error { runtime.Goexit(); return nil }, "exited"},
	}
	onEachStage(t, func(t *testing.T, s stage) {
		for name, f := range failures {
			var waiting sync.WaitGroup
			waiting.Add(4)
			errs := s.Run(t.Context(), 5, func(ctx context.Context, world *topology.Comm) (err error) {
				if world.Rank() == 3 {
					waiting.Wait()
					return f.fail()
				}
				waiting.Done()
				switch world.Rank() {
				case 0:
					err = recvErr[int](context.Background(), world, 3, 0)
				case 1:
					_, err = world.Probe(ctx, topology.AnySource, 0)
				default:
					err = collectives.Barrier(ctx, world)
				}
				if wrong := wantFailure(err, nil, "rank 3", f.text); wrong != nil {
					t.Error(wrong)
				}
				return err
			})
			for _, err := range errs {
				failed, ok := errors.AsType[*topology.RankError](err)
				_, panicked := errors.AsType[*fault.PanicError](err)
				if !ok || failed.Rank != 3 || errors.Is(err, boom) != (name == "error") || panicked != (name == "panic") {
					t.Errorf("%s: Run returned %v", name, err)
				}
			}
		}
	})
}

func TestWaitingForAFinishedRankFails(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s stage) {
		for _, early := range []int{0, 3, 6} {
			s.mustRun(7, func(ctx context.Context, world *topology.Comm) error {
				name, dup := fmt.Sprint("rank ", early), world.Dup()
				if world.Rank() == early {
					return topology.Send(ctx, world, 1, 0, "last words")
				}
				err := errors.Join(
					wantFailure(recvErr[int](ctx, world, early, 5), topology.ErrFinished, name),
					wantFailure(collectives.Barrier(ctx, dup), topology.ErrFinished, name))
				if world.Rank() == 1 {
					err = errors.Join(err, recvErr[string](ctx, world, early, 0),
						wantFailure(recvErr[int](ctx, world, topology.AnySource, 0), topology.ErrFinished))
				}
				return err
			})
		}
	})
}

func TestLostNodeEndsTheJobWithItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, victim := range []int{0, 4} {
			s := newStage(t, 6, jobtest.Impatient)
			var started sync.WaitGroup
			started.Add(6)
			go func() {
				started.Wait()
				s.Crash(victim)
			}()
			errs := s.Run(t.Context(), 6, func(ctx context.Context, world *topology.Comm) error {
				started.Done()
				return recvErr[int](ctx, world, victim, 0)
			})
			for node, err := range errs {
				if wrong := wantFailure(err, natsbus.ErrNodeLost, fmt.Sprint("node", victim)); wrong != nil && node != victim {
					t.Errorf("node %d: %v", node, wrong)
				}
			}
		}
	})
}

func TestRunWaitsForRanksOfOtherNodes(t *testing.T) {
	s := newStage(t, 3)
	for range 20 {
		var returned atomic.Int32
		var wg sync.WaitGroup
		for node := range 3 {
			wg.Go(func() {
				err := topology.Run(t.Context(), s.System(node), 2, func(context.Context, *topology.Comm) error {
					returned.Add(1)
					return nil
				}, topology.Across("again", 3))
				if err != nil || returned.Load() != 2 {
					t.Errorf("node %d returned %v after %d ranks", node, err, returned.Load())
				}
			})
		}
		wg.Wait()
	}
}

func TestCancellingOneNodeEndsTheJob(t *testing.T) {
	s := newStage(t, 2)
	for range testkit.Size(6, 20) { // the cancellation may find the node running, or still about to
		cancelOneNode(t, s)
	}
}

func cancelOneNode(t *testing.T, s stage) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var wg sync.WaitGroup
	for node, ctx := range []context.Context{t.Context(), ctx} {
		wg.Go(func() {
			err := topology.Run(ctx, s.System(node), 2, func(ctx context.Context, world *topology.Comm) error {
				if world.Rank() == 0 {
					cancel()
				}
				<-ctx.Done()
				return nil
			}, topology.Across("cancelled", 2))
			if wrong := wantFailure(err, context.Canceled, []string{"node1", ""}[node]); wrong != nil {
				t.Error(wrong)
			}
		})
	}
	wg.Wait()
}

func TestSurplusNodeWaitsAndSaysWhatItLacks(t *testing.T) {
	s := newStage(t, 3)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	errs := make(chan error)
	for node := range 3 {
		go func() {
			errs <- topology.Run(ctx, s.System(node), 2, collectives.Barrier, topology.Across("pair", 2))
		}()
	}
	if err := errors.Join(<-errs, <-errs); err != nil {
		t.Error(err)
	}
	cancel()
	if wrong := wantFailure(<-errs, context.Canceled, "pair"); wrong != nil {
		t.Error(wrong)
	}
}

func TestRunRefusesBadOptions(t *testing.T) {
	sys := newStage(t, 1).System(0)
	for want, opts := range map[string][]topology.Option{
		"node count 0":       {topology.Across("j", 0)},
		"job name":           {topology.Across("", 1)},
		"node index 2":       {topology.Across("j", 2), topology.AsNode(2)},
		"lists 1 rank,":      {topology.Place([]int{0})},
		"rank 1 is placed":   {topology.Place([]int{0, 1})},
		"negative duration":  {topology.FailOnStall(-1)},
		"size 2097152 is":    nil,
		"too many to pin: a": {topology.Pin()},
	} {
		size := 2
		if opts == nil {
			size = 1 << 21
		} else if want == "too many to pin: a" {
			size = 20_000
		}
		if wrong := wantFailure(topology.Run(t.Context(), sys, size, collectives.Barrier, opts...), nil, want); wrong != nil {
			t.Error(wrong)
		}
	}
}

func TestStallSaysWhoWaitsForWhom(t *testing.T) {
	t.Parallel()
	onEachStage(t, func(t *testing.T, s stage) {
		errs := s.Run(t.Context(), 6, func(ctx context.Context, world *topology.Comm) error {
			switch world.Rank() {
			case 3:
				return recvErr[int](ctx, world, 0, 7)
			case 0:
				if err := topology.Send(ctx, world, 3, 8, 1); err != nil {
					return err
				}
			}
			return collectives.Barrier(ctx, world)
		}, topology.FailOnStall(50*time.Millisecond))
		for _, err := range errs {
			if wrong := wantFailure(err, topology.ErrStalled,
				"ranks 0-2, 4", "have waited 50ms in barrier on world (run_test.go:", ") for rank 3",
				"rank 3 waits in recv from rank 0, tag 7 (", "; its mailbox holds 1 message from rank 0, with tag 8",
				"cycle: rank 0 waits for rank 3, which waits for rank 0"); wrong != nil {
				t.Error(wrong)
			}
		}
	})
}

func TestComputingRankIsNoStall(t *testing.T) {
	t.Parallel()
	const limit = 10 * time.Millisecond
	onEachStage(t, func(_ *testing.T, s stage) {
		s.mustRun(3, func(ctx context.Context, world *topology.Comm) error {
			if world.Rank() != 2 {
				return collectives.Barrier(ctx, world)
			}
			listening, stop := context.WithCancel(ctx)
			listener := make(chan error)
			go func() { listener <- recvErr[int](listening, world, 0, 0) }()
			<-time.After(15 * limit) // the work, which outlasts the limit
			stop()
			return errors.Join(wantFailure(<-listener, context.Canceled), collectives.Barrier(ctx, world))
		}, topology.FailOnStall(limit))
	})
}

func TestShutdownEndsJobs(t *testing.T) {
	sys := newStage(t, 1).System(0)
	running, ended := make(chan struct{}), make(chan error)
	go func() {
		ended <- topology.Run(t.Context(), sys, 1, func(ctx context.Context, world *topology.Comm) error {
			close(running)
			return recvErr[int](ctx, world, 0, 0)
		})
	}()
	<-running
	errs := []error{
		sys.Shutdown(t.Context()),
		wantFailure(<-ended, nil, "shut down"),
		wantFailure(topology.Run(t.Context(), sys, 1, collectives.Barrier), natsbus.ErrClosed),
	}
	if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		t.Error(errs)
	}
}

// A tripwire is a rank's context that has another rank fail the job when a call first looks at it.
type tripwire struct {
	context.Context
	trip func()
}

func (c tripwire) Err() error {
	c.trip()
	<-c.Done()
	return c.Context.Err()
}

func TestACallThatBeginsAsTheJobFailsNamesTheCause(t *testing.T) {
	boom := errors.New("boom")
	calls := []rankBody{
		func(ctx context.Context, c *topology.Comm) error { return topology.Send(ctx, c, 1, 0, 0) },
		func(ctx context.Context, c *topology.Comm) error { return recvErr[int](ctx, c, 1, 0) },
		func(ctx context.Context, c *topology.Comm) error { _, err := c.Probe(ctx, 1, 0); return err },
		func(ctx context.Context, c *topology.Comm) error { _, err := c.Split(ctx, 0, 0); return err },
		func(ctx context.Context, c *topology.Comm) error { _, err := c.Agree(ctx, true); return err },
		collectives.Barrier,
	}
	onEachStage(t, func(t *testing.T, s stage) {
		for _, call := range calls {
			tripped := make(chan struct{})
			s.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
				if world.Rank() > 0 {
					<-tripped
					return boom
				}
				if err := call(tripwire{ctx, sync.OnceFunc(func() { close(tripped) })}, world); !errors.Is(err, boom) {
					t.Errorf("got %v", err)
				}
				return nil
			})
		}
	})
}
