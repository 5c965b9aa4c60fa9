package topology_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestManyNodesStartWhetherOrNotTheirRosterFitsOneNATSMessage(t *testing.T) {
	const nodes = 24
	for _, payload := range []int32{512, 1 << 20} {
		t.Run(fmt.Sprint(payload), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			server := natstest.Server(t, natstest.MaxPayload(payload))
			var wg sync.WaitGroup
			defer wg.Wait()
			for i := range nodes {
				sys, err := actor.Start(ctx, natstest.Connect(t, server), natsbus.Config{Node: fmt.Sprintf("n%02d", i)})
				if err != nil {
					t.Fatal(err)
				}
				wg.Go(func() {
					rank := -1
					err := topology.Run(ctx, sys, nodes, func(_ context.Context, world *topology.Comm) error {
						rank = world.Rank()
						return nil
					}, topology.Across("many", nodes))
					if err = errors.Join(err, sys.Shutdown(ctx)); err != nil || rank != i {
						t.Errorf("node %d ran rank %d: %v", i, rank, err)
					}
				})
			}
		})
	}
}
