package troupetest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
)

type locator struct{}

func (locator) Node(ctx context.Context, _ struct{}) (string, error) {
	return actor.SystemOf(ctx).Bus().Self().Name, nil
}

// spread starts a pool with one rank on each of two nodes.
func spread(t *testing.T, deadAfter time.Duration) (c *troupetest.Cluster, pools [2]*actor.Pool[locator]) {
	c = troupetest.NewCluster(t, 2, func(cfg *natsbus.Config) {
		cfg.DeadAfter, cfg.Direct, cfg.Logger = deadAfter, true, slog.New(slog.DiscardHandler)
	})
	for node := range pools {
		var err error
		pools[node], err = actor.SpawnPool(t.Context(), c.System(node), 2, func(context.Context) (locator, error) { return locator{}, nil }, actor.Name("pool"))
		if err != nil {
			t.Fatal(err)
		}
	}
	return c, pools
}

// The servers and clients of one process share timers and a goroutine, which no bubble may own.
func TestClustersOnFakeClocksRunBesideRealOnes(t *testing.T) {
	for i := range 3 {
		t.Run(fmt.Sprint("fake", i), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				c, pools := spread(t, time.Second)
				heal := c.Cut(1)
				time.Sleep(time.Minute) // longer than the server waits for a client's pong
				heal()
				if err := pools[1].Wait(t.Context()); !errors.Is(err, natsbus.ErrEvicted) {
					t.Errorf("the node that was cut off got %v", err)
				}
				if nodes, err := actor.AskAll(t.Context(), pools[0], locator.Node, struct{}{}); fmt.Sprint(nodes) != "[node0 node0]" {
					t.Errorf("the ranks are on %v: %v", nodes, err)
				}
			})
		})
		t.Run(fmt.Sprint("real", i), func(t *testing.T) {
			t.Parallel()
			c, pools := spread(t, time.Minute)
			if err := errors.Join(pools[0].Stop(t.Context()), c.System(0).Bus().Conn().Flush()); err != nil {
				t.Error(err)
			}
		})
	}
}
