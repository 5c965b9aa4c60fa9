package topology_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// Here the two groups are parts of one job. They could as well be two programs.
func ExampleComm_Admit() {
	err := embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
		part, err := world.Partition(ctx, 0, [][]int{{2}, {0, 1}})
		if err != nil {
			return err
		}
		var all *topology.Comm
		if world.Rank() == 2 {
			all, err = part.Admit(ctx, "workers", 2)
		} else {
			all, err = part.Join(ctx, "workers")
		}
		if err == nil {
			fmt.Println("rank", world.Rank(), "is now", all.Rank(), "of", all.Size())
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// rank 2 is now 0 of 3
	// rank 0 is now 1 of 3
	// rank 1 is now 2 of 3
}
