package graph

import (
	"bytes"
	"fmt"
	"regexp"
)

// The comments in which SNAP and KONECT count a file's edges.
var (
	snapCount   = regexp.MustCompile(`\A# Nodes: \d+ Edges: (\d+)\s*\z`)
	konectKind  = regexp.MustCompile(`\A% (sym|asym|bip) \w+\s*\z`)
	konectCount = regexp.MustCompile(`\A% (\d+) \d+ \d+\s*\z`)
)

func (t *table) readEdgeList(l *lines) (*Graph, error) {
	claimed, more, err := t.readComments(l)
	if err != nil {
		return nil, err
	}
	firstLine := l.line
	from, to := 0, 1
	var cells [][]byte
	if more && t.guessed {
		var row []string
		for _, cell := range splitRow(nil, l.rest, len(l.rest)) {
			row = append(row, string(cell))
		}
		var named bool
		if from, to, named = namedColumns(row, columnNames); named {
			t.header, t.headerLine = []string{row[from], row[to]}, l.line
			more = l.nextData()
		}
	}

	need := max(from, to) + 1
	first := tabsOf(l)
	for ; more; more = l.nextData() {
		t.line = l.line
		cells = splitRow(cells[:0], l.rest, need)
		if len(cells) < need || len(cells[from]) == 0 || len(cells[to]) == 0 {
			return nil, fmt.Errorf("want two vertices, got %s", show(l.rest))
		}
		if err := t.add(cells[from], cells[to]); err != nil {
			return nil, err
		}
		if t.rows == 2 || first.count > 1 {
			err = t.compare(first, tabsOf(l))
		}
		if err != nil {
			return nil, err
		}
	}

	t.line = l.line
	if t.rows < claimed {
		err = t.doubt(l.line, "%v: fetch it again", cutOff(t.rows, claimed, "edges"))
	} else if t.startsWithCounts() {
		err = t.doubt(firstLine, "this line seems to count the vertices and edges: remove it")
	}
	if err != nil {
		return nil, err
	}
	return t.graph()
}

// tabs is how tabs part a row.
type tabs struct {
	line, count int
	hole        bool // one of its first two cells is empty
}

func tabsOf(l *lines) tabs {
	row, tab := l.scanner.Bytes(), []byte{'\t'}
	first, rest, parted := bytes.Cut(row, tab)
	second, _, _ := bytes.Cut(rest, tab)
	return tabs{l.line, bytes.Count(row, tab), parted && (len(skipBlanks(first)) == 0 || len(skipBlanks(second)) == 0)}
}

// compare looks for a title or an empty cell. Tabs may also indent or align, so one row cannot tell.
func (t *table) compare(first, row tabs) error {
	switch {
	case first.count > 1 && first.count == row.count && first.hole != row.hole:
		if first.hole {
			row = first
		}
		return t.doubt(row.line, "an empty cell stands for a vertex: fill it in, or remove the line if it is no edge")
	case first.count == 0 && row.count > 0 && t.wordy.line == first.line:
		return t.doubt(first.line, "%s stands above rows that tabs part: remove the line if it is a title", show(t.wordy.first))
	}
	return nil
}

// readComments moves to the first row, and returns how many rows the comments promise.
func (t *table) readComments(l *lines) (claimed int64, more bool, err error) {
	count := snapCount
	for l.next() {
		if len(l.rest) > 0 && !isComment(l.rest) {
			return claimed, true, nil
		}
		if m := count.FindSubmatch(l.rest); m != nil {
			claimed, _ = whole(m[1])
		}
		if m := konectKind.FindSubmatch(l.rest); m != nil {
			count = konectCount
			if string(m[1]) == "bip" {
				err = t.doubt(l.line, "a bipartite graph numbers each column apart: give the two sides different labels")
			}
		}
		if err != nil {
			return 0, false, err
		}
	}
	return claimed, false, nil
}

// startsWithCounts reports whether the first row is the number of vertices and of further rows.
// In a short file that is too likely to be chance.
func (t *table) startsWithCounts() bool {
	if t.rows <= 10 || len(t.labels) < 2 {
		return false
	}
	vertices, _ := whole([]byte(t.labels[0]))
	rest, _ := whole([]byte(t.labels[1]))
	if rest != t.rows-1 || len(t.words) > 0 {
		return false
	}
	for n := range t.numbers {
		if n > vertices && n != rest {
			return false
		}
	}
	return true
}

// splitRow appends a line's first n columns to cells. Blanks part them, but a label may hold
// spaces if it is quoted or if the line has tabs or commas to part it by.
func splitRow(cells [][]byte, line []byte, n int) [][]byte {
	first, rest := cutWord(line)
	second, _ := cutWord(rest)
	_, isFirst := whole(first)
	_, isSecond := whole(second)
	separators := " \t"
	switch {
	case isFirst && isSecond && n == 2:
		return append(cells, first, second)
	case bytes.IndexByte(bytes.TrimSpace(line), '\t') >= 0:
		separators = "\t"
	case isDelimited(line):
		separators = ",;|"
	}

	for len(line) > 0 && len(cells) < n {
		var cell []byte
		quoted := false
		if line[0] == '"' {
			if inner, after, closed := bytes.Cut(line[1:], []byte{'"'}); closed {
				cell, line, quoted = inner, after, true
			}
		}
		end := bytes.IndexAny(line, separators)
		if end < 0 {
			end = len(line)
		}
		if !quoted {
			cell = line[:end]
		}
		cells = append(cells, bytes.TrimSpace(cell))
		line = skipBlanks(line[min(end+1, len(line)):])
	}
	return cells
}
