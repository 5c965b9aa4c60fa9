package profile_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func everyKindOfCall(ctx context.Context, world *topology.Comm) error {
	rank := world.Rank()
	next, previous, buf := (rank+1)%size, (rank+size-1)%size, make([]float64, 1000)
	var errs []error
	check := func(_ any, err error) { errs = append(errs, err) }
	for range 100 {
		check(nil, topology.Send(mark(ctx, "send"), world, next, 0, 1.0))
		check(world.Probe(mark(ctx, "probe"), previous, 0))
		check(topology.RecvInto(mark(ctx, "recvinto"), world, previous, 0, &buf[0]))
	}
	check(nil, topology.SendRecv(mark(ctx, "sendrecv"), world, next, buf[:500], previous, buf[500:], 0))
	check(collectives.AllToAll(mark(ctx, "alltoall"), world, make([]int64, size)))

	rows, err := world.Split(ctx, rank/2, 0)
	rows.SetName("rows")
	check(nil, errors.Join(err, collectives.Barrier(mark(ctx, "barrier on rows"), rows)))

	forest, err := starforest.New(ctx, world, 1, []starforest.Leaf{{Root: starforest.Root{Rank: next}}})
	if err != nil {
		return err
	}
	check(nil, starforest.Broadcast(mark(ctx, "forest"), forest, buf[:1], buf[1:2], collectives.Sum))

	w, err := window.New(ctx, world, make([]float64, 10))
	if err != nil {
		return err
	}
	w.Get(buf[:10], next, 0)
	check(nil, w.Fence(mark(ctx, "fence")))
	check(window.FetchAndOp(mark(ctx, "fetchandop"), w, 1, next, 0, window.Sum))
	return errors.Join(append(errs, w.Close(ctx))...)
}

func TestEveryKindOfCallIsCountedInEveryLayout(t *testing.T) {
	var layouts []*profile.Report
	read := profiled(t)
	for _, c := range []struct {
		nodes           int
		viaNATS, direct bool
	}{{nodes: 1}, {nodes: 1, viaNATS: true}, {nodes: 3}, {nodes: 3, direct: true}} {
		cluster := jobtest.NewCluster(t, c.nodes, func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.Direct = c.viaNATS, c.direct })
		if err := errors.Join(cluster.Run(t.Context(), size, everyKindOfCall)...); err != nil {
			t.Fatal(err)
		}
		layouts = append(layouts, read())
	}
	for _, r := range layouts {
		for name, want := range map[string][2]int64{
			"send": {100, 800}, "probe": {100, 0}, "recvinto": {100, 800}, "sendrecv": {1, 4000}, "alltoall": {1, 8 * size},
			"barrier on rows": {1, 0}, "forest": {1, 8}, "fence": {1, 80}, "fetchandop": {1, -1},
		} {
			l := lineAt(t, r, name)
			if l.Ranks != size || l.Calls != want[0]*size || want[1] >= 0 && l.Bytes != want[1]*size || name != "forest" && !strings.HasPrefix(l.String(), name+" (") {
				t.Errorf("%s: got %v with %+v, want %v calls and bytes a rank", name, l, *l, want)
			}
			if l.Least > l.Mean*1.0001 || l.Mean > l.Most*1.0001 {
				t.Errorf("%s: got %+v", name, *l)
			}
		}
		for _, rank := range r.Ranks {
			if total := rank.Computing + rank.Waiting + rank.Moving; !near(total, r.Seconds) {
				t.Errorf("rank %d has %vs of %v", rank.Rank, total, r.Seconds)
			}
		}
		if len(r.Ranks) != size || len(r.Flows) != size*size || r.Flows[1].To != 1 || r.Flows[1].Bytes < 4800 || r.Flows[2].Bytes != 8 {
			t.Errorf("got %d ranks, and the flows %+v", len(r.Ranks), r.Flows)
		}
	}
}

func TestRecoverAndCheckpointsShowOnlyTheProgramsCalls(t *testing.T) {
	read, dir := profiled(t), t.TempDir()
	body := func(ctx context.Context, c *topology.Comm) error {
		store, err := checkpoint.Open(ctx, c, filepath.Join(dir, c.Node(c.Rank()))) // so that copies are sent
		if err != nil {
			return err
		}
		step := checkpoint.Value("step", new(int))
		if err := store.Save(mark(ctx, "checkpoint save"), step); err != nil {
			return err
		}
		wait, err := store.Start(ctx, step)
		if err != nil {
			return err
		}
		return wait(ctx)
	}
	synctest.Test(t, func(t *testing.T) {
		cluster := jobtest.Cluster{Cluster: troupetest.NewCluster(t, 2), Nodes: 2}
		if err := errors.Join(cluster.Run(t.Context(), 4, func(ctx context.Context, world *topology.Comm) error {
			_, err := topology.Recover(mark(ctx, "recover"), world, body)
			return err
		}, topology.Survive())...); err != nil {
			t.Fatal(err)
		}
	})
	r := read()
	for _, call := range []string{"recover", "checkpoint save"} {
		if l := lineAt(t, r, call); l.Call != call {
			t.Errorf("got %v, want %s", l, call)
		}
	}
	for _, l := range r.Lines {
		own := l.Call == "recover" || strings.HasPrefix(l.Call, "checkpoint ")
		if l.Call != "the end of the job" && (!own || !strings.HasPrefix(l.Line, "job_test.go:")) {
			t.Errorf("the program has no call %v", l)
		}
	}
}

func TestBusyLinksThroughNATSAreExplained(t *testing.T) {
	read := profiled(t)
	synctest.Test(t, func(t *testing.T) {
		runWired(t, []wire{fastWire, fastWire}, false, 2, func(ctx context.Context, world *topology.Comm) error {
			buf := make([]byte, 2<<20)
			return topology.SendRecv(ctx, world, 1-world.Rank(), buf, 1-world.Rank(), buf, 0)
		})
	})
	if text := string(read().Text()); !strings.Contains(text, "2 busy links went through NATS, with 4 MiB") || !strings.Contains(text, "direct links are off") {
		t.Error(text)
	}
}

func TestAJobThatFailsHasAProfile(t *testing.T) {
	for name, c := range map[string]struct {
		crash   int // a node, or -1
		survive bool
		ranks   int
	}{"error": {-1, false, 3}, "first node lost": {0, false, 2}, "last node lost": {2, false, 2}, "survivors": {0, true, 2}} {
		t.Run(name, func(t *testing.T) {
			read := profiled(t)
			synctest.Test(t, func(t *testing.T) {
				cluster := troupetest.NewCluster(t, 3)
				var opts []topology.Option
				if c.survive {
					opts = append(opts, topology.Survive())
				}
				errs := jobtest.Cluster{Cluster: cluster, Nodes: 3}.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
					if err := collectives.Barrier(ctx, world); err != nil {
						return err
					}
					switch time.Sleep(time.Second); {
					case world.Rank() == c.crash:
						cluster.Crash(c.crash)
						<-ctx.Done()
						return nil
					case world.Rank() == 2 && c.crash < 0:
						time.Sleep(time.Second)
						return errors.New("diverged")
					}
					return collectives.Barrier(mark(ctx, "in vain"), world)
				}, opts...)
				if errs[1] == nil {
					t.Error("the job has not failed")
				}
			})
			r := read()
			if l := lineAt(t, r, "in vain"); !r.Failed || len(r.Ranks) != c.ranks || l.Ranks != 2 || l.Waiting < 1 {
				t.Errorf("got %s", r.Text())
			}
			if lacks := slices.ContainsFunc(r.Notes, func(note string) bool { return strings.Contains(note, "lacks node") }); lacks != (c.crash >= 0) {
				t.Errorf("got the notes %q", r.Notes)
			}
		})
	}
}

func TestAFileThatCannotBeWrittenDoesNotCostTheProfile(t *testing.T) {
	dir := t.TempDir()
	stderr, err := os.Create(filepath.Join(dir, "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	defer func(old *os.File) { os.Stderr = old }(os.Stderr)
	os.Stderr = stderr
	t.Setenv(profile.Variable, filepath.Join(dir, "missing", "profile.html"))
	log, warnings := testkit.FirstWarning()
	jobtest.MustRun(t, []int{0, 0}, collectives.Barrier, func(cfg *natsbus.Config) { cfg.Logger = log })

	if warning := <-warnings; !strings.Contains(warning, profile.Variable) || !strings.Contains(warning, "missing") {
		t.Errorf("got the warning %q", warning)
	}
	if text, _ := os.ReadFile(stderr.Name()); !strings.Contains(string(text), "job test, 2 ranks on 1 node") {
		t.Errorf("standard error has %q", text)
	}
}
