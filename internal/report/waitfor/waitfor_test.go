package waitfor_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func span(lo, hi int) (ranks []int) {
	for rank := lo; rank < hi; rank++ {
		ranks = append(ranks, rank)
	}
	return ranks
}

// job returns job 1, whose world is communicator 1.
func job(size int, waits ...waitfor.Wait) waitfor.Job {
	j := waitfor.Job{ID: 1, Name: "solve", Ranks: slices.Repeat([]waitfor.Rank{{Node: "a"}}, size)}
	j.Shares = []waitfor.Share{{Waits: waits, Members: map[uint64][]waitfor.Party{1: {{Job: 1, Ranks: span(0, size)}}}}}
	return j
}

func allreduce(ranks ...int) waitfor.Wait {
	return waitfor.Wait{Ranks: ranks, Call: "allreduce", Comm: "world", Group: 1, Line: "solve.go:88", Need: waitfor.Collective, Waited: 41900 * time.Millisecond}
}

func recv(rank, from int) waitfor.Wait {
	w := waitfor.Wait{Ranks: []int{rank}, Call: "recv from any rank, tag 7", Comm: "world", Group: 1, Line: "halo.go:30", Need: waitfor.Any, Waited: time.Minute}
	if from >= 0 {
		w.Call, w.Need, w.For = fmt.Sprintf("recv from rank %d, tag 7", from), waitfor.Each, []waitfor.Party{{Job: 1, Ranks: []int{from}}}
	}
	return w
}

func with(w waitfor.Wait, change func(*waitfor.Wait)) waitfor.Wait {
	change(&w)
	return w
}

func ring(size int) (waits []waitfor.Wait) {
	for rank := range size {
		waits = append(waits, recv(rank, (rank+1)%size))
	}
	return waits
}

func TestWords(t *testing.T) {
	mistagged := func(w *waitfor.Wait) { w.Note, w.Clue = "its mailbox holds 1 message from rank 0, with tag 8", true }
	clued := ring(10_000)
	mistagged(&clued[9999])
	inFlight := job(2, ring(2)...)
	inFlight.Shares[0].InFlight = 1
	late := job(2)
	late.ID, late.Name = 2, "late"
	merged := job(2, with(allreduce(0, 1), func(w *waitfor.Wait) { w.Comm, w.Group = "merge", 5 }))
	merged.Shares[0].Members[5] = []waitfor.Party{{Job: 1, Ranks: []int{0, 1}}, {Job: 2, Ranks: []int{0, 1}}}

	for name, c := range map[string]struct {
		jobs []waitfor.Job
		want string
	}{
		"wrong tag": {[]waitfor.Job{job(64, allreduce(0, 1, 2), allreduce(span(4, 64)...), with(recv(3, 0), mistagged))}, `
ranks 0-2, 4-63 have waited 41s in allreduce on world (solve.go:88) for rank 3
rank 3 waits in recv from rank 0, tag 7 (halo.go:30); its mailbox holds 1 message from rank 0, with tag 8
cycle: rank 0 waits for rank 3, which waits for rank 0`},
		"one clue in a large ring": {[]waitfor.Job{job(10_000, clued...)}, `
ranks 0-9998 have waited 1m0s in recv on world (halo.go:30) for ranks 1-9999; for example, rank 0 waits in recv from rank 1, tag 7
rank 9999 waits in recv from rank 0, tag 7 (halo.go:30); its mailbox holds 1 message from rank 0, with tag 8
cycle: rank 0 waits for rank 1, which waits for rank 2, and so on through 10000 ranks to rank 9999, which waits for rank 0`},
		"any rank may yet send": {[]waitfor.Job{job(3, recv(0, -1), recv(1, 0))}, `
rank 0 has waited 1m0s in recv from any rank, tag 7 (halo.go:30)
rank 1 has waited 1m0s in recv from rank 0, tag 7 (halo.go:30)
rank 2 is running`},
		"a listener beside a rank at work": {[]waitfor.Job{job(2, allreduce(0), with(recv(1, 0), func(w *waitfor.Wait) { w.Aside = true }))}, `
rank 0 has waited 41s in allreduce on world (solve.go:88) for rank 1
a goroutine of rank 1 waits in recv from rank 0, tag 7 (halo.go:30)
straggler: rank 1 waits for no rank, and is still running on node a`},
		"brief waits": {[]waitfor.Job{job(2, with(recv(0, 1), func(w *waitfor.Wait) { w.Brief = true }))}, `
nothing is stuck: ranks 0-1 are running`},
		"messages on their way": {[]waitfor.Job{inFlight}, `
rank 0 has waited 1m0s in recv from rank 1, tag 7 (halo.go:30)
rank 1 waits in recv from rank 0, tag 7 (halo.go:30)
cycle: rank 0 waits for rank 1, which waits for rank 0; but messages are on their way, and may end it`},
		"merged jobs": {[]waitfor.Job{merged, late}, `
ranks 0-1 have waited 41s in allreduce on merge (solve.go:88) for ranks 0-1 of job "late"
straggler: ranks 0-1 wait for no rank, and are still running on node a`},
	} {
		var got string
		for _, f := range slices.Concat(waitfor.Explain(c.jobs)...) {
			got += "\n" + f.Text
		}
		if got != c.want {
			t.Errorf("%s: got%s\nwant%s", name, got, c.want)
		}
	}
}

// Each rank runs, receives from one rank or from any, or is in a collective. A plain fixed point says
// whether all could go on.
func TestCyclesAreFoundExactlyWhenThereAreAny(t *testing.T) {
	const runs, collective, anyRank = -3, -2, -1
	for seed := range uint64(testkit.Size(200, 3000)) {
		rng := rand.New(rand.NewPCG(seed, 9))
		size := 1 + rng.IntN([]int{6, 200}[seed%20/19])
		does := make([]int, size)
		var waits []waitfor.Wait
		for rank := range does {
			if does[rank] = rng.IntN(size+3) - 3; does[rank] == collective {
				waits = append(waits, allreduce(rank))
			} else if does[rank] != runs {
				waits = append(waits, with(recv(rank, does[rank]), func(w *waitfor.Wait) { w.Line = fmt.Sprint("halo.go:", rank%13) }))
			}
		}
		needs := func(rank, other int) bool {
			return does[rank] == other || does[rank] == anyRank || does[rank] == collective && does[other] != collective
		}
		free := make([]bool, size)
		for changed := true; changed; {
			changed = false
			for rank := range does {
				all, some := true, false
				for other := range does {
					all, some = all && (!needs(rank, other) || free[other]), some || free[other]
				}
				if !free[rank] && (all || some && does[rank] == anyRank) {
					free[rank], changed = true, true
				}
			}
		}

		findings, found := waitfor.Explain([]waitfor.Job{job(size, waits...)})[0], false
		for _, f := range findings {
			found = found || f.Kind == waitfor.Cycle
			for i, rank := range f.Ranks {
				wrongCycle := f.Kind == waitfor.Cycle && (free[rank] || !strings.Contains(f.Text, "more, among") && !needs(rank, f.Ranks[(i+1)%len(f.Ranks)]))
				if wrongCycle || f.Kind == waitfor.Straggler && does[rank] != runs {
					t.Fatalf("seed %d, %v: %s", seed, does, f.Text)
				}
			}
		}
		if found != slices.Contains(free, false) || len(findings) > 16 {
			t.Fatalf("seed %d, %v, of which %v can go on: %s", seed, does, free, waitfor.Sentence(findings))
		}
	}
}
