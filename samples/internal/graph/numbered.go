package graph

// This file has the formats whose header counts the vertices, which are numbered from 1.

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var fromOne = Names{base: 1}

// size is what a header claims. Nothing is allocated for it until the file has borne it out.
type size struct{ vertices, edges int64 }

func readSize(l *lines) (s size, err error) {
	if s.vertices, err = l.count("the number of vertices"); err != nil {
		return s, err
	}
	if s.edges, err = l.count("the number of edges"); err != nil {
		return s, err
	}
	return s, s.check()
}

func (s size) check() error {
	switch {
	case s.vertices > maxVertices:
		return fmt.Errorf("the header claims %d vertices; the limit is %d", s.vertices, maxVertices)
	case s.edges > maxEdges:
		return fmt.Errorf("the header claims %d edges; the limit is %d", s.edges, maxEdges)
	case s.vertices-2*s.edges > maxIsolated:
		return fmt.Errorf("the header claims %d vertices for %s; at most %d may be isolated",
			s.vertices, counted(s.edges, "edges"), maxIsolated)
	}
	return nil
}

var singular = map[string]string{"edges": "edge", "entries": "entry", "neighbours": "neighbour", "vertices": "vertex"}

// counted words a number of the things that a header counts.
func counted(n int64, what string) string {
	if n == 1 {
		what = singular[what]
	}
	return fmt.Sprint(n, " ", what)
}

func cutOff(found, claimed int64, what string) error {
	return fmt.Errorf("the file is cut off: it ends after %d of the header's %s", found, counted(claimed, what))
}

func tooMany(claimed int64, what string) error {
	return fmt.Errorf("more than the header's %s", counted(claimed, what))
}

// readEdge adds the edge between the line's next two vertices.
func readEdge(l *lines, vertices int64, e *edges) error {
	u, err := l.vertex(vertices)
	if err != nil {
		return err
	}
	v, err := l.vertex(vertices)
	if err != nil {
		return err
	}
	return e.add(u, v)
}

// skipNumbers passes n values or weights.
func skipNumbers(l *lines, n int64, what string) error {
	for range n {
		w := l.word()
		if len(w) == 0 {
			return fmt.Errorf("the line ends where %s should be", what)
		}
		if len(bytes.Trim(w, "0123456789+-.,eEdD")) > 0 { // the value is not needed: spare the parse
			if _, err := strconv.ParseFloat(string(w), 64); err != nil {
				return fmt.Errorf("want %s, got %s", what, show(w))
			}
		}
	}
	return nil
}

func readMatrixMarket(l *lines) (*Graph, error) {
	var values int64 // after each entry's row and column
	for len(l.rest) == 0 || isComment(l.rest) {
		if matrixMarketStart.Match(l.rest) {
			banner := strings.Fields(strings.ToLower(string(l.rest)))
			switch {
			case !slices.Contains(banner, "coordinate"):
				return nil, errors.New("only a matrix in coordinate form is a graph")
			case slices.Contains(banner, "complex"):
				values = 2
			case !slices.Contains(banner, "pattern"):
				values = 1
			}
		}
		if !l.next() {
			return nil, errors.New("the file is cut off: it ends before the line with the matrix's size")
		}
	}

	var dims [3]int64
	for i, what := range []string{"the number of rows", "the number of columns", "the number of entries"} {
		var err error
		if dims[i], err = l.count(what); err != nil {
			return nil, err
		}
	}
	if dims[0] != dims[1] {
		return nil, fmt.Errorf("the matrix is %d by %d; only a square one is a graph", dims[0], dims[1])
	}
	s := size{vertices: dims[0], edges: dims[2]}
	if err := s.check(); err != nil {
		return nil, err
	}

	var e edges
	for found := range s.edges {
		if !l.nextData() {
			return nil, cutOff(found, s.edges, "entries")
		}
		if err := readEdge(l, s.vertices, &e); err != nil {
			return nil, err
		}
		if err := skipNumbers(l, values, "the entry's value"); err != nil {
			return nil, err
		}
	}
	if l.nextData() {
		return nil, tooMany(s.edges, "entries")
	}
	return e.graph(int(s.vertices), fromOne), nil
}

func readDIMACS(l *lines) (*Graph, error) {
	var (
		s      size
		sized  bool
		e      edges
		found  int64
		excess int // the line of the first edge beyond the header's
	)
	for l.nextData() {
		var err error
		word := l.word()
		switch kind := word[0] | 0x20; { // in lower case
		case kind == 'c':
		case len(word) > 1 || !strings.ContainsRune("peanvdx", rune(kind)):
			err = fmt.Errorf("want a line that starts with c, p, e or a, got %s", show(word))
		case kind == 'p' && sized:
			err = errors.New("a second p line")
		case kind == 'p':
			l.word() // the problem's name says nothing about the graph
			s, err = readSize(l)
			sized = true
		case !sized:
			err = errors.New(`want "p edge VERTICES EDGES" before this line`)
		case kind == 'e' || kind == 'a': // the other kinds describe vertices
			if found++; found == s.edges+1 {
				excess = l.line
			}
			err = readEdge(l, s.vertices, &e)
		}
		if err != nil {
			return nil, err
		}
	}
	if !sized {
		return nil, errors.New(`the file is cut off: it ends before "p edge VERTICES EDGES"`)
	}
	if found < s.edges {
		return nil, cutOff(found, s.edges, "edges")
	}
	g := e.graph(int(s.vertices), fromOne)
	if int64(g.Edges()) > s.edges { // some files list both directions and count them once
		l.line = excess
		return nil, tooMany(s.edges, "edges")
	}
	return g, nil
}

type metisHeader struct {
	size
	vertexWeights int64 // numbers before a row's neighbours
	edgeWeights   int64 // numbers after each neighbour
}

// readMETISHeader reads "vertices edges [fmt [ncon]]". The three digits of fmt announce vertex
// sizes, ncon weights a vertex, and edge weights.
func readMETISHeader(l *lines) (h metisHeader, err error) {
	if h.size, err = readSize(l); err != nil || len(l.rest) == 0 {
		return h, err
	}
	word := l.word()
	format, ok := whole(word)
	if !ok || format > 111 || len(bytes.Trim(word, "01")) > 0 {
		return h, fmt.Errorf("want a fmt of up to three digits 0 or 1, got %s", show(word))
	}
	ncon := int64(1)
	if len(l.rest) > 0 {
		if ncon, err = l.count("the number of weights a vertex"); err != nil {
			return h, err
		}
	}
	if len(l.rest) > 0 {
		return h, fmt.Errorf("the header goes on after four numbers, with %s", show(l.rest))
	}
	h.vertexWeights = format/100 + format/10%10*max(ncon, 1)
	h.edgeWeights = format % 10
	return h, nil
}

func (h metisHeader) readRow(l *lines, neighbor func(int32) error) error {
	if len(l.rest) == 0 {
		return nil
	}
	if err := skipNumbers(l, h.vertexWeights, "a vertex weight"); err != nil {
		return err
	}
	for len(l.rest) > 0 {
		u, err := l.vertex(h.vertices)
		if err != nil {
			return err
		}
		if err := skipNumbers(l, h.edgeWeights, "an edge weight"); err != nil {
			return err
		}
		if err := neighbor(u); err != nil {
			return err
		}
	}
	return nil
}

func readMETIS(l *lines) (*Graph, error) {
	if !l.nextData() {
		return nil, errors.New(`the file is cut off: it ends before "VERTICES EDGES"`)
	}
	headerLine := l.line
	h, err := readMETISHeader(l)
	if err != nil {
		return nil, err
	}

	var (
		e                  edges
		rows, ends, toSelf int64
	)
	add := func(u int32) error {
		if int64(u) == rows {
			toSelf++
		} else {
			ends++
		}
		return e.add(int32(rows), u)
	}
	for rows < h.vertices && l.next() {
		if isComment(l.rest) {
			continue
		}
		if err := h.readRow(l, add); err != nil {
			return nil, err
		}
		rows++
	}

	// Each edge is listed at both ends. Writers differ on whether a self-loop counts.
	complete := ends <= 2*h.edges && 2*h.edges <= ends+2*toSelf
	switch {
	case rows < h.vertices-1, rows < h.vertices && !complete: // an empty last row needs no line end
		return nil, cutOff(rows, h.vertices, "vertices")
	case l.nextData():
		return nil, tooMany(h.vertices, "vertices")
	case !complete:
		return nil, fmt.Errorf("the rows list %s, not the %d for the header's %s: "+
			"the file is cut off, or its header is wrong", counted(ends, "neighbours"), 2*h.edges, counted(h.edges, "edges"))
	}
	g := e.graph(int(h.vertices), fromOne)
	if int64(g.Edges()) > h.edges {
		l.line = headerLine
		return nil, fmt.Errorf("the header claims %s, but the rows have %d, some listed at one end only",
			counted(h.edges, "edges"), g.Edges())
	}
	return g, nil
}
