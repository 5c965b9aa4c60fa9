package profile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/report/timing"
)

// A Finding is one cause of lost time.
type Finding struct {
	Cause Cause `json:"cause"`
	Site
	Ranks []int   `json:"ranks"` // the late one; or the sender, if there is one, and the receiver
	Share float64 `json:"share"` // of the job's time that it costs, roughly
	Text  string  `json:"text"`
}

// A Cause sorts findings.
type Cause string

// The causes.
const (
	SlowRank      Cause = "slow_rank"
	UnevenWork    Cause = "uneven_work"
	TinyMessages  Cause = "tiny_messages"
	LargeMessages Cause = "large_messages"
	SlowLink      Cause = "slow_link"
	Waiting       Cause = "waiting" // for a reason that the profile cannot tell
)

const (
	shortestJob = 0.010 // seconds, below which starting the ranks outweighs all else

	imbalanceShare = 0.1 // of all time, that even work would save
	imbalanceRatio = 1.2 // of a rank's computing to the others'
	waitingShare   = 0.2 // of all time, if no rank computes more than the others
)

func (r *Report) judge(parts []timing.Part) {
	crowd := mostCrowded(parts)
	if r.Seconds >= shortestJob {
		r.findMoving(crowd)
		r.findImbalance()
		if len(r.Findings) == 0 && !crowd.full() {
			r.findWaiting()
		}
		slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(b.Share, a.Share) })
	}
	switch {
	case len(r.Findings) > 0:
		r.Verdict = r.Findings[0].Text
	case r.Seconds < shortestJob:
		r.Verdict = "the job took only " + seconds(r.Seconds) + ", which is too short to judge"
	default:
		r.Verdict = "no cause of lost time stands out: " + percent(r.Computing, r.total()) + " of the time is computing"
	}
	r.noteGaps(parts)
	r.noteRelayed()
	r.noteCrowd(crowd)
}

// findImbalance goes by who computes longest, among those who were waited for. The rank that was waited
// for most may only have passed another's lateness on. The ranks of lost nodes had less time, and are left out.
func (r *Report) findImbalance() {
	compared := slices.DeleteFunc(slices.Clone(r.Ranks), func(rank *Rank) bool { return r.lost[rank.Node] })
	ranks := float64(len(compared))
	if ranks < 2 {
		return
	}
	var computing float64
	for _, rank := range compared {
		computing += rank.Computing
	}
	// Each second that a rank computes beyond the mean can hold up every rank.
	cost := func(rank *Rank) float64 { return min(rank.Computing*ranks-computing, r.Waiting) }
	// Even in a ring, one neighbour waits for most of what a late rank computes beyond the mean.
	suspects := slices.DeleteFunc(slices.Clone(compared), func(rank *Rank) bool {
		return rank.WaitedFor == 0 || rank.WaitedFor < (rank.Computing-computing/ranks)/4
	})
	if len(suspects) == 0 {
		return
	}
	late := best(suspects, func(rank *Rank) float64 { return rank.Computing })
	others := (computing - late.Computing) / (ranks - 1)
	if cost(late) < imbalanceShare*r.total() || late.Computing < imbalanceRatio*others {
		return
	}
	if len(r.Findings) > 0 && late.Moving > late.Computing { // it is late for the reason found already
		return
	}

	line, opening := r.mostWaiting()
	f := Finding{Cause: SlowRank, Site: line.Site, Ranks: []int{late.Rank}, Share: cost(late) / r.total()}
	idlest := best(compared, func(rank *Rank) float64 { return -rank.Computing })
	nearly := idlest.Computing + (late.Computing-idlest.Computing)/2.5
	if slices.ContainsFunc(compared, func(rank *Rank) bool { return rank != late && rank.Computing > nearly }) {
		f.Cause = UnevenWork
		f.Text = fmt.Sprintf("%s, for rank %d: the work is uneven, and it computes %s as long as rank %d",
			opening, late.Rank, times(late.Computing, idlest.Computing), idlest.Rank)
	} else {
		f.Text = fmt.Sprintf("%s, for rank %d, which computes %s as long as the others", opening, late.Rank, times(late.Computing, others))
	}
	r.Findings = append(r.Findings, f)
}

// findWaiting explains much waiting among ranks that compute equally long.
func (r *Report) findWaiting() {
	if r.Waiting == 0 || r.Waiting < waitingShare*r.total() {
		return
	}
	line, opening := r.mostWaiting()
	f := Finding{Cause: Waiting, Site: line.Site, Ranks: []int{}, Share: r.Waiting / r.total(), Text: opening}
	if len(line.Late) > 0 {
		late := line.Late[0]
		switch f.Ranks = []int{late.Rank}; {
		case late.Seconds > line.Waiting*2/3:
			f.Text += fmt.Sprintf(", for rank %d", late.Rank)
		case !r.Failed && len(r.lost) == 0:
			f.Cause = UnevenWork
			f.Text += fmt.Sprintf(": the work is uneven from call to call, and the ranks are late in turn, rank %d longest", late.Rank)
		}
	}
	r.Findings = append(r.Findings, f)
}

func (r *Report) mostWaiting() (l *Line, words string) {
	l, in := best(r.Lines, func(l *Line) float64 { return l.Waiting }), "mostly in"
	if l.Site == endOfJob {
		in = "mostly at"
	}
	return l, fmt.Sprintf("%s of the time is waiting, %s %v", percent(r.Waiting, r.total()), in, l.Site)
}
