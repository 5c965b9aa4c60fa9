package page

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/waitfor"
)

// A model is a view as the page's script takes it. Ranks are in columns and runs, which makes it
// about a tenth of the size.
type model struct {
	Namespace string          `json:"namespace"`
	Nodes     []snapshot.Node `json:"nodes"`
	Traffic   []snapshot.Flow `json:"traffic"`
	Paths     []snapshot.Path `json:"paths"`
	Groups    []group         `json:"groups"`
	Wanted    string          `json:"wanted"`  // the key of the group that the user has named
	Missing   string          `json:"missing"` // or else a warning that there is none
}

type group struct {
	Key      string          `json:"key"` // lasts from one look to the next
	Kind     string          `json:"kind"`
	Name     string          `json:"name"`
	Where    string          `json:"where"` // tells namesakes apart
	Size     int             `json:"size"`
	Nodes    []string        `json:"nodes"`
	States   map[string]int  `json:"states"`
	Mailbox  int             `json:"mailbox"`
	Restarts int             `json:"restarts"`
	Capacity int             `json:"capacity"`
	Keys     *snapshot.Keys  `json:"keys,omitempty"`
	Why      []finding       `json:"why"`
	Ranks    columns         `json:"ranks"`
	Comms    []communicator  `json:"comms"`
	Block    int             `json:"block"`
	Traffic  []snapshot.Flow `json:"traffic"`
}

type finding struct {
	Kind  waitfor.Kind `json:"kind"`
	Text  string       `json:"text"`
	Ranks [][2]int     `json:"ranks"`
}

type communicator struct {
	snapshot.Comm
	Ranks   [][2]int `json:"ranks"`
	Members string   `json:"members"`
}

// columns holds for each rank its numbers, and the indices in Words of its texts.
type columns struct {
	Words    []string `json:"words"`
	State    []int    `json:"state"`
	Node     []int    `json:"node"`
	Call     []int    `json:"call"`
	Rank     []int    `json:"rank"`
	Mailbox  []int    `json:"mailbox"`
	Restarts []int    `json:"restarts"`
	Waited   []int    `json:"waited"` // seconds
}

func newModel(namespace, wanted string, v *snapshot.View) model {
	m := model{Namespace: printable.Text(namespace), Nodes: v.Nodes, Traffic: v.Traffic, Paths: v.Paths, Groups: []group{}}
	for i := range m.Paths {
		m.Paths[i].Reason = printable.Text(m.Paths[i].Reason)
	}
	// Calls come and go between two looks, so each is shown as part of its pool.
	calls := map[int][]snapshot.Job{}
	for _, j := range v.Jobs {
		if i := slices.IndexFunc(v.Pools, func(p snapshot.Pool) bool { return isCallOn(&j, &p) }); i >= 0 {
			calls[i] = append(calls[i], j)
			continue
		}
		g := newGroup(j.Kind(), &j.Group)
		g.Where, g.Block, g.Traffic, g.Comms = fmt.Sprintf("#%04x", uint16(j.ID)), j.Block, j.Traffic, newCommunicators(j.Comms)
		m.Groups = append(m.Groups, g)
	}
	for i, p := range v.Pools {
		m.Groups = append(m.Groups, newPool(p, calls[i]))
	}
	m.describeNodes()
	m.assignKeys()
	if i := slices.IndexFunc(m.Groups, func(g group) bool { return g.Name == printable.Text(wanted) }); i >= 0 {
		m.Wanted = m.Groups[i].Key
	} else if wanted != "" {
		m.Missing = fmt.Sprintf("no job or pool is named %q", wanted)
	}
	return m
}

// describeNodes counts the ranks of pools with those of jobs.
func (m *model) describeNodes() {
	ranks := map[string]int{}
	for _, g := range m.Groups {
		for _, node := range g.Ranks.Node {
			if g.Kind != "actors" {
				ranks[g.Ranks.Words[node]]++
			}
		}
	}
	namesakes := map[string]int{}
	for _, n := range m.Nodes {
		namesakes[n.Name]++
	}
	for i := range m.Nodes {
		n := &m.Nodes[i]
		alone := namesakes[n.Name] == 1 // ranks know their nodes only by name
		if n.Name, n.Host = printable.Text(n.Name), printable.Text(n.Host); alone {
			n.Ranks = ranks[n.Name]
		}
	}
}

// assignKeys makes each key of the kind and the name, and for namesakes of more after a tab.
func (m *model) assignKeys() {
	namesakes, taken := map[string]int{}, map[string]int{}
	for _, g := range m.Groups {
		namesakes[g.Kind+" "+g.Name]++
	}
	for i := range m.Groups {
		g := &m.Groups[i]
		if g.Key = g.Kind + " " + g.Name; namesakes[g.Key] == 1 {
			g.Where = ""
			continue
		}
		g.Key += "\t" + g.Where
		taken[g.Key]++
		g.Key += fmt.Sprint(" ", taken[g.Key])
	}
}

func isCallOn(j *snapshot.Job, p *snapshot.Pool) bool {
	return j.Together && j.Name == p.Name && slices.ContainsFunc(j.Nodes, func(node string) bool { return slices.Contains(p.Nodes, node) })
}

// newPool adds to a pool what its ranks wait for in the calls of AskTogether that are under way.
func newPool(p snapshot.Pool, calls []snapshot.Job) group {
	traffic, comms := snapshot.Matrix{}, []snapshot.Comm{}
	for _, call := range calls {
		for i := range p.Ranks {
			if r := &p.Ranks[i]; r.State == snapshot.Running && r.Rank >= 0 && r.Rank < len(call.Ranks) && call.Ranks[r.Rank].Call != "" {
				in := call.Ranks[r.Rank]
				r.State, r.Call, r.Waited = in.State, in.Call, in.Waited
				p.States[r.State.String()]++
				p.States[snapshot.Running.String()]--
			}
		}
		for _, f := range call.Traffic {
			traffic.Add(f)
		}
		if slices.ContainsFunc(call.Why, func(f waitfor.Finding) bool { return f.Kind != waitfor.Running }) {
			p.Why = append(p.Why, call.Why...)
			if len(call.Comms) > 1 {
				comms = append(comms, call.Comms...)
			}
		}
	}
	maps.DeleteFunc(p.States, func(_ string, ranks int) bool { return ranks == 0 })
	g := newGroup(p.Kind(), &p.Group)
	g.Capacity, g.Traffic, g.Comms = p.Capacity, traffic.Flows(), newCommunicators(comms)
	if g.Keys = p.Keys; g.Keys != nil {
		for i, k := range g.Keys.Busiest {
			g.Keys.Busiest[i].Key = printable.Text(k.Key)
		}
	}
	if g.Kind == "pool" {
		g.Block = snapshot.BlockSize(p.Size)
	}
	if len(g.Nodes) > 0 {
		g.Where = "on " + g.Nodes[0]
	}
	return g
}

func newGroup(kind string, from *snapshot.Group) group {
	g := group{
		Kind: kind, Name: printable.Text(from.Name), Size: from.Size, States: from.States, Mailbox: from.Mailbox, Restarts: from.Restarts,
		Nodes: []string{}, Why: []finding{}, Ranks: newColumns(from.Ranks),
	}
	for _, node := range from.Nodes {
		g.Nodes = append(g.Nodes, printable.Text(node))
	}
	for _, f := range from.Why {
		g.Why = append(g.Why, finding{f.Kind, printable.Text(f.Text), runs(slices.Sorted(slices.Values(f.Ranks)))})
	}
	return g
}

func newCommunicators(comms []snapshot.Comm) []communicator {
	all := []communicator{}
	for _, c := range comms {
		c.Name = printable.Text(c.Name)
		all = append(all, communicator{c, runs(c.Ranks), fault.Ranks(c.Ranks)})
	}
	return all
}

func newColumns(ranks []snapshot.Rank) columns {
	column := func() []int { return make([]int, len(ranks)) }
	c := columns{nil, column(), column(), column(), column(), column(), column(), column()}
	index := map[string]int{}
	word := func(text string) int {
		if _, known := index[text]; !known {
			index[text], c.Words = len(c.Words), append(c.Words, printable.Text(text))
		}
		return index[text]
	}
	for i, r := range ranks {
		c.State[i], c.Node[i], c.Call[i] = word(r.State.String()), word(r.Node), word(r.Call)
		c.Rank[i], c.Mailbox[i], c.Restarts[i], c.Waited[i] = r.Rank, r.Mailbox, r.Restarts, int(r.Waited)
	}
	return c
}

// runs turns sorted ranks into the first and last of each run.
func runs(ranks []int) [][2]int {
	all := [][2]int{}
	for _, rank := range ranks {
		if last := len(all) - 1; last >= 0 && all[last][1]+1 == rank {
			all[last][1] = rank
		} else {
			all = append(all, [2]int{rank, rank})
		}
	}
	return all
}

func hasStraggler(v *snapshot.View) bool {
	for _, g := range v.Groups {
		if slices.ContainsFunc(g.Why, func(f waitfor.Finding) bool { return f.Kind == waitfor.Straggler }) {
			return true
		}
	}
	return false
}
