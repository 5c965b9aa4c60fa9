package snapshot

import "github.com/troupe/troupe/internal/report/waitfor"

// A View is all that is known of a namespace at one moment. Its JSON is what "troupe ps -json" prints.
type View struct {
	Nodes   []Node `json:"nodes"`
	Jobs    []Job  `json:"jobs"`
	Pools   []Pool `json:"pools"`
	Traffic []Flow `json:"traffic"` // between nodes, by their indices
	Paths   []Path `json:"paths"`
}

// A Path is the way that one node's messages take to some others.
type Path struct {
	From   int    `json:"from"` // nodes go by their indices
	To     []int  `json:"to"`
	Path   string `json:"path"`             // "nats", "direct" or "direct, TLS"
	Reason string `json:"reason,omitempty"` // why it is not direct
}

// A Node is one process. Of a silent one only the name and the ranks are known.
type Node struct {
	Name   string  `json:"name"`
	Silent bool    `json:"silent"`
	Host   string  `json:"host,omitempty"`
	PID    int     `json:"pid,omitempty"`
	Uptime float64 `json:"uptime_seconds,omitempty"`
	Ranks  int     `json:"ranks"`
	Actors int     `json:"actors"`
}

// A Group is what jobs and pools have in common.
type Group struct {
	Name     string            `json:"name"`
	Size     int               `json:"size"`
	Nodes    []string          `json:"nodes"`
	States   map[string]int    `json:"states"` // how many ranks are in each
	Mailbox  int               `json:"mailbox"`
	Restarts int               `json:"restarts"`
	Ranks    []Rank            `json:"ranks,omitempty"`
	Why      []waitfor.Finding `json:"why,omitempty"`
	Error    string            `json:"-"` // of a job that has failed; it may quote a message, so only "troupe why" shows it
}

// A Rank is one rank of a job or pool.
type Rank struct {
	Rank     int     `json:"rank"`
	Node     string  `json:"node"`
	State    State   `json:"state"`
	Mailbox  int     `json:"mailbox"`
	Restarts int     `json:"restarts"`
	Call     string  `json:"call,omitempty"` // that it waits in; of an actor, its running method
	Waited   float64 `json:"waited_seconds,omitempty"`
}

// A Job is one run of a job, or one AskTogether call. Its Ranks are all there, in order.
type Job struct {
	Group
	ID       uint64 `json:"id,string"`
	Together bool   `json:"together,omitempty"`
	Comms    []Comm `json:"communicators"` // each parent before its children
	Block    int    `json:"traffic_block"` // ranks to an index of Traffic
	Traffic  []Flow `json:"traffic"`       // messages from rank to rank, on the communicators that still exist
}

// A Comm is a communicator.
type Comm struct {
	Name    string `json:"name"`
	Depth   int    `json:"depth"` // its ancestors in the list
	Size    int    `json:"size"`
	Ranks   []int  `json:"ranks"` // as the job counts them; only those on nodes that answered
	Mailbox int    `json:"mailbox"`
	Revoked bool   `json:"revoked,omitempty"`
}

// A Pool is a pool, or the lone actors of one type on one node. Ranks that have no host are not
// among its Ranks.
type Pool struct {
	Group
	Lone     bool  `json:"lone,omitempty"`
	Capacity int   `json:"mailbox_capacity"`
	Keys     *Keys `json:"keys,omitempty"` // nil unless its ranks are a set's shards
}

// Groups yields the jobs and then the pools, each with the word for what it is.
func (v *View) Groups(yield func(kind string, g *Group) bool) {
	for i := range v.Jobs {
		if !yield(v.Jobs[i].Kind(), &v.Jobs[i].Group) {
			return
		}
	}
	for i := range v.Pools {
		if !yield(v.Pools[i].Kind(), &v.Pools[i].Group) {
			return
		}
	}
}

// Kind returns "job", or "call" for an AskTogether.
func (j *Job) Kind() string {
	if j.Together {
		return "call"
	}
	return "job"
}

// Kind returns "pool", "keyed" for the shards of a set, or "actors" for lone ones.
func (p *Pool) Kind() string {
	switch {
	case p.Lone:
		return "actors"
	case p.Keys != nil:
		return "keyed"
	}
	return "pool"
}

// sumUp works out the group's totals from its ranks.
func (g *Group) sumUp() {
	g.States, g.Nodes = map[string]int{}, []string{}
	seen := map[string]bool{}
	for _, r := range g.Ranks {
		g.States[r.State.String()]++
		g.Mailbox += r.Mailbox
		g.Restarts += r.Restarts
		if !seen[r.Node] {
			seen[r.Node], g.Nodes = true, append(g.Nodes, r.Node)
		}
	}
}
