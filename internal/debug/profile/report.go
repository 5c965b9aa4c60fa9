// Package profile makes one report of where a job's time went, from the parts that its nodes have
// recorded with package timing. It finds the causes, and writes text, JSON and HTML. It may import
// the layers up to report.
package profile

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/timing"
)

// A Report is a job's profile, and its JSON form. Times are in seconds, and ranks are the job's.
type Report struct {
	Format   int       `json:"format"`
	Verdict  string    `json:"verdict"`
	Findings []Finding `json:"findings"` // the costliest first
	Notes    []string  `json:"notes"`

	Job     string   `json:"job"`
	Size    int      `json:"size"`
	Nodes   []string `json:"nodes"`
	Failed  bool     `json:"failed"`
	Seconds float64  `json:"seconds"` // of the rank that ran longest
	Split            // over all ranks

	Lines     []*Line `json:"lines"` // the costliest first
	Ranks     []*Rank `json:"ranks"` // without those of nodes that gave no part
	BlockSize int     `json:"block_size"`
	Flows     []Flow  `json:"flows"`
	Links     []*Link `json:"links"`

	lost   map[int]bool // the nodes whose parts stop early, while others went on to the end
	byRank map[int]*Rank
	byEnds map[timing.Route]*Link // of nodes
}

// A Split divides some time.
type Split struct {
	Computing float64 `json:"computing"` // outside troupe's calls
	Waiting   float64 `json:"waiting"`   // for a late rank
	Moving    float64 `json:"moving"`    // data
}

func (s Split) total() float64 { return s.Computing + s.Waiting + s.Moving }

// A Site is a call in the user's program.
type Site struct {
	Call string `json:"call"`
	Line string `json:"line"`
	Comm string `json:"comm,omitempty"`
}

// Sites that stand for no line.
var (
	endOfJob   = Site{Call: "the end of the job"}
	unfinished = Site{Call: "unfinished calls"}
)

// String words the site, such as "allreduce on rows (cg.go:88)".
func (s Site) String() string {
	if s.Line == "" {
		return s.what()
	}
	return s.what() + " (" + printable.Text(s.Line) + ")"
}

func (s Site) what() string {
	if s.Comm == "" {
		return printable.Text(s.Call)
	}
	return printable.Text(s.Call) + " on " + printable.Text(s.Comm)
}

// A Line is all ranks' calls at one Site.
type Line struct {
	Site
	Ranks   int     `json:"ranks"` // that have called it
	Calls   int64   `json:"calls"`
	Bytes   int64   `json:"bytes"`
	Least   float64 `json:"least"` // time of one of those ranks
	Mean    float64 `json:"mean"`
	Most    float64 `json:"most"`
	Waiting float64 `json:"waiting"`
	Moving  float64 `json:"moving"`
	Late    []Late  `json:"late"` // the few ranks that were waited for longest

	late map[int]float64
}

// A Late says how long others have waited for a rank.
type Late struct {
	Rank    int     `json:"rank"`
	Seconds float64 `json:"seconds"`
}

const mostLate = 8

// A Rank is one rank's time.
type Rank struct {
	Rank int `json:"rank"`
	Node int `json:"node"` // index in Nodes
	Split
	WaitedFor float64 `json:"waited_for"` // by all others together

	rows []row
}

type row struct {
	timing.Row
	line *Line
}

// A Flow is the messages from one block of ranks to another. From and To are their first ranks.
type Flow struct {
	From     int   `json:"from"`
	To       int   `json:"to"`
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
}

// A Link is one direction between two nodes.
type Link struct {
	From      int     `json:"from"` // index in Nodes
	To        int     `json:"to"`
	Messages  int64   `json:"messages"`
	Bytes     int64   `json:"bytes"`
	Direct    bool    `json:"direct"`
	Reason    string  `json:"reason,omitempty"`     // why it is not direct
	RoundTrip float64 `json:"round_trip,omitempty"` // the fastest
	Rate      float64 `json:"rate,omitempty"`       // the most bytes a second of a large message
}

// New makes the report of one run from at least one part, and no two of a node.
func New(parts []timing.Part) *Report {
	parts = slices.SortedFunc(slices.Values(parts), func(a, b timing.Part) int { return a.Node - b.Node })
	first := parts[0]
	r := &Report{
		Format: 1, Job: first.Job, Size: max(first.Size, 1), Nodes: first.Nodes, BlockSize: timing.BlockSize(max(first.Size, 1)),
		Findings: []Finding{}, Notes: []string{}, Lines: []*Line{}, Ranks: []*Rank{}, Flows: []Flow{}, Links: []*Link{},
		lost: map[int]bool{}, byRank: map[int]*Rank{}, byEnds: map[timing.Route]*Link{},
	}
	parts = slices.DeleteFunc(parts, func(p timing.Part) bool { return !r.hasNode(p.Node) })
	r.addRanks(parts)
	r.addLines(parts)
	r.addFlows(parts)
	r.addLinks(parts)
	r.judge(parts)
	return r
}

func (r *Report) hasNode(node int) bool { return 0 <= node && node < len(r.Nodes) }

func (r *Report) nodeName(node int) string { return printable.Text(r.Nodes[node]) }

// addRanks counts all time as computing, until addLines knows better.
func (r *Report) addRanks(parts []timing.Part) {
	// The nodes that saw the end know whether the job has outlived the others.
	ended := slices.ContainsFunc(parts, func(p timing.Part) bool { return p.Ended })
	for _, p := range parts {
		if ended && !p.Ended {
			r.lost[p.Node] = true
		} else if p.Failed || !p.Ended {
			r.Failed = true
		}
		for _, t := range p.Ranks {
			rank := &Rank{Rank: t.Rank, Node: p.Node, Split: Split{Computing: t.Time.Seconds()}}
			r.byRank[t.Rank], r.Ranks, r.Seconds = rank, append(r.Ranks, rank), max(r.Seconds, rank.Computing)
		}
	}
	slices.SortFunc(r.Ranks, func(a, b *Rank) int { return a.Rank - b.Rank })
}

func (r *Report) addLines(parts []timing.Part) {
	lines := map[Site]*Line{}
	lineAt := func(site Site) *Line {
		if lines[site] == nil {
			lines[site] = &Line{Site: site, Late: []Late{}, late: map[int]float64{}}
			r.Lines = append(r.Lines, lines[site])
		}
		return lines[site]
	}
	if !r.Failed && len(r.lost) == 0 && len(parts) == len(r.Nodes) && len(r.Ranks) > 1 {
		r.addEnd(lineAt(endOfJob))
	}
	for _, p := range parts {
		for _, l := range p.Lines {
			line := lineAt(Site(l.Site))
			for _, row := range l.Rows {
				r.addRow(line, row)
			}
			for rank, waited := range l.Late {
				line.late[rank] += waited.Seconds()
			}
		}
		for _, t := range p.Ranks {
			if t.Unfinished > 0 {
				r.addRow(lineAt(unfinished), waitingRow(t.Rank, t.Unfinished))
			}
		}
	}
	r.Lines = slices.DeleteFunc(r.Lines, func(l *Line) bool { return l.Ranks == 0 })
	for _, l := range r.Lines {
		r.finishLine(l)
	}
	slices.SortFunc(r.Lines, func(a, b *Line) int {
		return cmp.Or(cmp.Compare(b.Waiting+b.Moving, a.Waiting+a.Moving), cmp.Compare(a.String(), b.String()))
	})
	for _, rank := range r.Ranks {
		r.Split = Split{r.Computing + rank.Computing, r.Waiting + rank.Waiting, r.Moving + rank.Moving}
	}
}

// addEnd has the ranks that returned early wait for the last.
func (r *Report) addEnd(end *Line) {
	last := best(r.Ranks, func(rank *Rank) float64 { return rank.Computing })
	for _, rank := range r.Ranks {
		if idle := duration(r.Seconds - rank.Computing); idle > 0 {
			rank.Computing = r.Seconds
			r.addRow(end, waitingRow(rank.Rank, idle))
		}
	}
	end.late[last.Rank] = end.Waiting
}

func waitingRow(rank int, waiting time.Duration) timing.Row {
	return timing.Row{Rank: rank, Waiting: waiting, Route: timing.Route{From: timing.Nobody, To: timing.Nobody}}
}

func (r *Report) addRow(l *Line, add timing.Row) {
	rank := r.byRank[add.Rank]
	if rank == nil {
		return
	}
	waiting, moving := add.Waiting.Seconds(), add.Moving.Seconds()
	rank.Split = Split{max(rank.Computing-waiting-moving, 0), rank.Waiting + waiting, rank.Moving + moving}
	rank.rows = append(rank.rows, row{add, l})
	if l.Ranks++; l.Ranks == 1 || waiting+moving < l.Least {
		l.Least = waiting + moving
	}
	l.Most = max(l.Most, waiting+moving)
	l.Calls, l.Bytes, l.Waiting, l.Moving = l.Calls+add.Calls, l.Bytes+add.Bytes, l.Waiting+waiting, l.Moving+moving
}

func (r *Report) finishLine(l *Line) {
	l.Mean = (l.Waiting + l.Moving) / float64(l.Ranks)
	for late, waited := range l.late {
		l.Late = append(l.Late, Late{late, waited})
		if rank := r.byRank[late]; rank != nil {
			rank.WaitedFor += waited
		}
	}
	slices.SortFunc(l.Late, func(a, b Late) int { return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), a.Rank-b.Rank) })
	l.Late = l.Late[:min(len(l.Late), mostLate)]
}

func (r *Report) addFlows(parts []timing.Part) {
	sums := map[timing.Route]Flow{}
	for _, p := range parts {
		for _, f := range p.Flows {
			sum := sums[f.Route]
			sums[f.Route] = Flow{f.From * r.BlockSize, f.To * r.BlockSize, sum.Messages + f.Messages, sum.Bytes + f.Bytes}
		}
	}
	r.Flows = slices.AppendSeq(r.Flows, maps.Values(sums))
	slices.SortFunc(r.Flows, func(a, b Flow) int { return cmp.Or(a.From-b.From, a.To-b.To) })
}

// addLinks joins the two nodes' views of each link. The sender counts, and the receiver times.
func (r *Report) addLinks(parts []timing.Part) {
	link := func(from, to int) *Link {
		ends := timing.Route{From: from, To: to}
		if r.byEnds[ends] == nil {
			r.byEnds[ends] = &Link{From: from, To: to}
			r.Links = append(r.Links, r.byEnds[ends])
		}
		return r.byEnds[ends]
	}
	for _, p := range parts {
		for _, l := range p.Links {
			if !r.hasNode(l.Peer) {
				continue
			}
			out, in := link(p.Node, l.Peer), link(l.Peer, p.Node)
			out.Messages, out.Bytes, out.Direct, out.Reason, in.Rate = l.Messages, l.Bytes, l.Direct, l.Reason, l.Rate
			if trip := l.RoundTrip.Seconds(); trip > 0 && (out.RoundTrip == 0 || trip < out.RoundTrip) {
				out.RoundTrip, in.RoundTrip = trip, trip
			}
		}
	}
	r.Links = slices.DeleteFunc(r.Links, func(l *Link) bool { return l.Messages == 0 })
	slices.SortFunc(r.Links, func(a, b *Link) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), a.From-b.From, a.To-b.To) })
}

// best returns the first of a list, which is not empty, with the highest score.
func best[T any](list []T, score func(T) float64) T {
	return slices.MaxFunc(list, func(a, b T) int { return cmp.Compare(score(a), score(b)) })
}
