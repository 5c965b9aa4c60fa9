package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/troupe/troupe/actor"
)

// run writes a row for each point, in order. It is a host itself, and so needs no workers.
func run(ctx context.Context, sys *actor.System, slots int, g grid, out, status io.Writer) error {
	if g.days < 1 {
		return fmt.Errorf("-days is %d: give 1 or more", g.days)
	}
	pool, err := join(ctx, sys, slots)
	if err != nil {
		return err
	}
	rows := csv.NewWriter(out)
	defer rows.Flush()
	if err := rows.Write([]string{"contact", "recovery", "peak", "peak_day", "infected"}); err != nil {
		return err
	}
	progress := newBar(status, g.size())
	for r, err := range actor.Map(ctx, pool, Model.Simulate, g.points) {
		if err == nil {
			err = rows.Write([]string{number(r.Contact), number(r.Recovery), number(r.Peak), number(r.PeakDay), number(r.Infected)})
		}
		if err != nil {
			return fmt.Errorf("point %d: %w", progress.done+1, err)
		}
		progress.advance()
	}
	rows.Flush()
	return rows.Error()
}

func number(x float64) string { return strconv.FormatFloat(x, 'g', 9, 64) }

// A grid makes its points one by one, so that memory does not go by their number.
type grid struct {
	contact, recovery axis
	days              int
}

func (g grid) size() int64 { return int64(g.contact.count) * int64(g.recovery.count) }

func (g grid) points(yield func(Point) bool) {
	for i := range g.contact.count {
		for j := range g.recovery.count {
			if !yield(Point{g.contact.at(i), g.recovery.at(j), g.days}) {
				return
			}
		}
	}
}

// An axis is evenly spaced values, both ends included. It is a flag.Value.
type axis struct {
	from, to float64
	count    int
}

func (a *axis) at(i int) float64 { return a.from + (a.to-a.from)*float64(i)/float64(max(a.count-1, 1)) }

func (a *axis) String() string { return fmt.Sprintf("%v:%v:%d", a.from, a.to, a.count) }

func (a *axis) Set(text string) error {
	const mostPoints = 1e8
	_, err := fmt.Sscanf(text+"\n", "%g:%g:%d\n", &a.from, &a.to, &a.count)
	if err != nil || a.count < 1 || a.count > mostPoints || !(math.Min(a.from, a.to) >= 0 && math.Max(a.from, a.to) <= fastestRate) {
		return fmt.Errorf("give two rates from 0 to %d and a count from 1 to %d, as in 0.1:0.5:20", fastestRate, int(mostPoints))
	}
	return nil
}

// A bar shows progress at each whole percent: in place on a terminal, and otherwise line by line.
type bar struct {
	out         io.Writer
	done, total int64
	inPlace     bool
}

func newBar(out io.Writer, total int64) *bar {
	b := &bar{out: out, total: total}
	if f, ok := out.(*os.File); ok {
		info, err := f.Stat()
		b.inPlace = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return b
}

func (b *bar) advance() {
	const width = 40
	b.done++
	percent := 100 * b.done / b.total
	if percent == 100*(b.done-1)/b.total {
		return
	}
	end := "\n"
	if b.inPlace && b.done < b.total {
		end = "\r"
	}
	fmt.Fprintf(b.out, "[%-*s] %3d%% %d/%d%s", width, strings.Repeat("#", int(percent)*width/100), percent, b.done, b.total, end)
}
