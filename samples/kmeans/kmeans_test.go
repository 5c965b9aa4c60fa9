package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

const points, clusters, steps = 3000, 8, 6

func TestMain(m *testing.M) {
	if os.Getenv("KMEANS_MAIN") != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// undisturbed works the centres out with no ranks at all.
func undisturbed(steps int) string {
	m := newModel(points, clusters, steps)
	for range steps {
		members := make([][]point, clusters)
		for i := range points {
			p := pointAt(i, clusters)
			members[m.nearest(p)] = append(members[m.nearest(p)], p)
		}
		for i, list := range members {
			var sum point
			for _, p := range list {
				sum = point{sum.X + p.X, sum.Y + p.Y}
			}
			if n := int64(len(list)); n > 0 {
				m.Centres[i] = point{sum.X / n, sum.Y / n}
			}
		}
	}
	var text strings.Builder
	for _, centre := range m.Centres {
		fmt.Fprintln(&text, centre.X, centre.Y)
	}
	return text.String()
}

func TestAStepTooManyOrTooFewWouldShow(t *testing.T) {
	if want := undisturbed(steps); want == undisturbed(steps-1) || want == undisturbed(steps+1) {
		t.Error("the centres have settled")
	}
}

func TestRanksDoNotChangeTheCentres(t *testing.T) {
	for _, ranks := range []int{1, 5} {
		troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
			var out strings.Builder
			j := job{stdout: &out}
			err := j.solve(ctx, world, newModel(points, clusters, steps))
			if err == nil && world.Rank() == 0 && out.String() != undisturbed(steps) {
				err = fmt.Errorf("got the centres\n%s", &out)
			}
			return err
		})
	}
}

func TestGoesOnWhenNoReplacementComes(t *testing.T) {
	var out strings.Builder
	err := topology.Run(t.Context(), troupetest.NewCluster(t, 1).System(0), 4, func(ctx context.Context, world *topology.Comm) error {
		j := job{name: "kmeans", wait: 10 * time.Millisecond, stdout: &out, crashAt: 1 + world.Rank()}
		if world.Rank()%2 == 0 {
			j.crash = runtime.Goexit
		}
		return j.solve(ctx, world, newModel(points, clusters, steps))
	}, topology.Survive())
	if failed, ok := errors.AsType[*topology.RankError](err); !ok || failed.Rank != 0 {
		t.Errorf("Run returned %v, want the failure of rank 0", err)
	}
	if out.String() != undisturbed(steps) {
		t.Errorf("got the centres\n%s", &out)
	}
}

func TestProcessCrashesAndIsReplaced(t *testing.T) {
	url := troupetest.NewCluster(t, 1).URL()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var (
		out, logs [3]strings.Builder
		errs      [3]error
		wg        sync.WaitGroup
	)
	for node := range errs {
		cmd := exec.CommandContext(ctx, os.Args[0], strings.Fields(fmt.Sprintf(
			"-ranks 6 -points %d -k %d -steps %d -crash 3 -respawn -wait 1m", points, clusters, steps))...)
		cmd.Env = append(os.Environ(), "KMEANS_MAIN=1", testkit.NoLinger, "NATS_URL="+url,
			"TROUPE_DEAD_AFTER=2s", "TROUPE_JOB=test", "TROUPE_NODES=3", fmt.Sprint("TROUPE_NODE=", node))
		cmd.Stdout, cmd.Stderr = &out[node], &logs[node]
		wg.Go(func() { errs[node] = cmd.Run() }) // which waits for the replacement too, since it has the pipes
	}
	wg.Wait()
	if errs[0] != nil || errs[1] != nil || errs[2] == nil {
		t.Fatalf("the nodes exited with %v:\n%s%s%s", errs, &logs[0], &logs[1], &logs[2])
	}
	if log := logs[0].String(); !strings.Contains(log, "4 of 6 ranks are left") || !strings.HasSuffix(log, "grown from 4 to 6 ranks\n") {
		t.Errorf("the first node logged\n%s", log)
	}
	if got := out[0].String() + out[1].String(); got != undisturbed(steps) {
		t.Errorf("got the centres\n%s", got)
	}
}
