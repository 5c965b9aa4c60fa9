package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"gonum.org/v1/gonum/graph/network"
	"gonum.org/v1/gonum/graph/simple"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// randomGraph writes a graph with hubs and isolated vertices, and returns gonum's scores for it.
func randomGraph(t *testing.T, vertices, edges int) (block.Input, map[int64]float64) {
	t.Helper()
	rng := rand.New(rand.NewPCG(3, 4))
	g := simple.NewDirectedGraph()
	for v := range vertices {
		g.AddNode(simple.Node(v))
	}
	text := fmt.Sprintln("p edge", vertices, edges)
	for range edges {
		v := 1 + rng.IntN(vertices-1)
		u := rng.IntN(1 + rng.IntN(v))
		g.SetEdge(g.NewEdge(simple.Node(u), simple.Node(v)))
		g.SetEdge(g.NewEdge(simple.Node(v), simple.Node(u)))
		text += fmt.Sprintln("e", u+1, v+1)
	}
	path := filepath.Join(t.TempDir(), "random.col")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return block.Input{File: path}, network.PageRankSparse(g, damping, 1e-12)
}

func TestAgreesWithGonum(t *testing.T) {
	for _, c := range []struct{ vertices, edges, ranks int }{{300, 500, 1}, {300, 500, 5}, {4, 2, 6}} {
		input, want := randomGraph(t, c.vertices, c.edges)
		troupetest.Run(t, c.ranks, func(ctx context.Context, world *topology.Comm) error {
			b, _, err := input.Load(ctx, world)
			if err != nil {
				return err
			}
			scores, _, err := pageRank(ctx, world, b)
			if err != nil {
				return err
			}
			for v := range b.Owned {
				if want := want[int64(b.First+v)]; !(math.Abs(scores[v]-want) <= 1e-9) {
					return fmt.Errorf("vertex %d has %.12f, and gonum says %.12f", b.First+v, scores[v], want)
				}
			}
			return nil
		})
	}
}

func TestPrintsTheTopTen(t *testing.T) {
	input, scores := randomGraph(t, 100, 400)
	want := slices.SortedFunc(maps.Keys(scores), func(u, v int64) int { return cmp.Compare(scores[v], scores[u]) })[:10]
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		var stdout strings.Builder
		if err := run(ctx, world, input, &stdout); err != nil || world.Rank() != 0 {
			return err
		}
		lines := strings.Split(strings.TrimSpace(stdout.String()), "\n")[1:]
		if !slices.EqualFunc(lines, want, func(line string, v int64) bool { return strings.HasSuffix(line, fmt.Sprint(" ", v+1)) }) {
			return fmt.Errorf("got\n%swant, counted from 0, %v", &stdout, want)
		}
		return nil
	})
}
