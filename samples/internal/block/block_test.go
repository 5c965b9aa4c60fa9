package block

import (
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/samples/internal/graph"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// check compares a block with the graph that it should be a part of.
func check(b *Block, rank int, g *graph.Graph) error {
	for v := range b.Owned {
		if r, i := b.Owner(int32(b.First + v)); r != rank || i != v {
			return fmt.Errorf("vertex %d of rank %d has the owner %d, %d", v, rank, r, i)
		}
		var row []int32
		owned, ghosts := b.Split(v)
		for _, u := range owned {
			row = append(row, int32(b.First)+u)
		}
		for _, u := range ghosts {
			vertex := b.Ghosts[int(u)-b.Owned]
			row = append(row, vertex)
			if r, _ := b.Owner(vertex); r == rank || (r > rank) != (u >= b.Higher) {
				return fmt.Errorf("ghost %d of rank %d is on rank %d, but Higher is %d", u, rank, r, b.Higher)
			}
		}
		slices.Sort(row)
		if want := g.Neighbors(b.First + v); !slices.Equal(row, want) {
			return fmt.Errorf("vertex %d has neighbours %v, want %v", b.First+v, row, want)
		}
	}
	return nil
}

func TestBlocksAreTheGraph(t *testing.T) {
	const n = 3
	text := "p edge 27 54\n"
	for v := range n * n * n {
		for _, stride := range []int{1, n, n * n} {
			if v/stride%n < n-1 {
				text += fmt.Sprintln("e", v+1, v+1+stride)
			}
		}
	}
	g, err := graph.Read(t.Context(), strings.NewReader(text), "cube", graph.DIMACS)
	if err != nil {
		t.Fatal(err)
	}
	for _, ranks := range []int{1, 4, 30} {
		troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
			scattered, err := Scatter(ctx, world, g)
			if err != nil {
				return err
			}
			if err := check(scattered, world.Rank(), g); err != nil {
				return err
			}
			built, err := Grid(n, world.Rank(), ranks)
			if err != nil {
				return err
			}
			return check(built, world.Rank(), g)
		})
	}
}

func TestBadCommandLines(t *testing.T) {
	for line, cause := range map[string]string{
		"-grid 0":          "1 to 710",
		"-grid 3000000":    "1 to 710",
		"-grid 5 a.mtx":    "not both",
		"a.mtx -grid 5":    "after the flags",
		"-format csv":      "needs a file",
		"-format xml file": graph.Formats,
	} {
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		if err := new(Input).Parse(flags, strings.Fields(line)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", line, err, cause)
		}
	}
}
