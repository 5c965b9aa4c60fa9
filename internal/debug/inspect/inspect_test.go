package inspect_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/actors/system"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	testkit.Parallel(testkit.UnderRace(6, 12))
	goleak.VerifyTestMain(m)
}

func calm(cfg *natsbus.Config) {
	cfg.DeadAfter, cfg.Logger = time.Minute, slog.New(slog.DiscardHandler)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type stage struct {
	*testing.T
	systems []*actor.System
	client  *inspect.Client
	locate  bool // it takes a profile of all the process's goroutines, so is for a test that runs alone
}

func newStage(t *testing.T, nodes int, layout string) (stage, *troupetest.Cluster) {
	c := jobtest.NewCluster(t, nodes, calm, jobtest.InLayout(layout)).Cluster
	s := stage{T: t, client: inspect.NewClient(c.System(0).Bus(), inspect.DefaultPatience)}
	for node := range nodes {
		s.systems = append(s.systems, c.System(node))
	}
	return s, c
}

func inEachLayout(t *testing.T, f func(stage)) {
	for name, nodes := range map[string]int{"memory": 1, "nats": 1, "nodes": 3, "direct": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := newStage(t, nodes, name)
			f(s)
		})
	}
}

// start runs a job until the test ends.
func (s stage) start(size int, body func(context.Context, *topology.Comm) error) {
	var running sync.WaitGroup
	for node, sys := range s.systems {
		running.Go(func() {
			if err := topology.Run(s.Context(), sys, size, body, topology.Across("solve", len(s.systems)), topology.AsNode(node)); err != nil && s.Context().Err() == nil {
				s.Error(err)
			}
		})
	}
	s.Cleanup(running.Wait)
}

// sees looks until what describe makes of the view matches a pattern.
func (s stage) sees(pattern string, describe func(*snapshot.View) string) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; {
		view, err := s.client.Look(s.Context(), s.locate)
		check(s.T, err)
		got := describe(view)
		if regexp.MustCompile(pattern).MatchString(got) {
			return
		}
		if time.Now().After(deadline) {
			s.Fatalf("got\n%s\nwant\n%s", got, pattern)
		}
	}
}

func why(v *snapshot.View) (text string) {
	for _, g := range v.Groups {
		text += waitfor.Sentence(g.Why)
	}
	return text
}

func TestLookShowsCommunicatorsTrafficAndTime(t *testing.T) {
	t.Parallel()
	inEachLayout(t, func(s stage) {
		s.start(4, func(ctx context.Context, world *topology.Comm) error {
			rank := world.Rank()
			pair, err := world.Split(ctx, rank/2, 0)
			if err != nil {
				return err
			}
			defer pair.Free()
			world.Dup().Free()
			dup := pair.Dup()
			for i := 0; i < 500 && err == nil && rank < 2; i++ { // enough to leave the mailbox's lock aside
				if err = topology.Send(ctx, dup, 1-rank, 0, int64(i)); err == nil {
					_, _, err = topology.Recv[int64](ctx, dup, 1-rank, 0)
				}
			}
			if rank >= 2 {
				err = topology.Send(ctx, world, 0, rank, true)
			} else if _, _, err := topology.Recv[bool](ctx, world, 3, 7); err != nil {
				return err
			}
			return errors.Join(err, collectives.Barrier(ctx, dup), collectives.Barrier(ctx, world))
		})
		want := "[{world 0 4 [0 1 2 3] 2 false} {world/split1 1 2 [0 1] 0 false} {world/split1/dup1 2 2 [0 1] 0 false} {world/split1 1 2 [2 3] 0 false}"
		s.sees("^"+regexp.QuoteMeta(want)+".*"+regexp.QuoteMeta("[{0 1 500 4000} {1 0 500 4000} {2 0 1 1} {3 0 1 1}]"), func(v *snapshot.View) string {
			if len(v.Jobs) != 1 {
				return ""
			}
			return fmt.Sprint(v.Jobs[0].Comms, v.Jobs[0].Traffic)
		})
		s.sees(`ranks 2-3 have waited \d+s in barrier on world .* for ranks 0-1\. rank 0 waits in recv from rank 3, tag 7 .* 2 messages, (one|the oldest) from rank 3, with tag 3`, why)
	})
}

func TestABusyJobShowsNoCycleAndIsNotDisturbed(t *testing.T) {
	inEachLayout(t, func(s stage) {
		s.locate = true
		s.start(3, func(ctx context.Context, world *topology.Comm) error {
			for i := 0; ; i++ {
				time.Sleep(time.Duration(world.Rank()) * time.Millisecond)
				err := topology.Send(ctx, world, (world.Rank()+1)%3, 0, i)
				got, _, recvErr := topology.Recv[int](ctx, world, (world.Rank()+2)%3, 0)
				sum, sumErr := collectives.AllReduce(ctx, world, got, collectives.Sum)
				if err = errors.Join(err, recvErr, sumErr); err != nil || sum != 3*i {
					return fmt.Errorf("sum %d in step %d: %w", sum, i, err)
				}
			}
		})
		for range testkit.Size(2, 3) {
			s.sees(`running`, func(v *snapshot.View) string {
				// On a machine that is busy enough, a rank can wait long for a message on its way.
				if text := why(v); strings.Contains(text, "cycle") && !strings.Contains(text, "on their way") && len(s.systems) == 1 {
					s.Error(text)
				}
				return why(v)
			})
		}
	})
}

func TestAReportMayTakeManyMessages(t *testing.T) {
	t.Parallel()
	server := natstest.Server(t, natstest.MaxPayload(4096))
	cfg := natsbus.Config{Namespace: "a b.>"}
	calm(&cfg)
	nc := natstest.Connect(t, server)
	sys, err := actor.Start(t.Context(), nc, cfg)
	check(t, err)
	t.Cleanup(func() { check(t, sys.Shutdown(context.Background())) })
	s := stage{T: t, systems: []*actor.System{sys}, client: inspect.NewClient(sys.Bus(), inspect.DefaultPatience)}
	s.start(500, func(ctx context.Context, world *topology.Comm) error {
		_, _, err := topology.Recv[int](ctx, world, (world.Rank()+1)%500, 0)
		return err
	})
	s.sees("through 500 ranks to rank 499", why)

	// Neither side may be put off by what is not a question or an answer.
	_, err = nc.Subscribe("*.inspect.*", func(m *nats.Msg) {
		if len(m.Data) > 100 {
			_ = nc.Publish(m.Subject, m.Data[:5])
		}
	})
	check(t, errors.Join(err, sys.Bus().Announce("inspect", []byte{0xdd, 0xff, 0xff}), sys.Bus().Announce("inspect", nil)))
	s.sees("through 500 ranks to rank 499", why)
}

type worker struct{}

func (*worker) Meet(ctx context.Context, absent int) (int, error) {
	world, err := topology.World(ctx)
	if err != nil || world.Rank() == absent {
		<-ctx.Done()
		return 0, err
	}
	return 0, collectives.Barrier(ctx, world)
}

func (*worker) Ping(context.Context, int) error { return nil }

func newWorker(context.Context) (*worker, error) { return new(worker), nil }

func TestLookShowsActors(t *testing.T) {
	t.Parallel()
	inEachLayout(t, func(s stage) {
		parent, err := actor.Spawn(s.Context(), s.systems[0], newWorker)
		check(s.T, err)
		_, err = actor.Spawn(s.Context(), parent, newWorker)
		check(s.T, err)
		pool, err := actor.SpawnPool(s.Context(), parent, 3, newWorker)
		check(s.T, err)
		var asking sync.WaitGroup
		asking.Go(func() { _, _ = actor.AskTogether(s.Context(), pool, (*worker).Meet, 1) })
		s.Cleanup(asking.Wait)
		s.sees(`^call 3 map\[collective:2 running:1\] pool 3 map\[running:3\] actors 2 map\[idle:2\] ranks 0, 2 have waited .* for rank 1\. straggler: rank 1`,
			func(v *snapshot.View) (text string) {
				for kind, g := range v.Groups {
					text += fmt.Sprint(kind, " ", g.Size, " ", g.States, " ")
				}
				return text + why(v)
			})
	})
}

func listening(sys *actor.System) bool { return (*system.System)(sys).Node().Tap().On(tap.Wait) }

func TestTraceHasCallsAndWaits(t *testing.T) {
	t.Parallel()
	inEachLayout(t, func(s stage) {
		goOn := make(chan struct{})
		s.start(3, func(ctx context.Context, world *topology.Comm) (err error) {
			switch world.Rank() {
			case 0:
				<-goOn
				err = topology.Send(ctx, world, 1, 4, make([]byte, 99))
			case 1:
				_, _, err = topology.Recv[[]byte](ctx, world, 0, 4)
			}
			err = errors.Join(err, collectives.Barrier(ctx, world))
			_, _, recvErr := topology.Recv[int](ctx, world, topology.AnySource, 5)
			return errors.Join(err, recvErr)
		})
		s.sees("rank 1 has waited .*rank 2 has waited", why)

		ctx, stop := context.WithCancel(s.Context())
		var file bytes.Buffer
		done := make(chan error, 1)
		go func() {
			trace, nodes, err := inspect.NewClient(s.systems[0].Bus(), time.Minute).Trace(ctx)
			if err == nil && (nodes != len(s.systems) || trace.Notes != nil) {
				err = fmt.Errorf("%d nodes, with the notes %q", nodes, trace.Notes)
			}
			done <- errors.Join(err, trace.WriteJSON(&file))
		}()
		natstest.Eventually(s, "all nodes to record", func() bool {
			return !slices.ContainsFunc(s.systems, func(sys *actor.System) bool { return !listening(sys) })
		})
		close(goOn)
		ref, err := actor.Spawn(ctx, s.systems[0], newWorker)
		check(s.T, errors.Join(err, actor.Do(ctx, ref, (*worker).Ping, 0)))
		s.sees("ranks 0-2 have waited .* in recv from any rank", why)
		stop()
		check(s.T, <-done)

		var parsed struct {
			TraceEvents []struct {
				Name, Ph string
				Tid      int
				Ts, Dur  float64
				Args     map[string]any
			}
		}
		check(s.T, json.Unmarshal(file.Bytes(), &parsed))
		threads, got := map[int]string{}, ""
		for _, e := range parsed.TraceEvents {
			if e.Name == "thread_name" {
				threads[e.Tid] = fmt.Sprint(e.Args["name"])[:len("rank 0")]
			} else if e.Ph == "X" && e.Name != "wait in barrier" { // only those that come early wait
				got += fmt.Sprintln(threads[e.Tid], e.Name, e.Args)
			}
		}
		want := `rank 1 Ping map[]
rank 0 send map[bytes:99 comm:world tag:4 to:1]
rank 0 barrier map[comm:world]
rank 0 wait in recv map[comm:world]
rank 1 wait in recv map[comm:world]
rank 1 barrier map[comm:world]
rank 1 wait in recv map[comm:world]
rank 2 wait in recv map[comm:world]
`
		if got != want || slices.ContainsFunc(s.systems, listening) {
			s.Errorf("the trace has\n%swant\n%s", got, want)
		}
	})
}

func TestTracingStopsWhenTheAskerVanishes(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	s, c := newStage(t, 2, "nodes")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	notes := make(chan []string, 1)
	go func() {
		trace, _, _ := s.client.Trace(ctx)
		notes <- trace.Notes
	}()
	natstest.Eventually(t, "the recording", func() bool { return listening(s.systems[1]) })
	s.sees("2", func(v *snapshot.View) string { return fmt.Sprint(len(v.Nodes)) }) // so the asker has heard from it
	defer c.Cut(0)()
	natstest.Eventually(t, "its end", func() bool { return !listening(s.systems[1]) })
	stop()
	if got := fmt.Sprint(<-notes); !strings.Contains(got, "node node1 fell silent") {
		t.Errorf("the trace has the notes %s", got)
	}
}

func TestTraceSaysWhenABufferIsFull(t *testing.T) {
	s, _ := newStage(t, 1, "memory")
	ctx, stop := context.WithCancel(t.Context())
	s.start(1, func(rank context.Context, world *topology.Comm) (err error) {
		defer stop()
		for !listening(s.systems[0]) && rank.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		for listening(s.systems[0]) && err == nil {
			err = collectives.Barrier(rank, world)
		}
		return err
	})
	trace, _, err := inspect.NewClient(s.systems[0].Bus(), time.Minute).Trace(ctx)
	check(t, err)
	if events, _ := trace.Size(); events != timeline.MostEvents || !strings.Contains(fmt.Sprint(trace.Notes), "node0 filled its buffer") {
		t.Errorf("the trace has %d events, and the notes %q", events, trace.Notes)
	}
}

func TestANamedPoolIsOneAcrossItsHosts(t *testing.T) {
	t.Parallel()
	s, c := newStage(t, 2, "nodes")
	for _, sys := range s.systems {
		_, err := actor.SpawnPool(t.Context(), sys, 4, newWorker, actor.Name("shop"))
		check(t, err)
	}
	pools := func(v *snapshot.View) (text string) {
		for _, p := range v.Pools {
			text += fmt.Sprintln(p.Name, p.Size, len(p.Nodes), p.States)
		}
		return text + why(v)
	}
	s.sees(`^shop 4 2 map\[idle:4\]\n$`, pools)
	defer c.Cut(1)()
	s.sees(`^shop 4 2 map\[idle:2 silent:2\]\nsilent: the host of ranks`, pools)
}

func TestJobsOfOneNameGetNoneOfEachOthersLines(t *testing.T) {
	s, _ := newStage(t, 1, "memory")
	s.locate = true
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, want := range []string{`^[^.]*\.go:\d+\) for rank 0\. straggler: [^(]*\(inspect_test.go:\d+\)$`, `^(rank 1[^.]*\.go:\d+\) for rank 0\. straggler: [^(]*node0){2}$`} {
		running.Go(func() {
			_ = topology.Run(t.Context(), s.systems[0], 2, func(ctx context.Context, world *topology.Comm) error {
				if world.Rank() == 0 {
					<-ctx.Done()
				}
				return collectives.Barrier(ctx, world)
			}) // it fails when the test ends
		})
		s.sees(want, why)
	}
}
