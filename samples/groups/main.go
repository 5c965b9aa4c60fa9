// Groups carves a job into communicators that only one rank knows of.
//
//	groups [-ranks N] [-seed S]
//
// Rank 0 links the ranks at random and finds the connected components of that graph. One call
// makes each component a communicator, whose ranks then work among themselves. Then rank 0 adds
// links, and the job regroups.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("groups: ")
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or 12)")
	seed := flag.Uint64("seed", 1, "draw the links from the seed `S`")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	}
	if *ranks == 0 && os.Getenv("TROUPE_RANKS") == "" {
		*ranks = 12
	}
	err := embedded.Run(context.Background(), *ranks, func(ctx context.Context, world *topology.Comm) error {
		return run(ctx, world, *seed, os.Stdout)
	})
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *topology.Comm, seed uint64, stdout io.Writer) error {
	rng := rand.New(rand.NewPCG(seed, 0))
	var links [][2]int
	for range 2 {
		var groups [][]int // known to rank 0 alone
		if world.Rank() == 0 {
			for range world.Size() / 2 {
				links = append(links, [2]int{rng.IntN(world.Size()), rng.IntN(world.Size())})
			}
			groups = components(world.Size(), links)
		}

		group, err := world.Partition(ctx, 0, groups)
		if err != nil {
			return err
		}
		report, err := rollCall(ctx, group, world.Rank())
		if err != nil {
			return err
		}
		group.Free() // optional: a communicator that is dropped goes too

		reports, err := collectives.Gather(ctx, world, 0, report)
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			if _, err := fmt.Fprintf(stdout, "links %v\n%s", links, strings.Join(reports, "")); err != nil {
				return err
			}
		}
	}
	return nil
}

// rollCall is a group's own work. Its first rank returns a line about it.
func rollCall(ctx context.Context, group *topology.Comm, worldRank int) (string, error) {
	members, err := collectives.Gather(ctx, group, 0, worldRank)
	if err != nil || group.Rank() != 0 {
		return "", err
	}
	return fmt.Sprintf("  group of %d: %v\n", group.Size(), members), nil
}

// components returns the connected components of a graph on n vertices, each in ascending order.
func components(n int, links [][2]int) [][]int {
	neighbors := make([][]int, n)
	for _, l := range links {
		neighbors[l[0]] = append(neighbors[l[0]], l[1])
		neighbors[l[1]] = append(neighbors[l[1]], l[0])
	}
	var all [][]int
	seen := make([]bool, n)
	for v := range n {
		if seen[v] {
			continue
		}
		seen[v] = true
		component := []int{v}
		for i := 0; i < len(component); i++ {
			for _, u := range neighbors[component[i]] {
				if !seen[u] {
					seen[u] = true
					component = append(component, u)
				}
			}
		}
		slices.Sort(component)
		all = append(all, component)
	}
	return all
}
