package observe_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// patience bounds every wait. Only a test that is about to fail uses it up.
const patience = 40 * time.Second

// secret is in the messages of these tests, and must be in nothing that observe shows.
const secret = "the-contents-of-a-message"

func TestMain(m *testing.M) {
	testkit.Parallel(testkit.UnderRace(2, 7))
	goleak.VerifyTestMain(m)
}

// calm keeps a busy machine from losing nodes, and restarts out of the test's output.
func calm(cfg *natsbus.Config) {
	cfg.DeadAfter, cfg.Logger = time.Minute, slog.New(slog.DiscardHandler)
}

// startJob runs a job on the first nodes of a cluster until the test ends.
func startJob(t *testing.T, c *troupetest.Cluster, name string, nodes, size int, body func(context.Context, *topology.Comm) error) {
	var running sync.WaitGroup
	for node := range nodes {
		running.Go(func() {
			err := topology.Run(t.Context(), c.System(node), size, body, topology.Across(name, nodes), topology.AsNode(node))
			if err != nil && t.Context().Err() == nil && !errors.Is(err, natsbus.ErrNodeLost) {
				t.Error(err)
			}
		})
	}
	t.Cleanup(running.Wait)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Indexer is the actor of these tests.
type Indexer struct{ done <-chan struct{} }

func spawn(t *testing.T, sys *actor.System, size int, opts ...actor.Option) *actor.Pool[*Indexer] {
	t.Helper()
	pool, err := actor.SpawnPool(t.Context(), sys, size, func(context.Context) (*Indexer, error) {
		return &Indexer{t.Context().Done()}, nil
	}, opts...)
	check(t, err)
	return pool
}

// Hold returns when the test ends.
func (x *Indexer) Hold(context.Context, string) error {
	<-x.done
	return nil
}

func (*Indexer) Panic(_ context.Context, text string) error { panic(text) }

func (*Indexer) Refuse(_ context.Context, text string) (int, error) { return 0, errors.New(text) }

// Relay asks the next actor, and answers only after it has returned.
func (*Indexer) Relay(ctx context.Context, next actor.Ref[*Indexer]) (int, error) {
	_, _ = actor.Ask(ctx, next, (*Indexer).Refuse, secret)
	go actor.Defer[int](ctx)(1, nil)
	return 0, nil
}

// fill leaves so many messages in a rank's mailbox.
func fill(t *testing.T, pool *actor.Pool[*Indexer], rank, messages int) {
	t.Helper()
	for range messages + 1 {
		check(t, actor.Tell(t.Context(), pool.Rank(rank), (*Indexer).Hold, secret))
	}
}
