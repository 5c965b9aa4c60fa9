package page

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/printable"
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
}

type group struct {
	Key      string          `json:"key"` // lasts from one look to the next
	Kind     string          `json:"kind"`
	Name     string          `json:"name"`
	Size     int             `json:"size"`
	Nodes    []string        `json:"nodes"`
	States   map[string]int  `json:"states"`
	Mailbox  int             `json:"mailbox"`
	Restarts int             `json:"restarts"`
	Capacity int             `json:"capacity"`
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

func newModel(namespace string, v *snapshot.View) model {
	m := model{Namespace: printable.Text(namespace), Nodes: v.Nodes, Traffic: v.Traffic, Paths: v.Paths, Groups: []group{}}
	for i := range m.Nodes {
		m.Nodes[i].Name = printable.Text(m.Nodes[i].Name)
	}
	for i := range m.Paths {
		m.Paths[i].Reason = printable.Text(m.Paths[i].Reason)
	}
	for _, j := range v.Jobs {
		g := newGroup(j.Kind(), &j.Group)
		g.Block, g.Traffic = j.Block, j.Traffic
		for _, c := range j.Comms {
			g.Comms = append(g.Comms, communicator{c, runs(c.Ranks), fault.Ranks(c.Ranks)})
		}
		m.Groups = append(m.Groups, g)
	}
	for _, p := range v.Pools {
		g := newGroup(p.Kind(), &p.Group)
		g.Capacity = p.Capacity
		m.Groups = append(m.Groups, g)
	}
	namesakes := map[string]int{}
	for i := range m.Groups {
		key := m.Groups[i].Kind + " " + m.Groups[i].Name
		namesakes[key]++
		m.Groups[i].Key = fmt.Sprint(key, " ", namesakes[key])
	}
	return m
}

func newGroup(kind string, from *snapshot.Group) group {
	g := group{
		Kind: kind, Name: printable.Text(from.Name), Size: from.Size, States: from.States, Mailbox: from.Mailbox, Restarts: from.Restarts,
		Nodes: []string{}, Why: []finding{}, Comms: []communicator{}, Traffic: []snapshot.Flow{}, Ranks: newColumns(from.Ranks),
	}
	for _, node := range from.Nodes {
		g.Nodes = append(g.Nodes, printable.Text(node))
	}
	for _, f := range from.Why {
		g.Why = append(g.Why, finding{f.Kind, f.Text, runs(slices.Sorted(slices.Values(f.Ranks)))})
	}
	return g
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
