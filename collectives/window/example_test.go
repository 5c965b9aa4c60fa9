package window_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// Each rank owns two cells of a ring, and pulls the cell on either side of them.
func Example() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		rank, size := world.Rank(), world.Size()
		cells := []int{10 * rank, 10*rank + 1}
		w, err := window.New(ctx, world, cells)
		if err != nil {
			return err
		}

		ghosts := make([]int, 2)
		w.Get(ghosts[:1], (rank+size-1)%size, 1)
		w.Get(ghosts[1:], (rank+1)%size, 0)
		if err := w.Fence(ctx); err != nil {
			return err
		}
		if rank == 0 {
			fmt.Println(ghosts[0], cells, ghosts[1])
		}
		return w.Close(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 31 [0 1] 10
}

// Ranks draw tasks from a counter on rank 0, which works too.
func ExampleFetchAndOp() {
	const tasks = 100
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		w, err := window.New(ctx, world, make([]int, 1))
		if err != nil {
			return err
		}
		sum := 0
		for {
			task, err := window.FetchAndOp(ctx, w, 1, 0, 0, window.Sum)
			if err != nil {
				return err
			}
			if task >= tasks {
				break
			}
			sum += task * task
		}
		if err := w.Close(ctx); err != nil {
			return err
		}
		if sum, err = collectives.AllReduce(ctx, world, sum, collectives.Sum); world.Rank() == 0 {
			fmt.Println(sum)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 328350
}
