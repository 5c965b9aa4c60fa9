package graph

// This file has what spreadsheets make of a table's cells.

import (
	"bytes"
	"regexp"
	"strconv"
)

var (
	// errorCell starts with what stands in place of a formula's value, in the most used languages.
	errorCell = regexp.MustCompile(`\A(#[¡¿]?(DIV/0|NULL?O?|NUM|REF|RIF|VALUE|VALORE?|VALEUR|WERT|BEZUG|ZAHL|NOMBRE|SPILL|CALC|ERROR)!|` +
		`#¿?(NAME|NOM|NOME|NOMBRE)\?|#N/A|#N/D|#NV|Err:5\d\d)(\z|[\s,;|])`)

	scientific = regexp.MustCompile(`\A(\d)(?:[.,](\d+))?[eE]\+(\d\d?)\z`)
)

func isErrorCell(s []byte) bool {
	return len(s) > 0 && (s[0] == '#' || s[0] == 'E') && errorCell.Match(s)
}

// label returns the label that a cell stands for: "1.2E+01" is "12".
func (t *table) label(cell []byte) ([]byte, error) {
	if isErrorCell(cell) {
		return cell, t.doubt(t.line, "%s is a spreadsheet's error, not a vertex: mend that cell", show(cell))
	}
	if bytes.IndexByte(cell, '+') < 0 {
		return cell, nil
	}
	m := scientific.FindSubmatch(cell)
	if m == nil {
		return cell, nil
	}
	const shortened = 11 // from this exponent on, spreadsheets round a number unasked
	decimals := m[2]
	exponent, _ := strconv.Atoi(string(m[3]))
	switch {
	case len(bytes.TrimRight(decimals, "0")) > exponent: // no whole number
		return cell, nil
	case len(decimals) < exponent && (len(decimals) > 0 || exponent >= shortened):
		return cell, t.doubt(t.line, "%s may have lost its last digits: save the column as text, or as whole numbers", show(cell))
	}
	digits := bytes.Join([][]byte{m[1], decimals, bytes.Repeat([]byte{'0'}, exponent)}, nil)
	return digits[:1+exponent], nil
}
