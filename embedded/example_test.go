package embedded_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func ExampleRun() {
	err := embedded.Run(context.Background(), 2, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 1 {
			return topology.Send(ctx, world, 0, 0, "hello")
		}
		text, status, err := topology.Recv[string](ctx, world, topology.AnySource, 0)
		fmt.Println(text, "from rank", status.Source)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello from rank 1
}

// One process serves NATS, and another uses it.
func ExampleStart() {
	ctx := context.Background()
	host, err := embedded.Start(ctx, embedded.Config{Listen: "127.0.0.1:0", Token: "a long random text"})
	if err != nil {
		log.Fatal(err)
	}
	guest, err := embedded.Start(ctx, embedded.Config{URL: host.URL(), Token: "a long random text"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(guest.Conn().Status())
	fmt.Println(guest.Close(ctx), host.Close(ctx))
	// Output:
	// CONNECTED
	// <nil> <nil>
}
