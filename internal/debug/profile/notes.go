package profile

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/timing"
)

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// noteGaps says what the report does not cover.
func (r *Report) noteGaps(parts []timing.Part) {
	var missing, cut []int
	gave := make([]bool, len(r.Nodes))
	for _, p := range parts {
		if gave[p.Node] = true; !p.Ended {
			cut = append(cut, p.Node)
		}
	}
	for node := range gave {
		if !gave[node] {
			missing = append(missing, node)
		}
	}
	if missing != nil {
		r.note("the profile lacks %s: lost, or not asked for a profile", r.someNodes(missing))
	}
	if cut != nil {
		r.note("the profile of %s stops early: the process ended before its ranks did", r.someNodes(cut))
	}
	if slices.ContainsFunc(r.Lines, func(l *Line) bool { return l.Site == unfinished && l.Most > r.Seconds/2 }) {
		r.note(`ranks seem to have been stuck: while the job runs, "troupe why" says where, and for whom they wait`)
	}
}

func (r *Report) someNodes(nodes []int) string {
	if len(nodes) == 1 {
		return "node " + r.nodeName(nodes[0])
	}
	return "node " + r.nodeName(nodes[0]) + " and " + fault.Count(len(nodes)-1, "other")
}

// busy reports whether a link has had the traffic, all through the job, that makes one direct.
func (r *Report) busy(l *Link) bool {
	const messages, bytes, shortest = 16, 64 << 10, 4 // a second, for so many seconds
	span := max(r.Seconds, shortest)
	return float64(l.Messages) >= messages*span || float64(l.Bytes) >= bytes*span
}

// noteRelayed says why busy links are not direct, for the two reasons that affect the most bytes.
func (r *Report) noteRelayed() {
	type group struct {
		first           *Link
		links           int
		messages, bytes int64
	}
	var groups []*group
	for _, l := range r.Links {
		if l.Direct || l.Reason == "" || !r.busy(l) {
			continue
		}
		i := slices.IndexFunc(groups, func(g *group) bool { return g.first.Reason == l.Reason })
		if i < 0 {
			i, groups = len(groups), append(groups, &group{first: l})
		}
		g := groups[i]
		g.links, g.messages, g.bytes = g.links+1, g.messages+l.Messages, g.bytes+l.Bytes
	}
	for _, g := range groups[:min(len(groups), 2)] {
		r.note("%s went through NATS, with %s in %s; %s: %s", fault.Count(g.links, "busy link"),
			fault.Bytes(g.bytes), fault.Count(g.messages, "message"), r.ends(g.first), printable.Text(g.first.Reason))
	}
}
