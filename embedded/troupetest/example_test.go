package troupetest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

func ExampleRun() {
	var t *testing.T // a test's
	troupetest.Run(t, 5, func(ctx context.Context, world *topology.Comm) error {
		next, previous := (world.Rank()+1)%5, (world.Rank()+4)%5
		if err := topology.Send(ctx, world, next, 0, world.Rank()); err != nil {
			return err
		}
		got, _, err := topology.Recv[int](ctx, world, previous, 0)
		if err == nil && got != previous {
			err = fmt.Errorf("got %d, want %d", got, previous)
		}
		return err
	})
}
