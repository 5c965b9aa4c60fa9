package profile

import (
	"bytes"
	_ "embed"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
)

//go:embed profile.css
var style string

const shownLinks = 32

// A page is written without html/template, which every program that runs a job would have to link.
type page struct{ bytes.Buffer }

// add formats markup. It escapes every argument that is a string.
func (p *page) add(markup string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = html.EscapeString(keepOrder(text))
		}
	}
	fmt.Fprintf(p, markup+"\n", args...)
}

// keepOrder ends each stretch of right-to-left letters with a left-to-right mark, so that a name in such
// a script does not take in the numbers and brackets that follow it.
func keepOrder(text string) string {
	var b strings.Builder
	open := false
	for _, r := range text + "\n" {
		switch {
		case unicode.In(r, unicode.Hebrew, unicode.Arabic, unicode.Syriac, unicode.Thaana, unicode.Nko, unicode.Adlam):
			open = true
		case open && r != ' ' && !unicode.IsMark(r):
			b.WriteRune('\u200e')
			open = false
		}
		b.WriteRune(r)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

// HTML returns the report as one page, which has no script and loads nothing.
func (r *Report) HTML() []byte {
	p := new(page)
	p.add(`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">`)
	p.add(`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`)
	p.add(`<title>%s: troupe profile</title>`, printable.Text(r.Job))
	p.WriteString("<style>\n" + style + "</style>\n")

	p.add(`<header><p class="dim">%s</p><h1>%s</h1>`, r.heading(), r.Verdict)
	for _, text := range r.statements()[1:] {
		p.add(`<p class="finding">%s</p>`, text)
	}
	for _, text := range r.Notes {
		p.add(`<p class="note">%s</p>`, text)
	}
	p.bar(r.Split, r.total())
	p.add(`<p class="legend"><span><i class="computing"></i>%s computing</span><span><i class="waiting"></i>%s waiting for a late rank</span><span><i class="moving"></i>%s moving data</span></p></header><main>`,
		percent(r.Computing, r.total()), percent(r.Waiting, r.total()), percent(r.Moving, r.total()))
	r.drawRanks(p)
	r.drawFlows(p)
	r.drawLines(p)
	r.drawLinks(p)
	p.add(`</main></html>`)
	return p.Bytes()
}

func (p *page) bar(s Split, whole float64) {
	p.add(`<div class="bar" role="img" aria-label="%s"><i class="computing" style="width:%.2f%%"></i><i class="waiting" style="width:%.2f%%"></i><i class="moving" style="width:%.2f%%"></i></div>`,
		s.words(), 100*fraction(s.Computing, whole), 100*fraction(s.Waiting, whole), 100*fraction(s.Moving, whole))
}

func (p *page) header(columns []string) {
	p.add(`<div class="scroll"><table><tr>`)
	for _, column := range columns {
		p.add(`<th>%s</th>`, column)
	}
	p.add(`</tr>`)
}

// drawRanks gives each block of ranks the bar of one of them, so that no outlier is lost in a mean.
func (r *Report) drawRanks(p *page) {
	p.add(`<section id="ranks"><h2>Each rank's time</h2>`)
	if r.BlockSize > 1 {
		p.add(`<p class="dim">Of each %d ranks, the one that waits least.</p>`, r.BlockSize)
	}
	const fewRanks = 16
	p.add(`<div class="ranks" data-dense="%t"><div class="dim"><span>rank</span><span></span><span>waited for</span></div>`, len(r.Ranks) > fewRanks)
	for i, block := range slices.Collect(slices.Chunk(r.Ranks, r.BlockSize)) {
		rank := best(block, func(rank *Rank) float64 { return -rank.Waiting })
		named := slices.ContainsFunc(r.Findings, func(f Finding) bool { return slices.Contains(f.Ranks, rank.Rank) })
		p.add(`<div data-named="%t" data-labelled="%t" title="rank %d on %s: %s computing, %s waiting, %s moving data; others waited %s for it"><span>%d</span>`,
			named, named || i%4 == 0, rank.Rank, r.nodeName(rank.Node), seconds(rank.Computing), seconds(rank.Waiting), seconds(rank.Moving), seconds(rank.WaitedFor), rank.Rank)
		p.bar(rank.Split, r.Seconds)
		p.add(`<span>%s</span></div>`, seconds(rank.WaitedFor))
	}
	p.add(`</div></section>`)
}

// drawFlows draws a row for each sender and a column for each receiver.
func (r *Report) drawFlows(p *page) {
	p.add(`<section id="flows"><h2>Who sends to whom</h2>`)
	defer p.add(`</section>`)
	if len(r.Flows) == 0 {
		p.add(`<p class="dim">No rank has sent to a single other. Broadcasts and reductions are not drawn.</p>`)
		return
	}
	most := max(best(r.Flows, func(f Flow) float64 { return float64(f.Bytes) }).Bytes, 1)
	p.add(`<p class="dim">Senders down, receivers across. The strongest is %s.</p>`, fault.Bytes(most))

	const side, margin = 400.0, 44.0
	blocks := (r.Size + r.BlockSize - 1) / r.BlockSize
	cell := side / float64(blocks)
	at := func(rank int) float64 { return margin + cell*float64(rank/r.BlockSize) }
	p.add(`<svg viewBox="0 24 %[1]g %[2]g" role="img" aria-label="bytes from each rank to each"><rect class="well" x="%[3]g" y="%[3]g" width="%[4]g" height="%[4]g"/>`, side+margin+16, side+margin-20, margin, side)
	for block := 0; block < blocks; block += (blocks + 7) / 8 {
		rank := block * r.BlockSize
		p.add(`<text x="%.1[1]f" y="%[2]g" text-anchor="middle">%[3]d</text><text x="%[2]g" y="%.1[4]f" text-anchor="end">%[3]d</text>`, at(rank)+cell/2, margin-6, rank, at(rank)+cell/2+4)
	}
	for _, f := range r.Flows {
		p.add(`<rect x="%.2f" y="%.2f" width="%.2f" height="%.2f" opacity="%.2f"><title>%s to %s: %s in %s</title></rect>`,
			at(f.To), at(f.From), cell*0.96, cell*0.96, 0.2+0.8*math.Sqrt(float64(f.Bytes)/float64(most)),
			r.block(f.From), r.block(f.To), fault.Bytes(f.Bytes), fault.Count(f.Messages, "message"))
	}
	p.add(`</svg>`)
}

func (r *Report) block(first int) string {
	if last := min(first+r.BlockSize, r.Size) - 1; last > first {
		return fmt.Sprintf("ranks %d-%d", first, last)
	}
	return fmt.Sprintf("rank %d", first)
}

func (r *Report) drawLines(p *page) {
	if len(r.Lines) == 0 {
		return
	}
	p.add(`<section id="lines"><h2>Calls</h2><p class="dim">Least, mean and most are one rank's time at the line. Waiting and moving are shares of all ranks' time.</p>`)
	p.header(append(slices.Clone(lineColumns), ""))
	for _, l := range r.Lines {
		p.add(`<tr>`)
		for _, cell := range r.cells(l) {
			p.add(`<td>%s</td>`, cell)
		}
		p.add(`<td>`)
		p.bar(Split{Waiting: l.Waiting, Moving: l.Moving}, r.Lines[0].Waiting+r.Lines[0].Moving)
		p.add(`</td></tr>`)
	}
	p.add(`</table></div></section>`)
}

func (r *Report) drawLinks(p *page) {
	if len(r.Links) == 0 {
		return
	}
	p.add(`<section id="links"><h2>Links between nodes</h2>`)
	if len(r.Links) > shownLinks {
		p.add(`<p class="dim">The busiest %d of %d.</p>`, shownLinks, len(r.Links))
	}
	p.header([]string{"from", "to", "messages", "bytes", "best round trip", "best rate", "path"})
	for _, l := range r.Links[:min(len(r.Links), shownLinks)] {
		trip, speed, path := "-", "-", "-"
		if l.RoundTrip > 0 {
			trip = seconds(l.RoundTrip)
		}
		if l.Rate > 0 {
			speed = rate(l.Rate)
		}
		if l.Direct {
			path = "direct"
		} else if l.Reason != "" {
			path = "NATS: " + printable.Text(l.Reason)
		}
		p.add(`<tr><td>%s</td><td>%s</td><td>%d</td><td>%s</td><td>%s</td><td>%s</td><td>%s</td></tr>`,
			r.nodeName(l.From), r.nodeName(l.To), l.Messages, fault.Bytes(l.Bytes), trip, speed, path)
	}
	p.add(`</table></div></section>`)
}
