package topology_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// Each rank sends to the next, and receives from the one before.
func ExampleSend() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		next := (world.Rank() + 1) % world.Size()
		if err := topology.Send(ctx, world, next, 0, []string{"hello", "neighbour"}); err != nil {
			return err
		}
		words, status, err := topology.Recv[[]string](ctx, world, topology.AnySource, 0)
		if world.Rank() == 0 {
			fmt.Println(words, "from rank", status.Source)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [hello neighbour] from rank 3
}

// Only rank 0 knows the groups, and nobody has to free them.
func ExampleComm_Partition() {
	err := embedded.Run(context.Background(), 5, func(ctx context.Context, world *topology.Comm) error {
		var groups [][]int
		if world.Rank() == 0 {
			groups = [][]int{{4, 0, 2}, {1}}
		}
		group, err := world.Partition(ctx, 0, groups)
		if err != nil || group == nil { // rank 3 is left out
			return err
		}
		members, err := collectives.AllGather(ctx, group, world.Rank())
		if world.Rank() == 0 {
			fmt.Println("rank", group.Rank(), "of", members)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: rank 1 of [4 0 2]
}
