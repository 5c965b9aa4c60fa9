// Hello is the smallest troupe program: every rank says who and where it is.
//
//	go run ./samples/hello -ranks 4
//	troupe run -nodes 2 ./hello
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

func main() {
	size := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	flag.Parse()
	if err := embedded.Run(context.Background(), *size, hello); err != nil {
		fmt.Fprintln(os.Stderr, "hello:", err)
		os.Exit(1)
	}
}

func hello(_ context.Context, world *topology.Comm) error {
	_, err := fmt.Printf("hello from rank %d of %d on %s\n", ranks.Current(), world.Size(), world.Node(world.Rank()))
	return err
}
