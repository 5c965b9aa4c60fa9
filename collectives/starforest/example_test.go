package starforest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// Three ranks own two cells each of a ring, and keep a ghost of the cell on either side.
func Example() {
	err := embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
		first := 2 * world.Rank()
		f, err := starforest.FromGlobal(ctx, world, 2, []int{(first + 5) % 6, (first + 2) % 6})
		if err != nil {
			return err
		}
		cells := []int{10 * first, 10 * (first + 1), 0, 0}
		owned, ghosts := cells[:2], cells[2:]
		if err := starforest.Broadcast(ctx, f, owned, ghosts, collectives.Replace); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println("owned", owned, "ghosts", ghosts)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: owned [0 10] ghosts [50 20]
}

// Each rank reserves a stretch of an array whose length rank 0 keeps.
func ExampleFetchAndOp() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		f, err := starforest.FromGlobal(ctx, world, 1, []int{0})
		if err != nil {
			return err
		}
		wanted, length, offset := []int{10 + world.Rank()}, []int{0}, []int{0}
		if err := starforest.FetchAndOp(ctx, f, wanted, length, offset, collectives.Sum); err != nil {
			return err
		}
		offsets, err := collectives.Gather(ctx, world, 0, offset[0])
		if world.Rank() == 0 {
			fmt.Println("offsets", offsets, "length", length[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: offsets [0 10 21 33] length 46
}
