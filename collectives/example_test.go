package collectives_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// Rank 0 deals out the work, and all ranks learn the total.
func Example() {
	err := embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
		var work [][]string
		if world.Rank() == 0 {
			work = [][]string{{"to", "be"}, {"or"}, {"not", "to", "be"}}
		}
		words, err := collectives.Scatter(ctx, world, 0, work)
		if err != nil {
			return err
		}
		total, err := collectives.AllReduce(ctx, world, len(words), collectives.Sum)
		if err == nil && world.Rank() == 2 {
			fmt.Println(words, "of", total)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [not to be] of 6
}

// An Op need not commute: values are combined in the order of their ranks.
func ExampleCombine() {
	path := collectives.Combine(func(a, b string) string { return a + "/" + b })
	err := embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
		all, err := collectives.Reduce(ctx, world, 0, fmt.Sprint(world.Rank()), path)
		if err == nil && world.Rank() == 0 {
			fmt.Println(all)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 0/1/2/3
}

// Each rank finds where its items start in a global numbering.
func ExampleExScan() {
	items := []int{5, 2, 4}
	err := embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
		first, err := collectives.ExScan(ctx, world, items[world.Rank()], collectives.Sum)
		if err == nil && world.Rank() == 2 {
			fmt.Println("rank 2 starts at", first)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: rank 2 starts at 7
}

func ExampleMaxLoc() {
	load := []float64{0.3, 0.9, 0.4}
	err := embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
		mine := collectives.Located[float64]{Value: load[world.Rank()], Index: world.Rank()}
		worst, err := collectives.AllReduce(ctx, world, mine, collectives.MaxLoc)
		if err == nil && world.Rank() == 0 {
			fmt.Println("rank", worst.Index, "has load", worst.Value)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: rank 1 has load 0.9
}
