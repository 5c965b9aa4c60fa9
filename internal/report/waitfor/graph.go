package waitfor

import (
	"slices"
	"sort"
)

// A graph numbers the ranks of all jobs one after another. Ranks point to demands and demands to
// ranks, so a collective costs edges in proportion to its size, not to the square of that.
type graph struct {
	jobs     []Job
	first    []int // the number of each job's rank 0
	byID     map[uint64]int
	vertices []vertex
	waits    [][]wait // by job; only the steady ones
	demands  []*demand
	inFlight int64 // between all jobs
}

type vertex struct {
	Rank
	demand   *demand // that its own goroutine waits on; nil if it does not wait
	wantedBy []*demand
	free     bool // it can go on, now or after others have
	visit    int  // the search for a cycle that came by, from 1
}

// A demand is the ranks that some waits depend on.
type demand struct {
	ranks   []int // sorted
	any     bool
	pending int // how many more of them must be free
	waiters []int
	stuck   []int // the first two of ranks that are not free
}

// A wait is a Wait with its ranks numbered as in the graph.
type wait struct {
	Wait
	demand *demand
}

func newGraph(jobs []Job) *graph {
	g := &graph{jobs: jobs, byID: map[uint64]int{}, waits: make([][]wait, len(jobs))}
	for i, j := range jobs {
		g.byID[j.ID], g.first = i, append(g.first, len(g.vertices))
		for _, r := range j.Ranks {
			g.vertices = append(g.vertices, vertex{Rank: r})
		}
	}
	members, arrived := map[uint64][]Party{}, map[arrival]bool{}
	for i, j := range jobs {
		for _, share := range j.Shares {
			g.inFlight += share.InFlight
			for group, parties := range share.Members {
				members[group] = parties
			}
			for _, w := range share.Waits {
				if w.Ranks = g.number(Party{j.ID, w.Ranks}); !w.Brief && len(w.Ranks) > 0 {
					g.waits[i] = append(g.waits[i], wait{Wait: w})
				}
				for _, rank := range w.Ranks {
					if w.Need == Collective {
						arrived[arrival{w.Group, rank}] = true
					}
				}
			}
		}
	}
	g.connect(members, arrived)
	return g
}

// An arrival says that a rank is in a collective call on a communicator.
type arrival struct {
	group uint64
	rank  int
}

func (g *graph) connect(members map[uint64][]Party, arrived map[arrival]bool) {
	type key struct {
		group uint64
		need  Need
	}
	shared := map[key]*demand{}
	for _, waits := range g.waits {
		for i := range waits {
			w := &waits[i]
			if w.Need == Each || len(w.For) > 0 {
				w.demand = g.newDemand(w, w.For, arrived)
			} else if w.demand = shared[key{w.Group, w.Need}]; w.demand == nil {
				w.demand = g.newDemand(w, members[w.Group], arrived)
				shared[key{w.Group, w.Need}] = w.demand
			}
			for _, rank := range w.Ranks {
				if v := &g.vertices[rank]; !w.Aside && v.demand == nil {
					v.demand, w.demand.waiters = w.demand, append(w.demand.waiters, rank)
				}
			}
		}
	}
}

func (g *graph) newDemand(w *wait, parties []Party, arrived map[arrival]bool) *demand {
	d := &demand{any: w.Need == Any}
	d.ranks = slices.DeleteFunc(g.number(parties...), func(rank int) bool {
		return g.vertices[rank].Ended || w.Need == Collective && arrived[arrival{w.Group, rank}]
	})
	for _, rank := range d.ranks {
		g.vertices[rank].wantedBy = append(g.vertices[rank].wantedBy, d)
	}
	if d.pending = len(d.ranks); d.any {
		d.pending = min(d.pending, 1)
	}
	// Of a job that has not answered nothing is known, and it may yet send.
	if d.any && slices.ContainsFunc(parties, func(p Party) bool { _, known := g.byID[p.Job]; return !known }) {
		d.pending = 0
	}
	g.demands = append(g.demands, d)
	return d
}

// number returns the numbers of those ranks that exist, sorted.
func (g *graph) number(parties ...Party) []int {
	var numbers []int
	for _, p := range parties {
		job, known := g.byID[p.Job]
		for _, rank := range p.Ranks {
			if known && rank >= 0 && rank < len(g.jobs[job].Ranks) {
				numbers = append(numbers, g.first[job]+rank)
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func (g *graph) jobOf(number int) int { return sort.SearchInts(g.first, number+1) - 1 }

// release marks every rank that could go on if all that are not waiting did their part. Each of the
// rest waits for another of them.
func (g *graph) release() {
	var queue []int
	for rank, v := range g.vertices {
		if v.demand == nil || v.demand.pending == 0 {
			queue = append(queue, rank)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		v := &g.vertices[queue[0]]
		v.free = true
		for _, d := range v.wantedBy {
			if d.pending--; d.pending == 0 {
				queue = append(queue, d.waiters...)
			}
		}
	}
	for _, d := range g.demands {
		for _, rank := range d.ranks {
			if !g.vertices[rank].free && len(d.stuck) < 2 {
				d.stuck = append(d.stuck, rank)
			}
		}
	}
}

// cycles returns cycles that the ranks from lo up to hi lead to. Each starts with its lowest rank.
func (g *graph) cycles(lo, hi int) (cycles [][]int) {
	for start := lo; start < hi; start++ {
		var path []int
		at := start
		// A search of an earlier job has a lower number, and does not keep this one from a cycle.
		for v := &g.vertices[at]; !v.free && v.visit <= lo; v = &g.vertices[at] {
			v.visit, path = start+1, append(path, at)
			at = g.blocker(at)
		}
		if from := slices.Index(path, at); from >= 0 {
			cycle := path[from:]
			lowest := slices.Index(cycle, slices.Min(cycle))
			cycles = append(cycles, slices.Concat(cycle[lowest:], cycle[:lowest]))
		}
	}
	return cycles
}

// blocker returns a rank that keeps one which is not free waiting: another, if there is one.
func (g *graph) blocker(rank int) int {
	for _, other := range g.vertices[rank].demand.stuck {
		if other != rank {
			return other
		}
	}
	return rank
}
