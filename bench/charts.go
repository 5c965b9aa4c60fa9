package main

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"math"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"

	"github.com/troupe/troupe/bench/internal/timing"
)

// A curve is one side's times in one case.
type curve struct {
	name   string
	side   int
	dashes int
	points plotter.XYs
}

// drawCharts draws those charts whose layouts were measured.
func drawCharts(dir string, measured map[string]*results) error {
	var bySize, byRanks []*curve
	if r := measured["sizes"]; r != nil {
		for _, row := range r.rows {
			bySize = extend(bySize, r, row, row.name, row.bytes)
		}
	}
	for _, name := range []string{"1x2", "1x8", "1x64"} {
		if r := measured[name]; r != nil {
			for _, row := range r.rows {
				if row.name == "allreduce" {
					byRanks = extend(byRanks, r, row, row.label, r.layout.ranks)
				}
			}
		}
	}
	return errors.Join(
		draw(filepath.Join(dir, "time-by-size.svg"), "One process, 2 ranks", "bytes", bySize),
		draw(filepath.Join(dir, "time-by-ranks.svg"), "One process", "ranks", byRanks))
}

// extend adds a row's medians at x to the curves of a case, for troupe and its first peer.
func extend(curves []*curve, r *results, row sample, kind string, x int) []*curve {
	for side, c := range r.columns[:2] {
		times, name := c.times[row.label], kind+", "+c.name
		if len(times) == 0 {
			continue
		}
		i := slices.IndexFunc(curves, func(c *curve) bool { return c.name == name })
		if i < 0 {
			i, curves = len(curves), append(curves, &curve{name: name, side: side, dashes: len(curves) / 2})
		}
		curves[i].points = append(curves[i].points, plotter.XY{X: float64(x), Y: timing.Median(times)})
	}
	return curves
}

func draw(path, title, across string, curves []*curve) error {
	if len(curves) == 0 || len(curves[0].points) < 2 {
		return nil
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, across, "microseconds (lower is better)"
	p.X.Scale, p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.LogScale{}, plot.LogTicks{Prec: -1}
	p.Legend.Top, p.Legend.Left = true, true
	p.Add(plotter.NewGrid())
	var ticks plot.ConstantTicks
	for _, point := range curves[0].points {
		ticks = append(ticks, plot.Tick{Value: point.X, Label: fmt.Sprint(int(point.X))})
	}
	p.X.Tick.Marker = ticks

	colors := []color.Color{color.RGBA{0, 94, 184, 255}, color.RGBA{213, 94, 0, 255}}
	for _, c := range curves {
		slices.SortFunc(c.points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		line, marks, err := plotter.NewLinePoints(c.points)
		if err != nil {
			return err
		}
		line.Color, line.Width, line.Dashes = colors[c.side], 1.5, plotutil.Dashes(c.dashes)
		marks.Color, marks.Shape = colors[c.side], plotutil.Shape(c.dashes)
		p.Add(line, marks)
		p.Legend.Add(c.name, line, marks)
	}
	// Left to itself the plot ends the last label at the very edge, where a wider font is cut off.
	p.X.Max *= math.Pow(p.X.Max/p.X.Min, 0.08)
	return p.Save(6.5*vg.Inch, 4*vg.Inch, path)
}
