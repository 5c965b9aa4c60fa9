package graph

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// headRows is how far down a header is looked for.
const headRows = 32

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma = separator
	c.FieldsPerRecord = -1
	c.TrimLeadingSpace = separator != '\t' // it would swallow empty cells between tabs
	return c
}

func firstRows(head []byte, separator rune) [][]string {
	c := newCSVReader(bytes.NewReader(head), separator)
	c.LazyQuotes = true
	var rows [][]string
	for len(rows) < headRows {
		row, err := c.Read()
		if err != nil {
			break
		}
		rows = append(rows, row)
	}
	return rows
}

// findSeparator returns the separator that reveals a header with known names, if one does, or
// else the one that parts the most rows.
func findSeparator(head []byte) (separator rune, named bool) {
	most := -1
	for _, candidate := range ",;\t|" {
		rows := firstRows(head, candidate)
		if _, named := findHeader(rows); named {
			return candidate, true
		}
		parted := 0
		for _, row := range rows {
			if len(row) > 1 {
				parted++
			}
		}
		if parted > most {
			separator, most = candidate, parted
		}
	}
	return separator, false
}

// findHeader returns the index of the header, or -1. It is the first row that has two cells and
// is no comment, unless a row with Source and Target shows that one to be a title.
func findHeader(rows [][]string) (index int, named bool) {
	index = -1
	for i, row := range rows {
		pairs := columnNames
		if index >= 0 {
			pairs = pairs[:1]
		}
		if _, _, named := namedColumns(row, pairs); named {
			return i, true
		}
		if index < 0 && len(filled(row)) > 1 && !isComment([]byte(row[0])) {
			index = i
		}
	}
	return index, false
}

// filled returns the indices of a row's cells that are not blank.
func filled(row []string) []int {
	var indices []int
	for i, cell := range row {
		if isFilled(cell) {
			indices = append(indices, i)
		}
	}
	return indices
}

func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" }

func (t *table) readCSV(in io.Reader, head []byte) (*Graph, error) {
	separator, _ := findSeparator(wholeLines(head))
	above, _ := findHeader(firstRows(wholeLines(head), separator))
	if above < 0 {
		return nil, errors.New("want a header of two columns or more, parted by commas, semicolons or tabs")
	}
	c := newCSVReader(in, separator)
	c.ReuseRecord = true
	c.LazyQuotes = true // as firstRows counted them; a title may hold anything
	var header []string
	for range above + 1 {
		var err error
		if header, err = t.nextRow(c); err != nil {
			return nil, err
		}
	}
	c.LazyQuotes = false
	width := len(header)
	from, to, err := t.useHeader(header)
	if err != nil {
		return nil, err
	}

	var short, lastShort int64 // how many rows lack cells, and which did last
	for {
		row, err := t.nextRow(c)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		u, v := cell(row, from), cell(row, to)
		switch {
		case u == "" && v == "":
			continue
		case u == "" || v == "":
			return nil, fmt.Errorf("want vertices in columns %s and %s, got only %s",
				show(t.header[0]), show(t.header[1]), show(u+v))
		case len(row) > width && slices.ContainsFunc(row[width:], isFilled):
			err = t.doubt(t.line, "%d cells under a header of %d: quote what contains %q", len(row), width, separator)
		case len(row) < width:
			short, lastShort = short+1, t.rows+1
		}
		if err == nil {
			err = t.add([]byte(u), []byte(v))
		}
		if err != nil {
			return nil, err
		}
	}
	if short == 1 && lastShort == t.rows && t.rows > 1 {
		if err := t.doubt(t.line, "the file is cut off: only its last row lacks cells: complete it"); err != nil {
			return nil, err
		}
	}
	return t.graph()
}

func (t *table) nextRow(c *csv.Reader) ([]string, error) {
	row, err := c.Read()
	if bad, ok := errors.AsType[*csv.ParseError](err); ok {
		t.line = bad.StartLine
		return nil, fmt.Errorf("%w: put quotes around a whole cell, and double those inside it", bad.Err)
	}
	if err == nil {
		t.line, _ = c.FieldPos(0)
	}
	return row, err
}

// useHeader returns the two columns that hold the vertices.
func (t *table) useHeader(header []string) (from, to int, err error) {
	from, to, named := namedColumns(header, columnNames)
	if columns := filled(header); !named && len(columns) > 1 { // pandas and R leave their index unnamed
		from, to = columns[0], columns[1]
	}
	t.header, t.headerLine = []string{cell(header, from), cell(header, to)}, t.line
	switch {
	case named:
	case isNumber(t.header[0]) || isNumber(t.header[1]):
		if t.guessed {
			err = fmt.Errorf("want a header, got %s and %s: give -format edgelist if they are vertices, "+
				"or -format csv if they name the columns", show(t.header[0]), show(t.header[1]))
		}
	case column(header, "source") > 0, column(header, "target") >= 0 && column(header, "target") != to:
		err = t.doubt(t.line, "the header has only one of Source and Target: name both columns")
	case len(filled(header)) > 2:
		t.warnings = append(t.warnings, fmt.Sprintf("no columns are called Source and Target, so %s and %s are read as the vertices",
			show(t.header[0]), show(t.header[1])))
	}
	return from, to, err
}

func cell(row []string, i int) string {
	if i >= len(row) {
		return ""
	}
	return strings.TrimSpace(row[i])
}
