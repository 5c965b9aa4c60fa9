//go:build !nolinkname

package ranks_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/ranks"
)

func Example() {
	workers := ranks.NewRegistry("workers", 4)
	err := workers.Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("first:", ranks.Current())
		return workers.Do(ctx, func(context.Context) error {
			seat, _ := ranks.Here()
			fmt.Printf("second: %+v\n", seat)
			return nil
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// first: 0
	// second: {Group:workers Rank:1 Size:4}
}

func ExampleLocal() {
	calls := ranks.NewLocal(func() int { return 0 })
	workers := ranks.NewRegistry("workers", 4)
	for range 3 {
		err := workers.Do(context.Background(), func(context.Context) error {
			*calls.Get()++
			fmt.Println("rank", ranks.Current(), "call", *calls.Get())
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("outside:", *calls.Get())
	// Output:
	// rank 0 call 1
	// rank 0 call 2
	// rank 0 call 3
	// outside: 0
}
