package graph

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strings"
)

// headBytes is how much of a file is looked at to tell its format.
const headBytes = 64 << 10

var (
	matrixMarketStart = regexp.MustCompile(`(?i)\A\s*%+ ?MatrixMarket\b`)
	dimacsStart       = regexp.MustCompile(`(?i)\A(\s*[c%#].*\n)*\s*p[ \t]+[a-z]+[ \t]+\d+[ \t]+\d+[ \t]*(\n|\z)`)

	// A line is delimited if a separator comes before two words are complete: "1,2" and
	// "New York, Boston" are, and "1 2 0,5" is not.
	delimited = regexp.MustCompile(`\A("[^"]*"|[^\t"]*[^\s\d"][^\t"]*|[^\s"]*) *[,;|]`)
)

// detect trusts a format's own signature first, then the file's extension, then its shape.
func detect(name string, head []byte) Format {
	head = wholeLines(head)
	switch {
	case matrixMarketStart.Match(head):
		return MatrixMarket
	case dimacsStart.Match(head):
		return DIMACS
	}
	switch filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")) {
	case ".mtx":
		return MatrixMarket
	case ".graph", ".mgraph", ".metis", ".chaco":
		return METIS
	case ".col", ".clq", ".gr", ".dimacs":
		return DIMACS
	case ".csv":
		return CSV
	}
	if _, named := findSeparator(head); named {
		return CSV
	}
	if l := newLines(bytes.NewReader(head)); l.nextData() && isDelimited(l.rest) {
		return CSV
	}
	if shapedLikeMETIS(head) {
		return METIS
	}
	return EdgeList
}

// isDelimited reports whether commas, semicolons or bars part a line's first two columns.
func isDelimited(line []byte) bool {
	if bytes.IndexByte(line, '\t') >= 0 || bytes.IndexByte(line, '{') >= 0 { // NetworkX appends {attributes}
		return false
	}
	return delimited.Match(line)
}

// wholeLines drops the last line of a head that may end in the middle of one.
func wholeLines(head []byte) []byte {
	if last := bytes.LastIndexByte(head, '\n'); len(head) == headBytes && last >= 0 {
		return head[:last+1]
	}
	return head
}

// shapedLikeMETIS reports whether the first line could count the rest, and the rest are not the
// even columns of an edge list. A wrong yes ends in an error, as the counts will not add up.
func shapedLikeMETIS(head []byte) bool {
	l := newLines(bytes.NewReader(head))
	if !l.nextData() {
		return false
	}
	columns := len(bytes.Fields(l.rest))
	h, err := readMETISHeader(l)
	if err != nil {
		return false
	}
	var rows int64
	uneven := false
	for ; l.nextData(); rows++ {
		uneven = uneven || len(bytes.Fields(l.rest)) != columns
		if rows == h.vertices || h.readRow(l, func(int32) error { return nil }) != nil {
			return false
		}
	}
	rings := rows == h.vertices && h.edges == h.vertices // two neighbours each, so even columns
	return uneven || rings
}
