//go:build unix

package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/natsbus"
)

var (
	duration  = flag.Duration("soak", 0, "run the test, for this long")
	share     = flag.Float64("load", 0.3, "the `share` of a core that the nodes and the servers may use")
	deadAfter = flag.Duration("dead-after", 20*time.Second, "every node's DeadAfter")
	size      = flag.Int("servers", 3, "the `number` of NATS servers")
	direct    = flag.Bool("direct", true, "turn direct links on in two nodes of three")
)

// patience bounds what takes milliseconds, or one DeadAfter, unless it is stuck.
const patience = 3 * time.Minute

// A soak is what lasts for the whole test.
type soak struct {
	servers   *servers
	log       *slog.Logger
	residents []*node
	master    *standingJob // takes in visitors that leave
	widow     *standingJob // takes in visitors that crash
	steady    []*pool      // by resident: a pool whose hosts only leave in good order
	shaken    []*pool      // by resident: a pool whose hosts crash
	total     int          // what has been added to steady
	accounts  []*bank      // by resident: durable actors, whose hosts leave and crash
	paid      int          // what each account has been paid

	names, arrivals atomic.Int64
	rounds, crashes atomic.Int64
}

func TestSoak(t *testing.T) {
	if *duration <= 0 {
		t.Skip("the soak test runs only with -soak")
	}
	s := newSoak(t)
	periods := min(max(int(*duration/(8**deadAfter)), 2), 12)
	start := time.Now()
	var first, last sample
	t.Log(heading)
	for i := 1; i <= periods; i++ {
		end := start.Add(*duration * time.Duration(i) / time.Duration(periods))
		if err := s.load(t.Context(), end); err != nil {
			t.Fatalf("after %v: %v", time.Since(start).Round(time.Second), err)
		}
		time.Sleep(2 * *deadAfter) // a node follows a named pool for that long after its last use
		if last = s.sample(t); i == 1 {
			first = last
		}
		// A link to a crashed node that nobody waits for is noticed only at the second sweep.
		for limit := time.Now().Add(14 * *deadAfter); i == periods && last.growth(first) != nil && time.Now().Before(limit); {
			last = s.sample(t)
		}
		t.Log(last.row(time.Since(start)))
		writeProfiles(t, i)
	}
	if err := last.growth(first); err != nil {
		t.Errorf("%v\nkeys: %.2000s\n%.8000s", err, fmt.Sprint(last.keyNames), goroutines())
	}
}

func newSoak(t *testing.T) *soak {
	s := &soak{servers: startServers(t), log: newLog(t)}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for range 3 {
		n, err := s.arrive(ctx, "resident")
		check(t, err)
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			check(t, n.leave(ctx))
		})
		s.residents = append(s.residents, n)
	}
	var err error
	s.steady, err = host(ctx, "steady", s.residents...)
	check(t, err)
	s.shaken, err = host(ctx, "shaken", s.residents...)
	check(t, err)
	for _, n := range s.residents {
		accounts, err := openBank(ctx, n)
		check(t, err)
		s.accounts = append(s.accounts, accounts)
	}
	s.master, s.widow = s.stand(t, "master"), s.stand(t, "widow")
	return s
}

// newLog returns a logger for the nodes, whose last lines are shown if the test fails.
func newLog(t *testing.T) *slog.Logger {
	file, err := os.Create(filepath.Join(t.ArtifactDir(), "nodes.log"))
	check(t, err)
	t.Cleanup(func() {
		check(t, file.Close())
		if text, _ := os.ReadFile(file.Name()); t.Failed() {
			t.Logf("the nodes' log ends:\n%s", text[max(len(text)-4000, 0):])
		}
	})
	return slog.New(slog.NewTextHandler(file, nil))
}

// load runs rounds until end, one of each kind at least. Those with crashes are mostly waiting, so
// they run beside the others.
func (s *soak) load(ctx context.Context, end time.Time) error {
	return together(ctx, func(ctx context.Context) error {
		start, before := time.Now(), s.cpu()
		for more := true; more; more = time.Now().Before(end) {
			if err := round(ctx, s.job, s.failingJob, s.survivingJob, s.standingWork, s.actors, s.briefPool, s.visit, s.briefSet); err != nil {
				return err
			}
			s.rounds.Add(1)
			due := start.Add(time.Duration(float64(s.cpu()-before) / *share))
			time.Sleep(min(time.Until(due), time.Until(end)))
		}
		return nil
	}, func(ctx context.Context) error {
		for more := true; more; more = time.Until(end) > *deadAfter {
			if err := round(ctx, s.crashInJob, s.crashInSurvivingJob, s.crashOfJoiner, s.crashOfHost); err != nil {
				return err
			}
		}
		return nil
	}, func(ctx context.Context) error {
		for more := true; more; more = time.Until(end) > *deadAfter {
			if err := round(ctx, s.transfers); err != nil {
				return err
			}
		}
		return nil
	})
}

type task = func(context.Context) error

func round(ctx context.Context, tasks ...task) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return together(ctx, tasks...)
}

// together runs tasks at once. The first error cancels the others, and is returned.
func together(ctx context.Context, tasks ...task) error {
	return each(ctx, len(tasks), func(ctx context.Context, i int) error { return tasks[i](ctx) })
}

// each is together for the tasks f(0) to f(n-1).
func each(ctx context.Context, n int, f func(context.Context, int) error) (first error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var wg sync.WaitGroup
	var once sync.Once
	for i := range n {
		wg.Go(func() {
			if err := f(ctx, i); err != nil {
				once.Do(func() { first = err; cancel() })
			}
		})
	}
	wg.Wait()
	return first
}

// name returns a name that has not been used, and will not be again.
func (s *soak) name(kind string) string { return fmt.Sprint(kind, "-", s.names.Add(1)) }

// A node is a System with a connection of its own.
type node struct {
	*actor.System
	conn *nats.Conn
}

func (s *soak) arrive(ctx context.Context, kind string) (*node, error) {
	conn, err := s.servers.connect()
	if err != nil {
		return nil, err
	}
	cfg := natsbus.Config{Node: s.name(kind), DeadAfter: *deadAfter, Logger: s.log, Direct: *direct && s.arrivals.Add(1)%3 != 0}
	sys, err := actor.Start(ctx, conn, cfg)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &node{sys, conn}, nil
}

func (n *node) leave(ctx context.Context) error {
	defer n.conn.Close()
	return n.Shutdown(ctx)
}

// cutOff ends a node's connections, the direct ones too.
func (n *node) cutOff() {
	n.conn.Close()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Bus().Close(ctx) // it reports what was not delivered
}

// crash ends a node without a word to the others.
func (n *node) crash() {
	n.cutOff()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Shutdown(ctx) // it reports what the crash was meant to lose
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect returns a call's error, or one of its own if the result is wrong.
func expect[T comparable](what string, got, want T, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// expectError returns an error unless got matches want.
func expectError(what string, got, want error) error {
	if !errors.Is(got, want) {
		return fmt.Errorf("%s: got the error %q, want %q", what, fmt.Sprint(got), want.Error())
	}
	return nil
}
