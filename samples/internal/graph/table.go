package graph

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// A table collects the rows of an edge list or CSV file, and numbers their labels in order of
// first appearance.
//
// Almost any text is a valid table, so a title, a total or a missing header would pass for an
// edge. If the format was only guessed, the table looks for the traces of such rows.
type table struct {
	format  Format
	guessed bool
	line    int // the row being added; after an error, the row at fault
	rows    int64
	edges   edges

	labels  []string
	numbers map[int64]int32  // vertices labelled with a plain whole number, the usual and fast case
	words   map[string]int32 // the others, by normal form

	header     []string // the names of the two columns, if there is a header
	headerLine int
	warnings   []string
	respelled  []respelling
	wordy      struct { // about the rows with a label that is no number
		rows     int64
		first    string
		line     int
		lastRow  int64
		before   int32 // the number of vertices before the last such row
		repeated bool  // some such label is in two rows
	}
}

// A respelling is a label such as "12.0" or "1.2e1".
type respelling struct {
	label string
	value int64
	line  int
}

func newTable(format Format, guessed bool) *table {
	return &table{format: format, guessed: guessed, numbers: map[int64]int32{}, words: map[string]int32{}}
}

func (t *table) add(from, to []byte) error {
	if len(t.labels) > maxVertices-2 {
		return fmt.Errorf("more than %d vertices", maxVertices)
	}
	from, err := t.label(from)
	if err == nil {
		to, err = t.label(to)
	}
	if err != nil {
		return err
	}
	t.rows++
	t.wordy.before = int32(len(t.labels))
	return t.edges.add(t.vertex(from), t.vertex(to))
}

func (t *table) vertex(label []byte) int32 {
	next := int32(len(t.labels))
	if n, ok := whole(label); ok && (label[0] != '0' || len(label) == 1) {
		v, known := t.numbers[n]
		if known {
			return v
		}
		t.numbers[n] = next
		t.labels = append(t.labels, string(label))
		return next
	}

	key := normalForm(label)
	v, known := t.words[string(key)]
	if !known {
		v = next
		t.words[string(key)] = v
		t.labels = append(t.labels, string(label))
		if n, ok := respelledWhole(t.labels[v]); ok {
			t.respelled = append(t.respelled, respelling{t.labels[v], n, t.line})
		}
	}
	if w := &t.wordy; !w.repeated && !isNumber(t.labels[v]) {
		w.repeated = v < w.before
		if w.rows == 0 {
			w.first, w.line = t.labels[v], t.line
		}
		if w.lastRow != t.rows {
			w.lastRow = t.rows
			w.rows++
		}
	}
	return v
}

// normalForm is the same for labels that look the same: "é" may be one character or two, and a
// space may be a no-break one.
func normalForm(label []byte) []byte {
	if !slices.ContainsFunc(label, func(c byte) bool { return c >= 0x80 }) {
		return label
	}
	return bytes.ReplaceAll(norm.NFC.Bytes(label), []byte("\u00a0"), []byte(" "))
}

func isNumber(label string) bool {
	return strings.ContainsAny(label, "0123456789") && strings.Trim(label, "0123456789+-.,eE \u00a0") == ""
}

func respelledWhole(label string) (int64, bool) {
	if !isNumber(label) || !strings.ContainsAny(label, ".eE") {
		return 0, false
	}
	x, err := strconv.ParseFloat(label, 64)
	return int64(x), err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53
}

// doubt returns the error for a likely fault on a line, or nil if the user named the format.
func (t *table) doubt(line int, format string, args ...any) error {
	if !t.guessed {
		return nil
	}
	t.line = line
	return fmt.Errorf("%s; or give -format %s to read the file as it stands", fmt.Sprintf(format, args...), t.format)
}

func (t *table) graph() (*Graph, error) {
	if t.rows == 0 {
		return nil, errors.New("the file has no edges")
	}
	if err := t.firstDoubt(); err != nil {
		return nil, err
	}
	g := t.edges.graph(len(t.labels), Names{labels: t.labels})
	if t.guessed {
		t.warnOfLookalikes()
		g.Warnings = t.warnings
	}
	return g, nil
}

// typewriter undoes a word processor's punctuation.
var typewriter = strings.NewReplacer("‘", "'", "’", "'", "“", `"`, "”", `"`, "–", "-", "—", "-")

// warnOfLookalikes names the first two labels that may be one, typed in two ways.
func (t *table) warnOfLookalikes() {
	seen := make(map[string]string, len(t.words))
	for _, label := range t.labels {
		if isNumber(label) {
			continue
		}
		key := strings.ToLower(strings.TrimSuffix(typewriter.Replace(norm.NFKC.String(label)), "."))
		if other, alike := seen[key]; alike {
			t.warnings = append(t.warnings, fmt.Sprintf("%s and %s are nearly the same, and are read as two vertices", show(other), show(label)))
			return
		}
		seen[key] = label
	}
}

func (t *table) firstDoubt() error {
	for _, name := range t.header {
		if _, recurs := t.words[string(normalForm([]byte(name)))]; recurs {
			return t.doubt(t.headerLine, "%s names a column here and a vertex below: "+
				"start the file with the header Source,Target, and have it only once", show(name))
		}
	}
	for _, r := range t.respelled {
		if _, both := t.numbers[r.value]; both {
			return t.doubt(r.line, "%s and \"%d\" are one number but two labels: spell them alike", show(r.label), r.value)
		}
	}
	if w := t.wordy; w.rows > 0 && !w.repeated && 2*w.rows <= t.rows {
		return t.doubt(w.line, "%s stands among vertices that are numbers: remove the line if it is no edge", show(w.first))
	}
	if last := t.labels[t.wordy.before:]; t.rows > 1 && len(last) > 0 && strings.EqualFold(last[0], "total") {
		return t.doubt(t.line, "%s is only in the last row: remove the line if it is no edge", show(last[0]))
	}
	return nil
}

// columnNames are the pairs of names that mark a header and choose its columns, best first.
var columnNames = [][2]string{{"source", "target"}, {"from", "to"}, {"src", "dst"}}

func namedColumns(row []string, pairs [][2]string) (from, to int, ok bool) {
	for _, pair := range pairs {
		if from, to = column(row, pair[0]), column(row, pair[1]); from >= 0 && to >= 0 {
			return from, to, true
		}
	}
	return 0, 1, false
}

func column(row []string, name string) int {
	return slices.IndexFunc(row, func(cell string) bool {
		return strings.EqualFold(strings.Trim(cell, "#% \t\u00a0"), name)
	})
}
