package topology_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

// thisLine returns the caller's line as errors and warnings name it.
func thisLine() string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprint("cause_test.go:", line)
}

func TestAFailureThatIsSurvivedIsLogged(t *testing.T) {
	onEachLoggedStage(t, func(t *testing.T, s stage, log *jobLog) {
		s.Run(t.Context(), 3, func(_ context.Context, c *topology.Comm) error {
			if c.Rank() == 1 {
				panic("a bug")
			}
			return nil
		}, topology.Survive())
		log.want(t, 1, "goes on without it", "rank 1 on", "panic: a bug (cause_test.go:", "stack=")
	})
}

func TestAStallAfterAFailureIsReported(t *testing.T) {
	t.Parallel()
	onEachStage(t, func(t *testing.T, s stage) {
		errs := s.Run(t.Context(), 3, func(ctx context.Context, c *topology.Comm) error {
			if c.Rank() == 0 {
				return fs.ErrPermission
			}
			_ = recvErr[int](ctx, c, 3-c.Rank(), 0)
			return ctx.Err()
		}, topology.Survive(), topology.FailOnStall(200*time.Millisecond))
		for _, err := range errs {
			if err := wantFailure(err, topology.ErrStalled, "cycle: rank 1", "rank 0 has failed on node node0: permission denied"); err != nil {
				t.Error(err)
			}
		}
		if err := wantFailure(errs[0], fs.ErrPermission); err != nil {
			t.Error(err)
		}
	})
}

func TestRevokeDoesNotHideTheCause(t *testing.T) {
	onEachStage(t, func(t *testing.T, s stage) {
		for _, survive := range []topology.Option{nil, topology.Survive()} {
			var echo error
			var stopped sync.WaitGroup
			stopped.Add(1)
			errs := s.Run(t.Context(), 2, func(ctx context.Context, world *topology.Comm) error {
				c := world.Dup()
				if c.Rank() == 1 {
					defer stopped.Done()
					echo = recvErr[int](ctx, c, 0, 0)
					return echo
				}
				c.Revoke()
				stopped.Wait()
				_ = recvErr[int](ctx, world, 1, 0) // until rank 1 has failed
				return fs.ErrPermission
			}, survive)
			if err := errors.Join(wantFailure(errs[0], fs.ErrPermission, "rank 0 on"), wantFailure(echo, topology.ErrRevoked, "by rank 0 (cause_test.go:")); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestUnreceivedMessagesAreLogged(t *testing.T) {
	onEachLoggedStage(t, func(t *testing.T, s stage, log *jobLog) {
		var early, late string
		s.mustRun(2, func(ctx context.Context, c *topology.Comm) (err error) {
			freed, revoked := c.Dup(), c.Dup()
			for i := 0; i < 100 && err == nil; i++ {
				if c.Rank() == 1 {
					early, err = thisLine(), topology.Send(ctx, c, 0, 7, i)
				} else if i < 97 {
					err = recvErr[int](ctx, c, 1, 7)
				}
			}
			if c.Rank() == 0 {
				freed.Free()
				return err
			}
			err = errors.Join(err, topology.Send(ctx, freed, 0, 1, 0), topology.Send(ctx, revoked, 0, 2, 0))
			revoked.Revoke()
			late, err = thisLine(), errors.Join(err, topology.Send(ctx, c, 0, 8, 0))
			return err
		})
		log.want(t, 2, "had not received")
		log.want(t, 1, `ranks="rank 0"`, "count=3", "sent="+early, "int from rank 1, tag 7")
		log.want(t, 1, "count=1", "sent="+late, "tag 8")
	})
}

func TestAnIgnoredMismatchIsLoggedOnce(t *testing.T) {
	onEachLoggedStage(t, func(t *testing.T, s stage, log *jobLog) {
		job := func(calls int, result error) {
			s.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
				c := world.Dup()
				for range calls {
					_ = collectives.AllReduceSlice(ctx, c, make([]int, 1+c.Rank()), collectives.Sum)
				}
				return errors.Join(collectives.Barrier(ctx, world), result)
			})
		}
		words := []string{"has gone on", "allreduce", "ranks disagree", "cause_test.go:"}
		job(1, topology.ErrMismatch)
		log.want(t, 0, words...)
		job(1, nil)
		log.want(t, 1, words...)
		job(50, errors.New("no convergence"))
		log.want(t, 2, words...)
	})
}

func TestBadArgumentsNameTheirLine(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		w, err := window.New(ctx, c, []int{0})
		if err != nil {
			return err
		}
		forest, err := starforest.FromGlobal(ctx, c, 1, nil)
		if err != nil {
			return err
		}
		var errs []error
		check := func(line string, err error) { errs = append(errs, wantFailure(err, nil, "("+line+")")) }
		second := func(_ any, err error) error { return err }
		check(thisLine(), topology.Send(ctx, c, 3, 0, 0))
		check(thisLine(), topology.Send(ctx, c, 0, -5, 0))
		check(thisLine(), second(c.Probe(ctx, 3, 0)))
		check(thisLine(), second(topology.RecvInto(ctx, c, 3, 0, new(int))))
		check(thisLine(), second(collectives.Broadcast(ctx, c.Dup(), 3, 0)))
		check(thisLine(), second(collectives.Scatter(ctx, c.Dup(), 1, []string{"one"})))
		check(thisLine(), collectives.AllToAllSlice(ctx, c.Dup(), make([]int, 4)))
		check(thisLine(), second(collectives.Exchange(ctx, c.Dup(), map[int]int{3: 0})))
		check(thisLine(), second(c.Dup().Partition(ctx, 0, [][]int{{3}})))
		check(thisLine(), second(c.Dup().Create(ctx, []int{3})))
		check(thisLine(), second(topology.NewCart(ctx, c.Dup(), []int{4}, nil)))
		check(thisLine(), second(window.FetchAndOp(ctx, w, 1, 0, 1, window.Sum)))
		check(thisLine(), w.Lock(ctx, 3, window.Shared))
		check(thisLine(), w.Flush(ctx, 3))
		check(thisLine(), w.Unlock(ctx, 0))
		check(thisLine(), second(starforest.FromGlobal(ctx, c.Dup(), 1, []int{3})))
		check(thisLine(), starforest.Broadcast(ctx, forest, nil, nil, collectives.Sum[int]))
		return errors.Join(append(errs, collectives.Barrier(ctx, c))...)
	})
}
