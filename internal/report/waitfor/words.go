package waitfor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
)

const (
	mostWaits = 8 // lines
	mostAlike = 3 // lines for one call of the program, or of one verdict
	mostHops  = 5 // ranks that are named in a cycle
)

// A teller words the findings of one job.
type teller struct {
	*graph
	job int
}

func (t teller) findings() []Finding {
	lo := t.first[t.job]
	hi := lo + len(t.jobs[t.job].Ranks)
	failed := t.jobs[t.job].Failed
	var stragglers, silent, running, fallen []int
	for rank := lo; rank < hi; rank++ {
		switch v := &t.vertices[rank]; {
		case v.Silent:
			silent = append(silent, rank)
		case v.Failed:
			fallen = append(fallen, rank)
		case v.Ended || v.demand != nil:
		case failed || slices.ContainsFunc(v.wantedBy, func(d *demand) bool { return !d.any && len(d.waiters) > 0 }):
			stragglers = append(stragglers, rank)
		default:
			running = append(running, rank)
		}
	}
	findings := slices.Concat(t.waiting(), t.circular(t.cycles(lo, hi)), t.straggling(stragglers), t.silent(silent))
	if failed {
		findings = slices.Insert(findings, 0, t.finding(Failed, nil, "failed: the job has failed, and waits for its ranks to return"))
	}
	switch {
	case running == nil:
	case findings == nil:
		findings = append(findings, t.finding(Running, running, "nothing is stuck: %s %s running", t.name(running), verb(running, "is", "are")))
	default:
		findings = append(findings, t.finding(Running, running, "%s %s running", t.name(running), verb(running, "is", "are")))
	}
	if fallen != nil && !failed { // in a failed job, every rank that returns has failed
		where, _ := t.nodes(fallen)
		findings = slices.Insert(findings, 0, t.finding(Failed, fallen, "failed: %s %s failed on %s%s", t.name(fallen), verb(fallen, "has", "have"), where, t.causes(fallen)))
	}
	return findings
}

// causes words why ranks have failed, as the end of a sentence about them.
func (t teller) causes(fallen []int) string {
	var told []string
	text := ""
	for _, rank := range fallen {
		cause := printable.Text(t.vertices[rank].Cause)
		switch {
		case cause == "" || len(told) == mostAlike || slices.Contains(told, cause):
		case len(fallen) == 1:
			return ": " + cause
		default:
			text, told = text+"; "+t.name([]int{rank})+": "+cause, append(told, cause)
		}
	}
	return text
}

func (t teller) finding(kind Kind, ranks []int, format string, args ...any) Finding {
	return Finding{Kind: kind, Ranks: t.ranksIn(t.job, ranks), Text: fmt.Sprintf(format, args...)}
}

// ranksIn returns those of the numbers that are ranks of a job, as the job counts them.
func (g *graph) ranksIn(job int, numbers []int) []int {
	ranks := []int{}
	for _, number := range numbers {
		if rank := number - g.first[job]; rank >= 0 && rank < len(g.jobs[job].Ranks) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// name words sorted numbers, such as `ranks 0-2 and rank 1 of job "late"`.
func (t teller) name(numbers []int) string {
	var parts []string
	for len(numbers) > 0 {
		job := t.jobOf(numbers[0])
		ranks := t.ranksIn(job, numbers)
		part := fault.Ranks(ranks)
		if job != t.job {
			part += fmt.Sprintf(" of job %q", t.jobs[job].Name)
		}
		parts, numbers = append(parts, part), numbers[len(ranks):]
	}
	return strings.Join(parts, " and ")
}

func verb[T any](subjects []T, one, many string) string {
	if len(subjects) == 1 {
		return one
	}
	return many
}

// A clause is the waits that one line describes.
type clause struct {
	wait
	example *clause // set if they differ in their arguments
}

// gather joins the waits for which key returns the same, and orders them by their lowest ranks.
func gather[K comparable](clauses []clause, key func(clause) K) [][]clause {
	byKey := map[K][]clause{}
	for _, c := range clauses {
		byKey[key(c)] = append(byKey[key(c)], c)
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b []clause) int {
		return cmp.Or(a[0].Ranks[0]-b[0].Ranks[0], cmp.Compare(a[0].Call, b[0].Call), cmp.Compare(a[0].Line, b[0].Line))
	})
}

func join(clauses []clause) clause {
	joined, seen := clauses[0], map[*demand]bool{}
	joined.Ranks, joined.demand = nil, &demand{any: joined.demand.any}
	for _, c := range clauses {
		joined.Ranks, joined.Waited = append(joined.Ranks, c.Ranks...), min(joined.Waited, c.Waited)
		if !seen[c.demand] && !c.demand.any {
			seen[c.demand], joined.demand.ranks = true, append(joined.demand.ranks, c.demand.ranks...)
		}
	}
	slices.Sort(joined.Ranks)
	slices.Sort(joined.demand.ranks)
	joined.Ranks, joined.demand.ranks = slices.Compact(joined.Ranks), slices.Compact(joined.demand.ranks)
	return joined
}

// clauses sums up the job's waits. Those of most ranks come first.
func (t teller) clauses() []clause {
	var all []clause
	for _, w := range t.waits[t.job] {
		all = append(all, clause{wait: w})
	}
	slices.SortStableFunc(all, func(a, b clause) int { return a.Ranks[0] - b.Ranks[0] })

	var clauses []clause
	for _, alike := range gather(all, func(c clause) [5]any { return [5]any{c.Verb(), c.Line, c.Comm, c.Aside, c.Clue} }) {
		variants := gather(alike, func(c clause) [3]any { return [3]any{c.Call, c.Note, c.Group} })
		if len(variants) <= mostAlike {
			for _, same := range variants {
				clauses = append(clauses, join(same))
			}
			continue
		}
		c := join(alike)
		c.Call, c.Note, c.example = c.Verb(), "", new(join(variants[0]))
		clauses = append(clauses, c)
	}
	slices.SortStableFunc(clauses, func(a, b clause) int { return len(b.Ranks) - len(a.Ranks) })
	return clauses
}

// Verb returns the call without its arguments.
func (w Wait) Verb() string {
	name, _, _ := strings.Cut(w.Call, " ")
	return strings.TrimSuffix(name, ",")
}

// Where words the call, such as "allreduce on world (solve.go:88)".
func (w Wait) Where() string {
	text := w.Call
	if !w.namesPeer() {
		text += " on " + w.Comm
	}
	if w.Line != "" {
		text += " (" + w.Line + ")"
	}
	return text
}

// namesPeer reports whether the call says whom it waits for as the job counts its ranks.
func (w Wait) namesPeer() bool {
	return w.Comm == "world" && w.Need != Collective && w.Call != w.Verb()
}

func (t teller) waiting() (findings []Finding) {
	clauses, awaited := t.clauses(), map[int]bool{}
	for i, c := range clauses {
		if i == mostWaits-1 && len(clauses) > mostWaits {
			rest := join(clauses[i:]).Ranks
			return append(findings, t.finding(Waiting, rest, "%s %s in %d other calls", t.name(rest), verb(rest, "waits", "wait"), len(clauses)-i))
		}
		// The time of those who are waited for adds nothing to that of those who wait for them.
		timed := slices.ContainsFunc(c.Ranks, func(rank int) bool { return !awaited[rank] })
		f := t.finding(Waiting, c.Ranks, "%s", t.tell(c, timed))
		f.For = t.ranksIn(t.job, c.demand.ranks)
		findings = append(findings, f)
		for _, rank := range c.demand.ranks {
			awaited[rank] = true
		}
	}
	return findings
}

func (t teller) tell(c clause, timed bool) string {
	who, waits := t.name(c.Ranks), verb(c.Ranks, "waits", "wait")
	if c.Aside {
		who = verb(c.Ranks, "a goroutine of ", "goroutines of ") + who
	}
	if timed {
		waits = verb(c.Ranks, "has", "have") + " waited " + Duration(c.Waited)
	}
	text := who + " " + waits + " in " + c.Where()
	if len(c.demand.ranks) > 0 && !c.namesPeer() {
		text += " for " + t.name(c.demand.ranks)
	}
	if c.Note != "" {
		text += "; " + c.Note
	}
	if c.example != nil {
		example := *c.example
		example.Line = ""
		text += "; for example, " + t.tell(example, false)
	}
	return text
}

// Duration words the length of a wait. It rounds down, so that it stays a lower bound.
func Duration(d time.Duration) string {
	if d < time.Second {
		return d.Truncate(time.Millisecond).String()
	}
	return d.Truncate(time.Second).String()
}

func (t teller) circular(cycles [][]int) (findings []Finding) {
	for i, cycle := range cycles {
		if i == mostAlike-1 && len(cycles) > mostAlike {
			rest := slices.Concat(cycles[i:]...)
			slices.Sort(rest)
			return append(findings, t.finding(Cycle, rest, "cycle: %d more, among %s", len(cycles)-i, t.name(rest)))
		}
		text := t.tellCycle(cycle)
		if t.inFlight != 0 {
			text += "; but messages are on their way, and may end it"
		}
		findings = append(findings, t.finding(Cycle, cycle, "%s", text))
	}
	return findings
}

func (t teller) tellCycle(cycle []int) string {
	name := func(i int) string { return t.name([]int{cycle[i%len(cycle)]}) }
	switch n := len(cycle); {
	case n == 1:
		return "cycle: " + name(0) + " waits for itself"
	case n > mostHops:
		return fmt.Sprintf("cycle: %s waits for %s, which waits for %s, and so on through %d ranks to %s, which waits for %[1]s",
			name(0), name(1), name(2), n, name(n-1))
	}
	text := "cycle: " + name(0) + " waits for " + name(1)
	for i := 2; i <= len(cycle); i++ {
		text += ", which waits for " + name(i)
	}
	return text
}

// sortBy divides ranks by a key, unless that makes too many lines: then all have the empty key.
func (t teller) sortBy(ranks []int, key func(Rank) string) (keys []string, groups map[string][]int) {
	groups = map[string][]int{}
	for _, rank := range ranks {
		k := key(t.vertices[rank].Rank)
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], rank)
	}
	if len(keys) > mostAlike {
		return []string{""}, map[string][]int{"": ranks}
	}
	return keys, groups
}

// nodes words where ranks are, such as "node a" or "nodes a, b and 7 more", and returns their names.
func (t teller) nodes(ranks []int) (string, []string) {
	var names []string
	for _, rank := range ranks {
		names = append(names, printable.Text(t.vertices[rank].Node))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	text := verb(names, "node ", "nodes ") + strings.Join(names[:min(len(names), mostAlike)], ", ")
	if len(names) > mostAlike {
		text += fmt.Sprintf(" and %d more", len(names)-mostAlike)
	}
	return text, names
}

func (t teller) straggling(all []int) (findings []Finding) {
	lines, groups := t.sortBy(all, func(r Rank) string { return r.Line })
	for _, line := range lines {
		ranks := groups[line]
		where, _ := t.nodes(ranks)
		if line != "" {
			where += " (" + line + ")"
		}
		findings = append(findings, t.finding(Straggler, ranks, "straggler: %s %s for no rank, and %s still running on %s",
			t.name(ranks), verb(ranks, "waits", "wait"), verb(ranks, "is", "are"), where))
	}
	return findings
}

func (t teller) silent(ranks []int) []Finding {
	if ranks == nil {
		return nil
	}
	where, names := t.nodes(ranks)
	return []Finding{t.finding(Silent, ranks, "silent: %s, with %s, %s not answer; %s stopped, cut off or dead",
		where, t.name(ranks), verb(names, "does", "do"), verb(names, "it is", "they are"))}
}

// Sentence joins findings into one line, for an error or a log.
func Sentence(findings []Finding) string {
	var texts []string
	for _, f := range findings {
		texts = append(texts, f.Text)
	}
	return strings.Join(texts, ". ")
}
