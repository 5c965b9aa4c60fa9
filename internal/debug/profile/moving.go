package profile

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/timing"
)

// This file finds what makes data slow to move. It goes by the rank that suffers most, since the others
// then wait for that one.

const (
	movingShare = 0.2 // of the job's time

	tinyBytes  = 1 << 10
	tinyCalls  = 500    // of a rank at a line
	tinyGap    = 200e-6 // seconds of computing for each, beyond which they are not what holds a rank up
	largeBytes = 64 << 10

	// On a full host every call also waits for a core, so only the plainest cases count.
	crowdedTinyGap    = 20e-6
	crowdedLargeBytes = 1 << 20

	// A link is slow by its best round trip or rate, which a busy host does not spoil. It is slow
	// outright, or many times slower than the job's best.
	slowTrip, slowerTrip = 2e-3, 0.5e-3
	slowRate, slowerRate = 20 << 20, 100 << 20
	slowerRatio          = 8
	mostTrips            = 10 // that a call may take, and still be put down to its link's round trip
)

// A burden is the time that a rank spends moving data at some lines.
type burden struct {
	rank   *Rank
	moving float64
	share  float64 // of the job's time, that the lines cost
	calls  int64
	worst  row
}

// heaviest returns the greatest burden of the rows that count, and whether those rows matter.
func (r *Report) heaviest(counts func(row) bool) (most burden, matters bool) {
	all := 0.0
	for _, rank := range r.Ranks {
		b := burden{rank: rank}
		for _, row := range rank.rows {
			if !counts(row) {
				continue
			}
			b.moving, b.calls = b.moving+row.Moving.Seconds(), b.calls+row.Calls
			if row.Moving > b.worst.Moving {
				b.worst = row
			}
		}
		if all += b.moving; b.moving > most.moving {
			most = b
		}
	}
	most.share = fraction(most.moving, r.Seconds)
	// Where ranks take turns, as round a ring, each has a small part of what holds all of them up.
	if ofWork := fraction(all, r.Computing+r.Moving); ofWork >= 0.5 {
		most.share = max(most.share, min(ofWork, all/r.Seconds))
	}
	return most, most.share >= movingShare
}

func (r *Report) findMoving(host crowd) {
	gap, large := tinyGap, int64(largeBytes)
	if host.full() {
		gap, large = crowdedTinyGap*host.slowdown(), crowdedLargeBytes
	}
	slow := r.slowLinks()
	onSlowLink := func(row row) bool {
		l := r.linkOf(row.Route)
		return slow[l].narrow || slow[l].distant && row.Moving.Seconds() <= mostTrips*l.RoundTrip*float64(row.Calls)
	}

	b, linkMatters := r.heaviest(onSlowLink)
	if linkMatters {
		l := r.linkOf(b.worst.Route)
		r.addMoving(SlowLink, b, "over a slow link", fmt.Sprintf("%s, %s%s", r.ends(l), slow[l].words(l), r.slowNode(slow)))
	}
	unexplained := func(row row) bool { return row.Calls > 0 && (!linkMatters || !onSlowLink(row)) }

	b, matters := r.heaviest(func(row row) bool {
		return unexplained(row) && row.Calls >= tinyCalls && row.Bytes/row.Calls <= tinyBytes
	})
	if matters && b.rank.Computing < gap*float64(b.calls) {
		r.addMoving(TinyMessages, b, "in many tiny messages", b.worst.sizes())
	}
	b, matters = r.heaviest(func(row row) bool { return unexplained(row) && row.Bytes/row.Calls >= large })
	if matters {
		how := "in large messages"
		if b.worst.Calls == 1 {
			how = "in one large message"
		}
		r.addMoving(LargeMessages, b, how, fmt.Sprintf("%s, at %s", b.worst.sizes(), rate(float64(b.worst.Bytes)/b.worst.Moving.Seconds())))
	}
}

func (r *Report) addMoving(cause Cause, b burden, how, details string) {
	f := Finding{Cause: cause, Site: b.worst.line.Site, Ranks: []int{b.rank.Rank}, Share: b.share}
	where, route := b.worst.line.String(), b.worst.Route
	if route.From != timing.Nobody && (!b.worst.Collective || cause == SlowLink) {
		f.Ranks = []int{route.From, route.To}
		if other := r.otherEnd(b.worst); other != nil {
			where += " and " + other.String()
		}
		where += fmt.Sprintf(", from rank %d to rank %d", route.From, route.To)
	}
	f.Text = fmt.Sprintf("%s of rank %d's time is moving data %s, mostly in %s: %s", percent(b.moving, r.Seconds), b.rank.Rank, how, where, details)
	r.Findings = append(r.Findings, f)
}

// otherEnd returns the line at which the other rank of a row's route has the same messages, if that is
// another line.
func (r *Report) otherEnd(own row) *Line {
	peer := r.byRank[own.Route.From+own.Route.To-own.Rank]
	if peer == nil || own.Collective {
		return nil
	}
	rows := slices.DeleteFunc(slices.Clone(peer.rows), func(other row) bool {
		return other.Route != own.Route || other.Calls < own.Calls/2 || other.Bytes < own.Bytes/2
	})
	if len(rows) != 1 || rows[0].line == own.line {
		return nil
	}
	return rows[0].line
}

func (w row) sizes() string {
	noun := "message"
	if w.Collective {
		noun = "call"
	}
	return fault.Count(w.Calls, noun) + " of " + fault.Bytes(w.Bytes/w.Calls)
}

// linkOf returns the link between the nodes of two ranks, or nil.
func (r *Report) linkOf(route timing.Route) *Link {
	from, to := r.byRank[route.From], r.byRank[route.To]
	if from == nil || to == nil {
		return nil
	}
	return r.byEnds[timing.Route{From: from.Node, To: to.Node}]
}

// A slowness says whether a link's round trip is long, and whether its rate is low.
type slowness struct{ distant, narrow bool }

func (s slowness) words(l *Link) string {
	trip, speed := "a round trip takes "+seconds(l.RoundTrip), "data moves at "+rate(l.Rate)
	switch {
	case !s.narrow:
		return trip
	case !s.distant:
		return speed
	default:
		return trip + ", and " + speed
	}
}

func (r *Report) slowLinks() map[*Link]slowness {
	bestTrip, bestRate := slowTrip, 0.0
	for _, l := range r.Links {
		if bestRate = max(bestRate, l.Rate); l.RoundTrip > 0 {
			bestTrip = min(bestTrip, l.RoundTrip)
		}
	}
	slow := map[*Link]slowness{}
	for _, l := range r.Links {
		s := slowness{
			distant: l.RoundTrip >= min(slowTrip, max(slowerTrip, bestTrip*slowerRatio)),
			narrow:  l.Rate > 0 && l.Rate < max(slowRate, min(slowerRate, bestRate/slowerRatio)),
		}
		if s.distant || s.narrow {
			slow[l] = s
		}
	}
	return slow
}

// slowNode names the one node that several slow links have in common, if there is one.
func (r *Report) slowNode(slow map[*Link]slowness) string {
	ends := make([]int, len(r.Nodes))
	for l := range slow {
		ends[l.From]++
		ends[l.To]++
	}
	node := slices.Index(ends, len(slow))
	if node < 0 || slices.Contains(ends[node+1:], len(slow)) {
		return ""
	}
	var ranks []int
	for _, rank := range r.Ranks {
		if rank.Node == node {
			ranks = append(ranks, rank.Rank)
		}
	}
	return fmt.Sprintf("; every slow link ends at %s, which has %s", r.nodeName(node), fault.Ranks(ranks))
}

func (r *Report) ends(l *Link) string {
	if l.From == l.To {
		return "from " + r.nodeName(l.From) + " to itself"
	}
	return "from " + r.nodeName(l.From) + " to " + r.nodeName(l.To)
}
