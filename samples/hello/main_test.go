package main

import (
	"context"
	"log"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func Example() {
	ctx := context.Background()
	node, err := embedded.Start(ctx, embedded.Config{Bus: natsbus.Config{Node: "laptop"}})
	if err == nil {
		err = topology.Run(ctx, node.System(), 3, hello)
	}
	if err == nil {
		err = node.Close(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// hello from rank 0 of 3 on laptop
	// hello from rank 1 of 3 on laptop
	// hello from rank 2 of 3 on laptop
}
