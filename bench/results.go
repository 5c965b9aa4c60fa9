package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/bench/internal/timing"
)

// results are one layout's measurements.
type results struct {
	layout  layout
	columns []*column // troupe first
	rows    []sample  // the first of each case
}

// A column is one side's times, by case.
type column struct {
	side
	times map[string][]float64
	err   error // why it stopped, or never ran
}

func (r *results) add(c *column, samples []sample) error {
	for _, s := range samples {
		i := slices.IndexFunc(r.rows, func(row sample) bool { return row.label == s.label })
		if i < 0 {
			r.rows = append(r.rows, s)
		} else if r.rows[i].result != s.result {
			return fmt.Errorf("%s gave %q, but another run gave %q", s.label, s.result, r.rows[i].result)
		}
		c.times[s.label] = append(c.times[s.label], s.microseconds)
	}
	return nil
}

// table returns the results as Markdown that also reads well in a terminal.
func (r *results) table(cpus int) string {
	ours := r.columns[0]
	header, mean := []string{"case", ours.name}, []string{"geometric mean", ""}
	var rows [][]string
	for _, row := range r.rows {
		rows = append(rows, []string{row.label, spread(ours.times[row.label])})
	}

	notes, crowded := "", false
	for _, c := range r.columns {
		if c.err != nil {
			notes += fmt.Sprintf("- %s: %v\n", c.name, c.err)
		}
		if c == ours || len(c.times) == 0 {
			continue
		}
		logs, compared := 0.0, 0
		for i, row := range r.rows {
			cell := ""
			if a, b := ours.times[row.label], c.times[row.label]; len(a) > 0 && len(b) > 0 {
				ratio := timing.Median(b) / timing.Median(a)
				logs, compared, cell = logs+math.Log(ratio), compared+1, figure(ratio)
			}
			rows[i] = append(rows[i], spread(c.times[row.label]), cell)
		}
		header, mean = append(header, c.name, "ratio"), append(mean, "", "")
		if compared > 0 {
			mean[len(mean)-1] = figure(math.Exp(logs / float64(compared)))
		}
		notes += fmt.Sprintf("- Target against %s: %s.\n", c.name, c.target)
		crowded = crowded || c.mpi && r.layout.ranks > cpus
	}
	if crowded {
		notes += fmt.Sprintf("- Open MPI runs %d processes on %d CPUs here and pays for switching between them; "+
			"its authors advise against that.\n", r.layout.ranks, cpus)
	}
	title := fmt.Sprintf("### %s (`%s`)\n\n", r.layout.title, r.layout.name)
	if len(rows) == 0 {
		return title + notes
	}
	return title + markdown(header, append(rows, mean)) + "\n" + notes
}

func spread(times []float64) string {
	if len(times) == 0 {
		return ""
	}
	median := timing.Median(times)
	if len(times) == 1 {
		return figure(median)
	}
	return fmt.Sprintf("%s ±%2.0f%%", figure(median), 50*(slices.Max(times)-slices.Min(times))/median)
}

// figure prints three digits at least, and no exponent.
func figure(x float64) string {
	decimals := 0
	for scaled := x; scaled < 99.95 && decimals < 4; scaled *= 10 {
		decimals++
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

// markdown aligns the first column left, and the others right.
func markdown(header []string, rows [][]string) string {
	rule := make([]string, len(header))
	rows = append([][]string{header, rule}, rows...)
	widths := make([]int, len(header))
	for i := range header {
		for _, row := range rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
		rule[i] = strings.Repeat("-", widths[i]-1) + ":"
	}
	rule[0] = strings.Repeat("-", widths[0])
	widths[0] = -widths[0]

	var b strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&b, "| %*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}
