// Hello is a user's first program.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func main() {
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		sum, err := collectives.AllReduce(ctx, world, world.Rank(), collectives.Sum)
		if world.Rank() == 0 {
			fmt.Println("the ranks add up to", sum)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
