package profile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// The text leaves out the cheapest lines to fit a screen.
const (
	screenLines   = 24
	screenColumns = 100
	fewestLines   = 5
	shownRanks    = 3
	widestCell    = 24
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

func writeTable(b *bytes.Buffer, table [][]string) {
	w := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ToUpper(strings.Join(table[0], "\t")))
	for _, cells := range table[1:] {
		for i, cell := range cells {
			if text := []rune(cell); len(text) > widestCell { // a line's number is at its end
				cells[i] = string(text[:widestCell/2]) + "…" + string(text[len(text)-widestCell/2+1:])
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // to memory
}
