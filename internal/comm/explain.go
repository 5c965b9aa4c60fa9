package comm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/fault"
)

// A Wait says what one goroutine of a rank is blocked in. The waiter gives the first three fields.
type Wait struct {
	Call       string // such as "allreduce" or "recv from rank 0, tag 7"
	Note       string // such as what the mailbox holds instead
	Collective bool   // it waits for the ranks of the communicator that are not in the same call

	World      int    // the rank in its job
	Rank, Size int    // in the communicator
	Group      uint64 // identifies the communicator
	Comm       string // names it
	Line       string // of the user's program
	Body       bool   // it is the rank's own goroutine
}

// explain describes a stall in a few clauses, however many ranks there are.
func explain(waits []Wait, waited time.Duration) string {
	const most = 8
	slices.SortStableFunc(waits, func(a, b Wait) int { return a.World - b.World })
	var (
		kinds   []Wait
		worlds  = map[Wait][]int{}
		arrived = map[uint64]map[int]bool{}
	)
	for _, w := range waits {
		if w.Collective {
			if arrived[w.Group] == nil {
				arrived[w.Group] = map[int]bool{}
			}
			arrived[w.Group][w.Rank] = true
		}
		world := w.World
		w.World, w.Rank, w.Body = 0, 0, false
		if worlds[w] == nil {
			kinds = append(kinds, w)
		}
		worlds[w] = append(worlds[w], world)
	}

	var clauses []string
	for _, w := range kinds[:min(len(kinds), most)] {
		clauses = append(clauses, w.clause(slices.Compact(worlds[w]), arrived[w.Group], waited))
	}
	if len(kinds) > most {
		clauses = append(clauses, fmt.Sprintf("and %d more", len(kinds)-most))
	}
	return strings.Join(clauses, "; ")
}

func (w Wait) clause(worlds []int, arrived map[int]bool, waited time.Duration) string {
	verb := "have"
	if len(worlds) == 1 {
		verb = "has"
	}
	text := fmt.Sprintf("%s %s waited %v in %s on %s%s", fault.Ranks(worlds), verb, waited, w.Call, w.Comm, bracketed(w.Line))
	if w.Collective && len(arrived) < w.Size {
		var absent []int
		for rank := range w.Size {
			if !arrived[rank] {
				absent = append(absent, rank)
			}
		}
		text += " for " + fault.Ranks(absent)
	}
	if w.Note != "" {
		text += ", and " + w.Note
	}
	return text
}

func bracketed(line string) string {
	if line == "" {
		return ""
	}
	return " (" + line + ")"
}
