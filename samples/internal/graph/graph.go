// Package graph reads graph files for the samples.
//
// Every file becomes a simple undirected graph: self-loops are dropped, though their vertex
// stays, and duplicate and reversed edges are merged. A file that could be meant in two ways is
// refused with the line and the cure, never guessed at.
package graph

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The limits keep vertices and positions in Graph.Adjacent within an int32.
const (
	maxVertices = math.MaxInt32 - 1
	maxEdges    = math.MaxInt32 / 2

	// maxIsolated bounds the vertices that a header may claim beyond those its edges can touch.
	// They cost memory but no input, so without it twenty bytes could ask for gigabytes.
	maxIsolated = 1 << 24
)

// A Graph has vertices 0 to Vertices()-1, in compressed sparse rows.
type Graph struct {
	Start    []int32 // the neighbours of v are Adjacent[Start[v]:Start[v+1]]
	Adjacent []int32 // ascending within a row
	Names    Names
	Warnings []string // what was read by the format's rules, but may not have been meant so
}

// Vertices returns the number of vertices.
func (g *Graph) Vertices() int { return len(g.Start) - 1 }

// Edges returns the number of undirected edges.
func (g *Graph) Edges() int { return len(g.Adjacent) / 2 }

// Neighbors returns a view of v's row.
func (g *Graph) Neighbors(v int) []int32 { return g.Adjacent[g.Start[v]:g.Start[v+1]] }

// Names says what a file calls its vertices. The zero value numbers them from 0.
type Names struct {
	base   int
	labels []string
}

// Of returns v's name. A label with a line break or another control character is quoted, so
// that it takes one line and cannot steer a terminal.
func (n Names) Of(v int) string {
	switch {
	case n.labels == nil:
		return strconv.Itoa(n.base + v)
	case strings.ContainsFunc(n.labels[v], unicode.IsControl):
		return strconv.Quote(n.labels[v])
	}
	return n.labels[v]
}

// edges collects edges as they are read. It grows with the input, never with a header's claims.
type edges [][2]int32

func (e *edges) add(u, v int32) error {
	if len(*e) == maxEdges {
		return fmt.Errorf("more than %d edges", maxEdges)
	}
	if u != v {
		*e = append(*e, [2]int32{u, v})
	}
	return nil
}

func (e edges) graph(vertices int, names Names) *Graph {
	// start[v] begins as the end of row v, and reaches its beginning as the row is filled.
	start := make([]int32, vertices+1)
	for _, edge := range e {
		start[edge[0]]++
		start[edge[1]]++
	}
	for v := range vertices {
		start[v+1] += start[v]
	}
	adjacent := make([]int32, 2*len(e))
	for _, edge := range slices.Backward(e) { // rows of a sorted file come out sorted
		u, v := edge[0], edge[1]
		start[u]--
		adjacent[start[u]] = v
		start[v]--
		adjacent[start[v]] = u
	}

	kept := 0
	for v := range vertices {
		row := adjacent[start[v]:start[v+1]]
		slices.Sort(row)
		start[v] = int32(kept)
		kept += copy(adjacent[kept:], slices.Compact(row))
	}
	start[vertices] = int32(kept)
	return &Graph{Start: start, Adjacent: adjacent[:kept], Names: names}
}
