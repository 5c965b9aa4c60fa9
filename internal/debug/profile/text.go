package profile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// The text leaves out the cheapest lines to fit a screen.
const (
	screenLines   = 24
	screenColumns = 120
	fewestLines   = 5
	shownRanks    = 3
)

// Text returns the report for a terminal.
func (r *Report) Text() []byte {
	opening := slices.Concat(r.statements(), r.Notes, []string{"", r.heading() + ": " + r.words(), ""})
	ranks := r.rankTable()
	room := screenLines - len(ranks) - len([]string{"header", "more", "gap"})
	for _, line := range opening {
		room -= 1 + len(line)/screenColumns
	}
	shown := min(len(r.Lines), max(room, fewestLines))

	var b bytes.Buffer
	b.WriteString(strings.Join(opening, "\n") + "\n")
	if shown > 0 {
		lines := [][]string{lineColumns}
		for _, l := range r.Lines[:shown] {
			lines = append(lines, r.cells(l))
		}
		writeTable(&b, lines)
		if rest := r.Lines[shown:]; len(rest) > 0 {
			sum := 0.0
			for _, l := range rest {
				sum += l.Waiting + l.Moving
			}
			fmt.Fprintf(&b, "and %s, with %s of the time, which a .html or .json profile lists\n", fault.Count(len(rest), "more line"), percent(sum, r.total()))
		}
		b.WriteByte('\n')
	}
	writeTable(&b, ranks)
	return b.Bytes()
}

// rankTable has the ranks that compute longest, and the one that computes least.
func (r *Report) rankTable() [][]string {
	ranks := slices.SortedStableFunc(slices.Values(r.Ranks), func(a, b *Rank) int { return cmp.Compare(b.Computing, a.Computing) })
	if len(ranks) > shownRanks+1 {
		ranks = append(ranks[:shownRanks], ranks[len(ranks)-1])
	}
	table := [][]string{{"rank", "node", "computing", "waiting", "moving", "waited for"}}
	for _, rank := range ranks {
		table = append(table, []string{
			fmt.Sprint(rank.Rank), r.nodeName(rank.Node), seconds(rank.Computing), seconds(rank.Waiting), seconds(rank.Moving), seconds(rank.WaitedFor),
		})
	}
	return table
}

// writeTable shortens the cells of the widest column, and so on, until the rows fit the screen.
func writeTable(b *bytes.Buffer, table [][]string) {
	const gap = 2
	widths := make([]int, len(table[0]))
	for _, cells := range table {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	excess := gap*(len(widths)-1) - screenColumns
	for _, width := range widths {
		excess += width
	}
	for range max(excess, 0) {
		widths[slices.Index(widths, slices.Max(widths))]--
	}

	w := tabwriter.NewWriter(b, 0, 0, gap, ' ', 0)
	fmt.Fprintln(w, strings.ToUpper(strings.Join(table[0], "\t")))
	for _, cells := range table[1:] {
		for i, cell := range cells {
			if text, head := []rune(cell), widths[i]/2; len(text) > widths[i] { // a line's number is at its end
				cells[i] = string(text[:head]) + "…" + string(text[len(text)-(widths[i]-head-1):])
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // to memory
}
