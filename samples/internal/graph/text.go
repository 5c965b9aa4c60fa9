package graph

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine holds the METIS row of a vertex with seven million neighbours.
const maxLine = 64 << 20

var newline = []byte{'\n'}

// text is a file unpacked, and with "\n" for every kind of line end.
type text struct {
	ctx     context.Context
	r       io.Reader
	afterCR bool
	lines   int   // line ends delivered
	length  int   // of the line being delivered
	err     error // final
}

func newText(ctx context.Context, r io.Reader) (*text, error) {
	in := bufio.NewReaderSize(r, headBytes)
	r = in
	magic, err := in.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		if r, err = gzip.NewReader(in); err != nil {
			return nil, explain(err)
		}
	}
	return &text{ctx: ctx, r: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}, nil
}

func explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the gzip stream is cut off: %w", err)
	}
	return err
}

func (t *text) Read(p []byte) (int, error) {
	if t.err == nil {
		t.err = context.Cause(t.ctx)
	}
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.r.Read(p)
	p, t.err = t.endLinesAlike(p[:n]), explain(err)

	if last := bytes.LastIndexByte(p, '\n'); last >= 0 {
		t.lines += bytes.Count(p, newline)
		t.length = len(p) - last - 1
	} else if t.length += len(p); t.length > maxLine {
		t.err = fmt.Errorf("a line of more than %d MiB", maxLine>>20)
	}
	return len(p), t.err
}

func (t *text) endLinesAlike(p []byte) []byte {
	if !t.afterCR && bytes.IndexByte(p, '\r') < 0 {
		return p
	}
	out := p[:0]
	for _, c := range p {
		switch {
		case c == '\r':
			out = append(out, '\n')
		case c != '\n' || !t.afterCR:
			out = append(out, c)
		}
		t.afterCR = c == '\r'
	}
	return out
}

// lines hands out text line by line and word by word, without allocating.
type lines struct {
	scanner *bufio.Scanner
	line    int    // the current line's number
	rest    []byte // what is left of it, from its next word on
}

func newLines(r io.Reader) *lines {
	s := bufio.NewScanner(r)
	s.Buffer(make([]byte, headBytes), 2*maxLine) // text enforces the limit, and keeps the errors
	return &lines{scanner: s}
}

// next moves to the next line, and reports whether there is one.
func (l *lines) next() bool {
	if !l.scanner.Scan() {
		return false
	}
	l.line++
	l.rest = skipBlanks(l.scanner.Bytes())
	return true
}

// nextData is next, past blank lines and comments.
func (l *lines) nextData() bool {
	for l.next() {
		if len(l.rest) > 0 && !isComment(l.rest) {
			return true
		}
	}
	return false
}

// word takes the line's next word, which is empty at its end.
func (l *lines) word() (w []byte) {
	w, l.rest = cutWord(l.rest)
	return w
}

// count takes a whole number; what names it in errors.
func (l *lines) count(what string) (int64, error) {
	w := l.word()
	if n, ok := whole(w); ok {
		return n, nil
	}
	switch {
	case len(w) == 0:
		return 0, fmt.Errorf("the line ends where %s should be", what)
	case len(bytes.Trim(w, "0123456789")) == 0:
		return 0, fmt.Errorf("%s is too large for %s", show(w), what)
	}
	return 0, fmt.Errorf("want %s, got %s", what, show(w))
}

// vertex takes one of the vertices 1 to n, and returns it counted from 0.
func (l *lines) vertex(n int64) (int32, error) {
	v, err := l.count("a vertex number")
	if err == nil && (v < 1 || v > n) {
		err = fmt.Errorf("vertex %d is not within 1 to %d", v, n)
	}
	return int32(v - 1), err
}

func isComment(line []byte) bool {
	return len(line) > 0 && (line[0] == '%' || line[0] == '#' && !isErrorCell(line))
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func skipBlanks(s []byte) []byte {
	for len(s) > 0 && isBlank(s[0]) {
		s = s[1:]
	}
	return s
}

func cutWord(s []byte) (word, rest []byte) {
	end := 0
	for end < len(s) && !isBlank(s[end]) {
		end++
	}
	return s[:end], skipBlanks(s[end:])
}

// whole parses up to 18 digits, which cannot overflow.
func whole(s []byte) (n int64, ok bool) {
	if len(s) == 0 || len(s) > 18 {
		return 0, false
	}
	for _, c := range s {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = 10*n + int64(c-'0')
	}
	return n, true
}

// show quotes the start of a piece of input, for an error.
func show[S string | []byte](s S) string { return fmt.Sprintf("%.40q", s) }
