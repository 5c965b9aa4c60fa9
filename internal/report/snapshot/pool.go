package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/waitfor"
)

func (m merger) addPools(reports []*Report) {
	v, named := m.view, map[string]int{}
	for _, r := range reports {
		for _, part := range r.Pools {
			i, known := named[part.Name]
			if !known || !part.Named {
				i = len(v.Pools)
				v.Pools = append(v.Pools, Pool{Group: Group{Name: part.Name, Size: part.Size}, Lone: part.Size == 0, Capacity: part.Capacity})
			}
			if part.Named {
				named[part.Name] = i
			}
			m.addPoolPart(&v.Pools[i], r.Node, &part)
		}
	}
	for i := range v.Pools {
		v.Pools[i].complete()
	}
	slices.SortStableFunc(v.Pools, func(a, b Pool) int { return cmp.Or(cmp.Compare(b.Kind(), a.Kind()), cmp.Compare(a.Name, b.Name)) })
}

func (m merger) addPoolPart(p *Pool, from NodeID, part *PoolPart) {
	if part.Keys != nil {
		p.Keys = cmp.Or(p.Keys, new(Keys))
		p.Keys.Add(*part.Keys)
	}
	methods := map[int]Method{}
	for _, running := range part.Methods {
		methods[running.Rank] = running
	}
	for row := range part.Ranks.rows {
		row.Node, row.Call, row.Waited = from.Name, methods[row.Rank].Name, methods[row.Rank].Lasted.Seconds()
		p.Ranks = append(p.Ranks, row)
		if row.State != Failed && row.State != Finished {
			m.node(from).Actors++
		}
	}
	for _, place := range part.Places {
		if m.node(place.Node).Silent {
			for _, rank := range place.Ranks {
				p.Ranks = append(p.Ranks, Rank{Rank: rank, Node: place.Node.Name, State: Silent})
			}
		}
	}
}

// complete keeps one row for each rank, and explains what holds the pool's callers up.
func (p *Pool) complete() {
	// A rank that is moving has two hosts for a moment, and one that answers knows best.
	doubt := map[State]int{Failed: 1, Finished: 1, Stopping: 2, Silent: 3}
	slices.SortStableFunc(p.Ranks, func(a, b Rank) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), doubt[a.State]-doubt[b.State]) })
	p.Ranks = slices.CompactFunc(p.Ranks, func(a, b Rank) bool { return a.Rank == b.Rank })
	if p.Lone {
		p.Size = len(p.Ranks)
	}
	p.sumUp()

	byState := map[State][]int{}
	for _, r := range p.Ranks {
		byState[r.State] = append(byState[r.State], r.Rank)
	}
	if failed := byState[Failed]; failed != nil && !p.Lone {
		text := fmt.Sprintf("failed: %s will not be restarted, and calls there fail; the host's log has the cause", fault.Ranks(failed))
		p.Why = append(p.Why, waitfor.Finding{Kind: waitfor.Failed, Ranks: failed, Text: text})
	}
	if full := byState[Full]; full != nil {
		text := fmt.Sprintf("full: no room for another message to %s; a mailbox holds %d", fault.Ranks(full), p.Capacity)
		p.Why = append(p.Why, waitfor.Finding{Kind: waitfor.Full, Ranks: full, Text: text})
	}
	p.explainBusy()
	if silent := byState[Silent]; silent != nil {
		text := fmt.Sprintf("silent: the host of %s does not answer", fault.Ranks(silent))
		p.Why = append(p.Why, waitfor.Finding{Kind: waitfor.Silent, Ranks: silent, Text: text})
	}
	if p.Keys != nil {
		p.explainKeys()
	}
}

func inMethod(name string, seconds float64) string {
	if lasted := time.Duration(seconds * float64(time.Second)); lasted >= waitfor.Steady {
		return fmt.Sprintf("has been in %s for %s", name, waitfor.Duration(lasted))
	}
	return "is in " + name
}

// mostBusy is how many busy ranks of a pool get a line each.
const mostBusy = 4

// explainBusy names the ranks that are in a method with messages behind it, the longest first.
func (p *Pool) explainBusy() {
	busy := slices.DeleteFunc(slices.Clone(p.Ranks), func(r Rank) bool { return r.Call == "" || r.Mailbox <= 0 })
	slices.SortStableFunc(busy, func(a, b Rank) int { return cmp.Compare(int(b.Waited), int(a.Waited)) })
	var rest []int
	for i, r := range busy {
		if i >= mostBusy {
			rest = append(rest, r.Rank)
			continue
		}
		text := fmt.Sprintf("busy: rank %d on %s %s, with %s waiting", r.Rank, printable.Text(r.Node), inMethod(r.Call, r.Waited), fault.Count(r.Mailbox, "message"))
		p.Why = append(p.Why, waitfor.Finding{Kind: waitfor.Busy, Ranks: []int{r.Rank}, Text: text})
	}
	if slices.Sort(rest); rest != nil {
		text := fmt.Sprintf("busy: messages also wait behind a method of %s", fault.Ranks(rest))
		p.Why = append(p.Why, waitfor.Finding{Kind: waitfor.Busy, Ranks: rest, Text: text})
	}
}
