package graph

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// A Format is a way to write a graph down. It is a [flag.Value].
type Format string

// The formats. Any of them may be gzipped.
const (
	Auto         Format = ""         // found from the file's content and name
	MatrixMarket Format = "mtx"      // a square coordinate matrix, whose stored entries are the edges
	METIS        Format = "metis"    // a line of neighbours for each vertex
	DIMACS       Format = "dimacs"   // a "p" line, then "e" or "a" lines
	EdgeList     Format = "edgelist" // two labels a line, as SNAP and KONECT have them
	CSV          Format = "csv"      // a header, then columns Source and Target, or else the first two
)

// Formats lists the names that [Format.Set] takes.
const Formats = "mtx, metis, dimacs, edgelist or csv"

func (f Format) String() string { return string(f) }

// Set chooses the format by name.
func (f *Format) Set(name string) error {
	switch format := Format(strings.ToLower(name)); format {
	case MatrixMarket, METIS, DIMACS, EdgeList, CSV:
		*f = format
		return nil
	default:
		return errors.New("want " + Formats)
	}
}

// An Error says where and why a file is not a graph.
type Error struct {
	File   string
	Line   int    // from 1
	Format Format // what the file was taken for, if that was a guess
	Err    error
}

func (e *Error) Error() string {
	s := fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
	if e.Format != Auto {
		s += fmt.Sprintf(" (read as %s)", e.Format)
	}
	return s
}

func (e *Error) Unwrap() error { return e.Err }

// ReadFile is [Read] on a file, or on standard input if path is "-".
func ReadFile(ctx context.Context, path string, format Format) (*Graph, error) {
	if path == "-" {
		return Read(ctx, os.Stdin, "standard input", format)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(ctx, f, path, format)
}

// Read reads a graph from r, which is called name. Its errors are of type *[Error].
//
// With [Auto], an edge list or CSV file that looks damaged, or like something else, is refused.
// Naming its format has it read as it stands.
func Read(ctx context.Context, r io.Reader, name string, format Format) (*Graph, error) {
	failure := &Error{File: name, Line: 1}
	src, err := newText(ctx, r)
	if err != nil {
		failure.Err = err
		return nil, failure
	}
	in := bufio.NewReaderSize(src, headBytes)
	head, _ := in.Peek(headBytes) // src keeps the error
	guessed := format == Auto

	var g *Graph
	switch {
	case len(head) < headBytes && len(bytes.TrimSpace(head)) == 0:
		err = errors.New("the file is empty")
	case bytes.IndexByte(head, 0) >= 0:
		failure.Line += bytes.Count(head[:bytes.IndexByte(head, 0)], newline)
		err = errors.New("a NUL byte: this is not text; unpack the file, or save it as UTF-8")
	default:
		if guessed {
			format = detect(name, head)
			failure.Format = format
		}
		g, failure.Line, err = parse(in, head, format, guessed)
	}

	// A stream that broke explains whatever was made of its last bytes.
	if src.err != nil && !errors.Is(src.err, io.EOF) {
		return nil, &Error{File: name, Line: src.lines + 1, Err: src.err}
	}
	if err != nil {
		failure.Err = err
		return nil, failure
	}
	for i, warning := range g.Warnings {
		g.Warnings[i] = name + ": " + warning
	}
	return g, nil
}

// parse returns the graph, or a line and what is wrong there.
func parse(in io.Reader, head []byte, format Format, guessed bool) (g *Graph, line int, err error) {
	if format == CSV {
		t := newTable(CSV, guessed)
		g, err = t.readCSV(in, head)
		return g, max(t.line, 1), err
	}
	l := newLines(in)
	switch format {
	case MatrixMarket:
		g, err = readMatrixMarket(l)
	case METIS:
		g, err = readMETIS(l)
	case DIMACS:
		g, err = readDIMACS(l)
	default:
		t := newTable(EdgeList, guessed)
		g, err = t.readEdgeList(l)
		return g, max(t.line, 1), err
	}
	return g, l.line, err
}
