package actor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

type shard struct{ *probe }

func (s *stage) spawnPool(size int) *actor.Pool[shard] {
	s.Helper()
	pool, err := actor.SpawnPool(s.ctx, s.host, size, func(context.Context) (shard, error) {
		return shard{&probe{journal: newJournal()}}, nil
	})
	s.ok(err)
	return pool
}

// Seat fails on the given ranks.
func (shard) Seat(ctx context.Context, failing []int) (ranks.Seat, error) {
	seat, _ := ranks.Of(ctx)
	if slices.Contains(failing, seat.Rank) {
		return ranks.Seat{}, errRefused
	}
	return seat, nil
}

type sum struct {
	Value int
	Fault string // what rank 2 does instead
}

func (shard) Sum(ctx context.Context, q sum) (int, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return 0, err
	}
	if world.Rank() == 2 {
		switch q.Fault {
		case "error":
			return 0, errRefused
		case "panic":
			panic("in a turn")
		case "linger":
			<-ctx.Done()
			return 0, ctx.Err()
		}
	}
	return collectives.AllReduce(ctx, world, q.Value*(rankOf(ctx)+1), collectives.Sum)
}

func (shard) Sleep(ctx context.Context, seconds int) (int, error) {
	if seconds < 0 {
		return 0, errRefused
	}
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
		return seconds, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func TestPoolAddressing(t *testing.T) {
	inOneNode(t, func(s *stage) {
		pool := s.spawnPool(3)
		equal(s, []actor.Ref[shard]{pool.Next(), pool.Next(), pool.Next(), pool.Next()},
			pool.Rank(0), pool.Rank(1), pool.Rank(2), pool.Rank(0))
		equal(s, []int{pool.ByKey("123456789").Rank()}, 0xcbf43926%3) // the check value of CRC-32
		s.fails(actor.Tell(s.ctx, pool.Rank(3), shard.Note, 1), "no rank 3")

		s.ok(actor.TellAll(s.ctx, pool, shard.Note, 1))
		s.ok(actor.Tell(s.ctx, pool.Rank(1), shard.Note, 1))
		adders, err := actor.PoolAs[adder](pool)
		s.ok(err)
		counts, err := actor.AskAll(s.ctx, adders, adder.Add, 10)
		s.ok(err)
		equal(s, counts, 11, 12, 11)

		s.ok(pool.Stop(s.ctx))
		s.fails(actor.TellAll(s.ctx, pool, shard.Note, 1), actor.ErrStopped, "ranks 0-2")
		_, err = actor.AskTogether(s.ctx, pool, shard.Sum, sum{})
		s.fails(err, actor.ErrStopped)
		s.fails(actor.TellAll(s.ctx, nil, shard.Note, 1), actor.ErrNoPool)
	})
}

func TestAskAllNamesTheFailedRanks(t *testing.T) {
	inOneNode(t, func(s *stage) {
		seats, err := actor.AskAll(s.ctx, s.spawnPool(4), shard.Seat, []int{1, 3})
		s.fails(err, errRefused, "ranks 1, 3 failed")
		const group = "actor_test.shard#1"
		equal(s, seats, ranks.Seat{Group: group, Size: 4}, ranks.Seat{}, ranks.Seat{Group: group, Rank: 2, Size: 4}, ranks.Seat{})
	})
}

func TestAskAllNamesARankAndItsNodeOnce(t *testing.T) {
	inOneNode(t, func(s *stage) {
		pool := s.spawnPool(2)
		if err := pool.Rank(1).Stop(s.ctx); err != nil {
			s.Fatal(err)
		}
		_, err := actor.AskAll(s.ctx, pool, shard.Seat, nil)
		s.fails(err, actor.ErrStopped, "rank 1 on ", ": ask Seat of actor_test.shard#1: actor stopped")
	})
}

func TestPoolThatCannotStartLeavesNothing(t *testing.T) {
	inBubble(t, func(s *stage) {
		j := newJournal()
		create := func(ctx context.Context) (*probe, error) {
			if rankOf(ctx) == 2 {
				time.Sleep(time.Second)
				return nil, errRefused
			}
			if rankOf(ctx) == 0 {
				<-ctx.Done()
			}
			return j.create(ctx)
		}
		_, err := actor.SpawnPool(s.ctx, s.host, 4, create)
		s.fails(err, errRefused, "rank 2")
		equal(s, j.livesAndCloses(), 3, 3)
		for _, size := range []int{-1, 0, 1<<20 + 1} {
			_, err = actor.SpawnPool(s.ctx, s.host, size, create)
			s.fails(err, "from 1 to 1048576")
		}
	})
}

func TestRankMayStopItsPoolButNotWaitForIt(t *testing.T) {
	inBubble(t, func(s *stage) {
		pool := s.spawnPool(2)
		s.fails(actor.Do(s.ctx, pool.Rank(1), shard.Run, func(ctx context.Context) error {
			_, err := actor.AskTogether(ctx, pool, shard.Sum, sum{})
			return err
		}), actor.ErrAskCycle)
		s.fails(actor.Do(s.ctx, pool.Rank(1), shard.Run, pool.Wait), actor.ErrAskCycle)
		s.ok(actor.Do(s.ctx, pool.Rank(1), shard.Run, pool.Stop))
		s.ok(pool.Rank(0).Wait(s.ctx))
	})
}

func TestAskTogetherReportsTheFirstCause(t *testing.T) {
	inOneNode(t, func(s *stage) {
		pool := s.spawnPool(4)
		for fault, want := range map[string]string{"error": "refused", "panic": "in a turn"} {
			_, err := actor.AskTogether(s.ctx, pool, shard.Sum, sum{Fault: fault})
			if first, ok := errors.AsType[*topology.RankError](err); !ok || first.Rank != 2 {
				s.Fatalf("got %v, want rank 2's error first", err)
			}
			s.fails(errors.New(err.Error()), want)
		}
		_, err := actor.AskTogether(s.briefly(), pool, shard.Sum, sum{Fault: "linger"})
		if !errors.Is(err, context.DeadlineExceeded) {
			s.Fatal(err)
		}

		sums, err := actor.AskTogether(s.ctx, pool, shard.Sum, sum{Value: 1})
		s.ok(err)
		equal(s, sums, 10, 10, 10, 10)
		_, err = actor.Ask(s.ctx, pool.Rank(0), shard.Sum, sum{})
		s.fails(err, "AskTogether")
	})
}

func TestFailedTurnDoesNotWaitForABusyRank(t *testing.T) {
	inBubble(t, func(s *stage) {
		pool, start := s.spawnPool(4), time.Now()
		s.ok(actor.Tell(s.ctx, pool.Rank(0), shard.Run, func(context.Context) error { time.Sleep(5 * time.Second); return nil }))
		_, err := actor.AskTogether(s.ctx, pool, shard.Sum, sum{Fault: "error"})
		s.fails(err, errRefused, topology.ErrRevoked)
		equal(s, []time.Duration{time.Since(start)}, 0)
	})
}

func TestTurnsDoNotMixWhileCallersCancel(t *testing.T) {
	inOneNode(t, func(s *stage) {
		pool := s.spawnPool(3)
		var wg sync.WaitGroup
		for caller := range 8 {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(caller), 0))
				for i := range testkit.Size(30, 300) {
					ctx, cancel := context.WithCancel(s.ctx)
					if caller%2 == 0 {
						time.AfterFunc(time.Duration(rng.IntN(300))*time.Microsecond, cancel)
					}
					n := 1000*caller + i
					sums, err := actor.AskTogether(ctx, pool, shard.Sum, sum{Value: n})
					if err == nil && !slices.Equal(sums, []int{6 * n, 6 * n, 6 * n}) || err != nil && ctx.Err() == nil {
						s.Errorf("for %d got %v, %v", n, sums, err)
					}
					cancel()
				}
			})
		}
		wg.Wait()
	})
}

func TestMapKeepsOrderAndRanksBusy(t *testing.T) {
	inBubble(t, func(s *stage) {
		pool, start := s.spawnPool(3), time.Now()
		s.ok(pool.Rank(1).Stop(s.ctx))
		var got []string
		for n, err := range actor.Map(s.ctx, pool, shard.Sleep, slices.Values([]int{6, 1, -1, 2, 3})) {
			got = append(got, fmt.Sprint(n, err))
		}
		equal(s, got, "6 <nil>", "1 <nil>", "0 refused", "2 <nil>", "3 <nil>")
		if took := time.Since(start); took > 9*time.Second {
			s.Errorf("two ranks took %v for 12 s of work", took)
		}

		s.ok(pool.Stop(s.ctx))
		failed := 0
		for _, err := range actor.Map(s.ctx, pool, shard.Sleep, slices.Values(upTo(9))) {
			s.fails(err, actor.ErrStopped)
			failed++
		}
		equal(s, []int{failed}, 9)
	})
}

func TestMapReadsAheadWithinBoundsAndCancels(t *testing.T) {
	inBubble(t, func(s *stage) {
		pool, start := s.spawnPool(2), time.Now()
		var read atomic.Int64
		endless := func(yield func(int) bool) {
			for first := 1; read.Add(1) > 0 && yield(first); first = 3600 {
			}
		}
		for _, err := range actor.Map(s.ctx, pool, shard.Sleep, endless) {
			s.ok(err)
			break
		}
		equal(s, []int64{read.Load()}, 128)

		var errs []error
		for _, err := range actor.Map(s.briefly(), pool, shard.Sleep, endless) {
			errs = append(errs, err)
		}
		equal(s, []int{len(errs)}, 1)
		s.fails(errs[0], context.DeadlineExceeded, actor.ErrOutcomeUnknown)
		s.ok(pool.Stop(s.ctx))
		if took := time.Since(start); took > 2*time.Second {
			s.Errorf("calls ran on for %v", took)
		}
	})
}

// An overdue context is one whose timer has yet to fire.
type overdue struct {
	context.Context
	deadline time.Time
}

func (o overdue) Deadline() (time.Time, bool) { return o.deadline, true }

func TestMapYieldsOneErrorForADeadlineThatAHostSawFirst(t *testing.T) {
	inBubble(t, func(s *stage) {
		pool, failed := s.spawnPool(2), 0
		for _, err := range actor.Map(overdue{s.briefly(), time.Now()}, pool, shard.Sleep, slices.Values([]int{-1, -1, -1})) {
			s.fails(err, context.DeadlineExceeded, actor.ErrOutcomeUnknown)
			failed++
		}
		equal(s, []int{failed}, 1)
	})
}
