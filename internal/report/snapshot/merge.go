package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/report/waitfor"
)

// Acquaintances yields the nodes that the reporter takes to be alive, some more than once.
func (r *Report) Acquaintances(yield func(NodeID) bool) {
	var places []Place
	for _, l := range r.Links {
		places = append(places, Place{Node: l.To})
	}
	for _, j := range r.Jobs {
		places = append(places, j.Places...)
	}
	for _, p := range r.Pools {
		places = append(places, p.Places...)
	}
	for _, p := range places {
		if p.Fate == Running && !yield(p.Node) {
			return
		}
	}
}

// Merge puts reports together. The silent nodes were expected to send one, and have not. Reports
// come from the network: what does not fit is left out, and memory grows only with their size.
func Merge(reports []*Report, silent []NodeID) *View {
	reports = slices.SortedFunc(slices.Values(reports), func(a, b *Report) int { return compareNodes(a.Node, b.Node) })
	m := merger{view: &View{Nodes: []Node{}, Jobs: []Job{}, Pools: []Pool{}, Traffic: []Flow{}, Paths: []Path{}}, index: map[NodeID]int{}}
	m.addNodes(reports, silent)
	m.addJobs(reports)
	m.addPools(reports)
	return m.view
}

type merger struct {
	view  *View
	index map[NodeID]int // in view.Nodes
}

// compareNodes puts node2 before node10.
func compareNodes(a, b NodeID) int {
	return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

func (m merger) addNodes(reports []*Report, silent []NodeID) {
	nodes := map[NodeID]Node{}
	for _, id := range silent {
		nodes[id] = Node{Name: id.Name, Silent: true}
	}
	for _, r := range reports {
		nodes[r.Node] = Node{Name: r.Node.Name, Host: r.Host, PID: r.PID, Uptime: r.Uptime.Seconds()}
	}
	for i, id := range slices.SortedFunc(maps.Keys(nodes), compareNodes) {
		m.index[id], m.view.Nodes = i, append(m.view.Nodes, nodes[id])
	}
	for _, r := range reports {
		for _, l := range r.Links {
			if to, known := m.index[l.To]; known && l.Messages > 0 {
				m.view.Traffic = append(m.view.Traffic, Flow{m.index[r.Node], to, l.Messages, l.Bytes})
			}
		}
		m.addPaths(r)
	}
}

// addPaths adds a node's links to the others that it has sent to, with one Path for those that are alike.
func (m merger) addPaths(r *Report) {
	alike := map[[2]string][]int{}
	for _, l := range r.Links {
		path := "nats"
		switch {
		case l.Direct && l.TLS:
			path = "direct, TLS"
		case l.Direct:
			path = "direct"
		}
		if to, known := m.index[l.To]; known && l.To != r.Node && (l.Messages > 0 || l.Direct) {
			key := [2]string{path, l.Reason}
			alike[key] = append(alike[key], to)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(alike), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		slices.Sort(alike[key])
		m.view.Paths = append(m.view.Paths, Path{m.index[r.Node], alike[key], key[0], key[1]})
	}
}

func (m merger) node(id NodeID) *Node {
	if i, known := m.index[id]; known {
		return &m.view.Nodes[i]
	}
	return new(Node)
}

func (m merger) addJobs(reports []*Report) {
	parts := map[uint64][]*JobPart{}
	for _, r := range reports {
		for i := range r.Jobs {
			parts[r.Jobs[i].ID] = append(parts[r.Jobs[i].ID], &r.Jobs[i])
		}
	}
	var known []waitfor.Job
	for _, same := range slices.SortedFunc(maps.Values(parts), func(a, b []*JobPart) int {
		return cmp.Or(cmp.Compare(a[0].Name, b[0].Name), cmp.Compare(a[0].ID, b[0].ID))
	}) {
		job := m.mergeJob(same)
		m.view.Jobs, known = append(m.view.Jobs, job), append(known, job.explainable(same))
	}
	for i, findings := range waitfor.Explain(known) {
		m.view.Jobs[i].Why = findings
	}
}

func (m merger) mergeJob(parts []*JobPart) Job {
	j := Job{Group: Group{Name: parts[0].Name}, ID: parts[0].ID, Together: parts[0].Together}
	for _, p := range parts[0].Places {
		j.Size += len(p.Ranks)
	}
	j.Ranks = make([]Rank, j.Size)
	for rank := range j.Ranks {
		j.Ranks[rank].Rank = rank
	}
	for _, p := range parts[0].Places {
		state := p.Fate
		switch node := m.node(p.Node); {
		case node.Silent && state == Running:
			state = Silent
		case state == Running && j.Together:
			state = Starting // unless its node has a part, below
		case state == Running:
			state = Finished // likewise
		}
		m.node(p.Node).Ranks += len(p.Ranks)
		for _, rank := range p.Ranks {
			j.rank(rank).Node, j.rank(rank).State = p.Node.Name, state
		}
	}
	for _, part := range parts {
		j.addPart(part)
	}
	j.Comms, j.Block, j.Traffic = mergeComms(parts), BlockSize(j.Size), mergeTraffic(parts)
	j.sumUp()
	return j
}

// rank returns a rank, or something to write to if there is no such rank.
func (j *Job) rank(rank int) *Rank {
	if rank < 0 || rank >= len(j.Ranks) {
		return new(Rank)
	}
	return &j.Ranks[rank]
}

func (j *Job) addPart(part *JobPart) {
	j.Error = cmp.Or(j.Error, part.Error)
	for row := range part.Ranks.rows {
		j.rank(row.Rank).State, j.rank(row.Rank).Mailbox = row.State, row.Mailbox
	}
	for _, w := range part.Waits.Waits {
		state, call := stateOf(w), w.Where()
		for _, rank := range w.Ranks {
			if r := j.rank(rank); !w.Aside && r.State == Running {
				r.State, r.Call, r.Waited = state, call, w.Waited.Seconds()
			}
		}
	}
}

func (j *Job) explainable(parts []*JobPart) waitfor.Job {
	job := waitfor.Job{ID: j.ID, Name: j.Name, Failed: j.Error != "", Ranks: make([]waitfor.Rank, j.Size)}
	for i, r := range j.Ranks {
		job.Ranks[i] = waitfor.Rank{Node: r.Node, Ended: r.State == Finished || r.State == Failed, Failed: r.State == Failed, Silent: r.State == Silent}
	}
	for _, part := range parts {
		job.Shares = append(job.Shares, part.Waits)
		for rank, line := range part.Lines {
			if rank >= 0 && rank < j.Size {
				job.Ranks[rank].Line = line
			}
		}
		for rank, cause := range part.Causes {
			if rank >= 0 && rank < j.Size {
				job.Ranks[rank].Cause = cause
			}
		}
	}
	return job
}

func mergeComms(parts []*JobPart) []Comm {
	merged := map[uint64]*CommPart{}
	for _, part := range parts {
		for _, c := range part.Comms {
			if known := merged[c.ID]; known != nil {
				known.Ranks, known.Mailbox, known.Revoked = append(known.Ranks, c.Ranks...), known.Mailbox+c.Mailbox, known.Revoked || c.Revoked
			} else {
				c.Ranks = slices.Clone(c.Ranks)
				merged[c.ID] = &c
			}
		}
	}
	const top = 0
	children := map[uint64][]*CommPart{}
	for _, c := range merged {
		slices.Sort(c.Ranks)
		parent := uint64(top)
		if i := slices.IndexFunc(c.Ancestors, func(id uint64) bool { return merged[id] != nil }); i >= 0 {
			parent = c.Ancestors[i]
		}
		if c.ID != top {
			children[parent] = append(children[parent], c)
		}
	}

	comms := []Comm{}
	type entry struct {
		id    uint64
		depth int
	}
	for stack := []entry{{top, -1}}; len(stack) > 0; {
		e := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if c := merged[e.id]; e.id != top {
			comms = append(comms, Comm{c.Name, e.depth, c.Size, c.Ranks, c.Mailbox, c.Revoked})
		}
		slices.SortFunc(children[e.id], func(a, b *CommPart) int {
			return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name), slices.Compare(a.Ranks, b.Ranks))
		})
		for _, c := range slices.Backward(children[e.id]) {
			stack = append(stack, entry{c.ID, e.depth + 1})
		}
	}
	return comms
}

func mergeTraffic(parts []*JobPart) []Flow {
	sums := Matrix{}
	for _, part := range parts {
		for _, f := range part.Traffic {
			if uint(f.From) < mostBlocks && uint(f.To) < mostBlocks {
				sums.Add(f)
			}
		}
	}
	return sums.Flows()
}

// A Matrix adds up flows.
type Matrix map[[2]int]Flow

// Add counts a flow in.
func (m Matrix) Add(f Flow) {
	at := [2]int{f.From, f.To}
	m[at] = Flow{f.From, f.To, m[at].Messages + f.Messages, m[at].Bytes + f.Bytes}
}

// Flows returns the cells that are not empty, row by row.
func (m Matrix) Flows() []Flow {
	flows := slices.AppendSeq([]Flow{}, maps.Values(m))
	slices.SortFunc(flows, func(a, b Flow) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	return flows
}
