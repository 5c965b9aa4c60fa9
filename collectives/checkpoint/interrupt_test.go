package checkpoint_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

const saverVariable = "CHECKPOINT_TEST_SAVER"

// saveUntilKilled prints the step that it has loaded, and then each that it has saved.
func saveUntilKilled(dir string) {
	log.Fatal(embedded.Run(context.Background(), 2, func(ctx context.Context, c *topology.Comm) error {
		store, s := must(checkpoint.Open(ctx, c, dir, checkpoint.Keep(1))), newState(ctx, c, 20)
		for step := must(s.load(ctx, store)); ; check(store.Save(ctx, s.set(step).parts()...)) {
			if c.Rank() == 0 {
				fmt.Println(step)
			}
			step++
		}
	}))
}

func TestAKillAtAnyMomentLeavesTheLastCheckpointOrTheNext(t *testing.T) {
	t.Parallel()
	b, r, dirs := newBench(t, 1), rand.New(rand.NewPCG(1, 1)), tempDirs(t, 1)
	for round := range testkit.Size(5, 60) {
		if round%4 == 0 {
			dirs = tempDirs(t, 1)
		}
		saver := exec.CommandContext(t.Context(), must(os.Executable()))
		saver.Env, saver.Stderr = append(os.Environ(), saverVariable+"="+dirs[0], "TMPDIR="+t.TempDir()), b
		out := bufio.NewReader(must(saver.StdoutPipe()))
		check(saver.Start())
		var saved int
		if _, err := fmt.Fscanln(out, &saved); err != nil {
			t.Fatalf("%v, %v: %s", err, saver.Wait(), b.logged())
		}
		time.Sleep(time.Duration(r.Int64N(int64(time.Millisecond) << r.IntN(6))))
		check(saver.Process.Kill())
		for err := error(nil); err == nil; {
			_, err = fmt.Fscanln(out, &saved)
		}
		_ = saver.Wait() // it was killed
		if step, err := b.load(dirs); err != nil || step != saved && step != saved+1 {
			t.Fatalf("round %d: step %d was saved, and step %d is loaded: %v", round, saved, step, err)
		}
	}
	check(b.save(dirs, []int{1}, checkpoint.Keep(1)))
	if left := glob(dirs[0], "*", "*"); len(left) != 3 {
		t.Errorf("a save has left %q", left)
	}
}

func TestACancelledSaveEndsOnAllRanks(t *testing.T) {
	t.Parallel()
	run(t, 5, func(ctx context.Context, c *topology.Comm, dir string) error {
		r, s := rand.New(rand.NewPCG(2, 2)), newState(ctx, c, 20)
		dir += "/" + c.Node(c.Rank())
		for range testkit.Full(5, 15) {
			store := must(checkpoint.Open(ctx, c, dir))
			step := must(s.load(ctx, store))
			check(collectives.Barrier(ctx, c)) // or a rank that gives up early would revoke another's load
			victim, after := r.IntN(c.Size()), time.Duration(r.Int64N(int64(20*time.Millisecond)))
			if c.Rank() != victim {
				after = time.Hour
			}
			brief, cancel := context.WithTimeout(ctx, after)
			var err error
			for ; err == nil; step++ {
				err = store.Save(brief, s.set(step+1).parts()...)
			}
			if cancel(); !strings.Contains(err.Error(), context.DeadlineExceeded.Error()) {
				return fmt.Errorf("want the deadline, got: %w", err)
			}
			failed := must(collectives.AllReduce(ctx, c, step, collectives.Max))
			if got := must(s.load(ctx, must(checkpoint.Open(ctx, c, dir)))); got != failed && got != failed-1 {
				return fmt.Errorf("the save of step %d has failed, and step %d is loaded", failed, got)
			}
		}
		return nil
	})
}

func TestRecoverGoesOnFromACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps = 6
		cluster, dirs := jobtest.NewCluster(t, 3, jobtest.Impatient), tempDirs(t, 3)
		var resumed atomic.Int64
		errs := cluster.RunPlaced(t.Context(), []int{0, 0, 1, 2, 2}, func(ctx context.Context, world *topology.Comm) error {
			dir := dirs[world.Node(world.Rank())[len("node")]-'0']
			_, err := topology.Recover(ctx, world, func(ctx context.Context, c *topology.Comm) error {
				store, err := checkpoint.Open(ctx, c, dir)
				if err != nil {
					return err
				}
				s := newState(ctx, c, 20)
				step, err := s.load(ctx, store)
				resumed.Store(int64(step))
				for ; err == nil && step < steps; step++ {
					if _, err = store.Start(ctx, s.set(step+1).parts()...); step == 3 && c.Size() == 5 && c.Rank() == 0 {
						cluster.Crash(0)
					}
				}
				if err == nil {
					step, err = s.load(ctx, store)
				}
				if err == nil && step != steps {
					err = fmt.Errorf("the last step is %d", step)
				}
				return err
			})
			return err
		}, topology.Survive())
		if err := errors.Join(errs[1:]...); err != nil || resumed.Load() < 3 {
			t.Errorf("resumed at step %d: %v", resumed.Load(), err)
		}
	})
}

func TestASecondJobInTheFolderIsRefused(t *testing.T) {
	t.Parallel()
	run(t, 3, func(ctx context.Context, c *topology.Comm, dir string) error {
		first, second, s := must(checkpoint.Open(ctx, c, dir)), must(checkpoint.Open(ctx, c, dir)), newState(ctx, c, 8)
		check(first.Save(ctx, s.set(1).parts()...))
		if err := testkit.WantError(second.Save(ctx, s.set(7).parts()...), nil, "another job has saved", "a folder of its own"); err != nil {
			return err
		}
		check(first.Save(ctx, s.set(2).parts()...))
		if step, err := s.load(ctx, second); step != 2 {
			return fmt.Errorf("a job that only reads got step %d: %w", step, err)
		}
		check(second.Save(ctx, s.set(8).parts()...))
		_, err := s.load(ctx, first)
		return errors.Join(testkit.WantError(err, nil, "another job"), testkit.WantError(first.Save(ctx), nil, "another job"))
	})
}

func TestOfTwoJobsThatSaveAtOnceAtMostOneSucceeds(t *testing.T) {
	t.Parallel()
	benches := []*bench{newBench(t, 2), newBench(t, 2)}
	for round := range testkit.Full(6, 40) {
		dirs, errs := tempDirs(t, 1+round%2), make([]error, 2)
		check(benches[0].save(dirs, []int{0}))
		var opened, done sync.WaitGroup
		opened.Add(8)
		for i, b := range benches {
			done.Go(func() {
				errs[i] = b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
					s := newState(ctx, c, 20).set(1 + i)
					opened.Done()
					opened.Wait()
					time.Sleep(time.Duration(i*round%10) * time.Millisecond)
					return store.Save(ctx, s.parts()...)
				}, checkpoint.Keep(1))
			})
		}
		done.Wait()
		want := 0
		for i, err := range errs {
			if err == nil {
				want += 1 + i
			} else if !strings.Contains(err.Error(), "another job") {
				t.Error(err)
			}
		}
		benches[0].wantStep(dirs, want, fmt.Sprint("after ", errs))
	}
}
