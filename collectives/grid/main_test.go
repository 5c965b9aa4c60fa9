package grid_test

import (
	"context"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

// run runs b in every layout, on a communicator that it may revoke. No rank returns before all
// are done, so none sees another as finished.
func run(t *testing.T, size int, b jobtest.Body) {
	t.Helper()
	troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
		if err := b(ctx, world.Dup()); err != nil {
			return err
		}
		return collectives.Barrier(ctx, world)
	}, topology.FailOnStall(20*time.Second))
}
