package actor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

type Visits struct{ byPage map[string]int }

func (v *Visits) Add(_ context.Context, page string) (int, error) {
	v.byPage[page]++
	return v.byPage[page], nil
}

// Every replica of a service runs this. They share the eight ranks, and each can call all of them.
func ExampleName() {
	ctx := context.Background()
	node, err := embedded.Start(ctx, embedded.Config{}) // a service would use embedded.FromEnv
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close(ctx)

	pool, err := actor.SpawnPool(ctx, node.System(), 8, func(context.Context) (*Visits, error) {
		return &Visits{map[string]int{}}, nil
	}, actor.Name("visits"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(actor.Ask(ctx, pool.ByKey("/home"), (*Visits).Add, "/home"))

	// So can any NATS client.
	reply, err := node.Conn().RequestWithContext(ctx, fmt.Sprintf("troupe.to.visits.%d.Add", pool.ByKey("/home").Rank()), []byte(`"/home"`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(reply.Data))
	// Output:
	// 1 <nil>
	// 2
}
