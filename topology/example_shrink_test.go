package topology_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func ExampleRecover() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, c *topology.Comm) error {
		if c.Rank() == 2 {
			return errors.New("out of luck")
		}
		var count int
		left, err := topology.Recover(ctx, c, func(ctx context.Context, c *topology.Comm) (err error) {
			count, err = collectives.AllReduce(ctx, c, 1, collectives.Sum)
			return err
		})
		if err == nil && left.Rank() == 0 {
			fmt.Println(count, "ranks are left")
		}
		return err
	}, topology.Survive())
	if failed, ok := errors.AsType[*topology.RankError](err); ok {
		fmt.Println("rank", failed.Rank, "was", failed.Err)
	}
	// Output:
	// 3 ranks are left
	// rank 2 was out of luck
}
