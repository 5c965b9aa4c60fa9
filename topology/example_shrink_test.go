package topology_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func ExampleComm_Shrink() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, c *topology.Comm) error {
		if c.Rank() == 2 {
			return errors.New("out of luck")
		}
		for {
			count, failure := collectives.AllReduce(ctx, c, 1, collectives.Sum)
			everywhere, err := c.Agree(ctx, failure == nil)
			if err != nil {
				return err
			}
			if everywhere {
				if c.Rank() == 0 {
					fmt.Println(count, "ranks are left")
				}
				return nil
			}
			if c, err = c.Shrink(ctx); err != nil {
				return err
			}
		}
	}, topology.Survive())
	if failed, ok := errors.AsType[*topology.RankError](err); ok {
		fmt.Println("rank", failed.Rank, "was", failed.Err)
	}
	// Output:
	// 3 ranks are left
	// rank 2 was out of luck
}
