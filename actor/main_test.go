package actor_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	// The parallel tests are those that wait for a lease or a heartbeat, so they need no core each.
	testkit.Parallel(6)
	goleak.VerifyTestMain(m)
}

// A stage is where a test runs: actors are spawned on host, and called from caller.
type stage struct {
	*testing.T
	ctx          context.Context
	host, caller *actor.System
	cluster      *troupetest.Cluster // if the two differ, nodes 0 and 1 of this

	mu   sync.Mutex
	dead []actor.DeadLetter
}

func quiet(cfg *natsbus.Config) {
	cfg.Logger, cfg.DeadAfter = slog.New(slog.DiscardHandler), 20*time.Second
}

func newStage(t *testing.T, host, caller *actor.System) *stage {
	s := &stage{T: t, ctx: t.Context(), host: host, caller: caller}
	for _, sys := range slices.Compact([]*actor.System{host, caller}) {
		sys.OnDeadLetter(func(d actor.DeadLetter) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.dead = append(s.dead, d)
		})
	}
	return s
}

func oneNode(t *testing.T, viaNATS bool) *stage {
	cfg := natsbus.Config{ViaNATS: viaNATS}
	quiet(&cfg)
	node, err := embedded.Start(context.Background(), embedded.Config{Bus: cfg})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		if err := node.Close(ctx); err != nil {
			t.Error(err)
		}
	})
	return newStage(t, node.System(), node.System())
}

func twoNodes(t *testing.T, configure ...func(*natsbus.Config)) *stage {
	cluster := troupetest.NewCluster(t, 2, append([]func(*natsbus.Config){quiet}, configure...)...)
	linktest.Connect(t, 2, func(node int) *natsbus.Bus { return cluster.System(node).Bus() })
	s := newStage(t, cluster.System(0), cluster.System(1))
	s.cluster = cluster
	return s
}

func inOneNode(t *testing.T, test func(*stage)) {
	t.Run("memory", func(t *testing.T) { test(oneNode(t, false)) })
	t.Run("nats", func(t *testing.T) { test(oneNode(t, true)) })
}

func inLayouts(t *testing.T, test func(*stage)) {
	inOneNode(t, test)
	t.Run("nodes", func(t *testing.T) { test(twoNodes(t)) })
	t.Run("direct", func(t *testing.T) { test(twoNodes(t, linktest.Direct)) })
}

// inBubble runs a test on a fake clock.
func inBubble(t *testing.T, test func(*stage)) {
	for name, viaNATS := range map[string]bool{"memory": false, "nats": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(oneNode(t, viaNATS)) })
		})
	}
}

// pass lets d go by on the fake clock, and all that it sets off.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *stage) deadLetters() []actor.DeadLetter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.dead)
}

func (s *stage) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// fails checks that err matches each of want: an error in its chain, or a part of its text. It must
// match ErrOutcomeUnknown only if that is wanted.
func (s *stage) fails(err error, want ...any) {
	s.Helper()
	if err == nil {
		s.Fatalf("no error, want %v", want)
	}
	for _, w := range want {
		target, isError := w.(error)
		if isError && !errors.Is(err, target) || !isError && !strings.Contains(err.Error(), w.(string)) {
			s.Fatalf("got %q, want %q in it", err, w)
		}
	}
	if errors.Is(err, actor.ErrOutcomeUnknown) && !slices.Contains(want, any(actor.ErrOutcomeUnknown)) {
		s.Fatalf("got %q, of a call that surely did not run", err)
	}
}

func equal[T comparable](s *stage, got []T, want ...T) {
	s.Helper()
	if !slices.Equal(got, want) {
		s.Fatalf("got %v, want %v", got, want)
	}
}

// seenFrom returns the Ref that a system gets when it is sent r.
func seenFrom[A any](s *stage, sys *actor.System, r actor.Ref[A]) (arrived actor.Ref[A]) {
	s.Helper()
	data, err := r.MarshalBinary()
	s.ok(err)
	s.ok(topology.Run(s.ctx, sys, 1, func(context.Context, *topology.Comm) error { return arrived.UnmarshalBinary(data) }))
	return arrived
}

// spawn starts a probe on the host, and returns the caller's Ref of it.
func (s *stage) spawn(opts ...actor.Option) (actor.Ref[*probe], *journal) {
	s.Helper()
	ref, j := s.spawnUnder(s.host, opts...)
	return seenFrom(s, s.caller, ref), j
}

func (s *stage) spawnUnder(parent actor.Parent, opts ...actor.Option) (actor.Ref[*probe], *journal) {
	s.Helper()
	j := newJournal()
	ref, err := actor.Spawn(s.ctx, parent, j.create, opts...)
	s.ok(err)
	return ref, j
}

// hold keeps the actor in a method until release is called.
func (s *stage) hold(ref actor.Ref[*probe], j *journal) (release func()) {
	s.Helper()
	s.ok(actor.Tell(s.ctx, ref, (*probe).Hold, 0))
	<-j.entered
	release = sync.OnceFunc(func() { j.gate <- struct{}{} })
	s.Cleanup(release)
	return release
}

func (s *stage) tell(ref actor.Ref[*probe], messages ...int) {
	s.Helper()
	for _, n := range messages {
		s.ok(actor.Tell(s.ctx, ref, (*probe).Note, n))
	}
}

// count waits for the caller's earlier messages, and returns how many notes the present life has had.
func (s *stage) count(ref actor.Ref[*probe]) int {
	s.Helper()
	n, err := actor.Ask(s.ctx, ref, (*probe).Add, 0)
	s.ok(err)
	return n
}

func (s *stage) crash(ref actor.Ref[*probe]) {
	s.Helper()
	s.fails(actor.Do(s.ctx, ref, (*probe).Note, -1), "panic: note -1", actor.ErrOutcomeUnknown)
}

func (s *stage) finish(ref actor.Ref[*probe]) {
	s.Helper()
	s.ok(ref.Stop(s.ctx))
	s.ok(ref.Wait(s.ctx))
}

func (s *stage) briefly() context.Context { return testkit.Briefly(s.ctx, 20*time.Millisecond) }
