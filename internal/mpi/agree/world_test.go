package agree

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A world is processes that make a series of calls, with links, an arbiter, and a failure detector that
// promises no more than the package asks of an owner. Each step is one of the things that could happen
// next, chosen at random.
type world struct {
	*testing.T
	*rand.Rand
	nodes    []*node
	calls    int
	retries  int
	flooded  bool
	runs     int
	store    store
	queries  []*query
	outages  int  // queries that are yet to fail
	thwarted bool // a query has failed
	acted    []action
}

// start is when every process is last known to be in touch.
var start = time.Unix(1e9, 0)

// A store is an arbiter.
type store map[string][]byte

func (s store) apply(q *Query) []byte {
	switch {
	case q.Verb == Forget:
		delete(s, q.Key)
	case q.Verb == Decide && s[q.Key] == nil:
		s[q.Key] = q.Value
	case q.Verb == Enter:
		if next := q.Claim.Enter(s[q.Key], KeepBytes); next != nil {
			s[q.Key] = next
		}
	}
	return s[q.Key]
}

// flood has other jobs' evictions push all that are there out of the register.
func (s store) flood() {
	reg, _ := readRegister(s[RegisterKey])
	reg.horizon = int(start.Unix())
	s[RegisterKey] = reg.add(eviction{time: reg.horizon + 2*int(keepFor.Seconds())}, 0)
}

// An action is a decision that a process has gone on with.
type action struct {
	key string
	*Decision
}

type state int

const (
	running state = iota
	crashed
	withdrawn
	returned
)

type node struct {
	index    int
	state    state
	lastKey  string // of its last call, where sides may have parted
	quitsAt  int    // the call before which its ranks return
	no       []bool // by call
	machines []*Agreement
	at       int // the call that its ranks are in, or on their way to
	voted    bool
	proposed bool         // in some call
	inbound  [][]envelope // by sender
	lost     []bool
	retired  []bool
	cut      []bool // from whom nothing more arrives
}

type envelope struct {
	call int
	key  string
	data []byte
}

type query struct {
	Query
	node    *node
	call    int
	applied bool
	result  []byte
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), store: store{}}
	size := 1 + w.IntN(6)
	w.calls, w.runs = 1+w.IntN(3), 1+w.IntN(size)
	for i := range size {
		n := &node{
			index: i, quitsAt: w.calls, machines: make([]*Agreement, w.calls),
			inbound: make([][]envelope, size), lost: make([]bool, size), retired: make([]bool, size), cut: make([]bool, size),
		}
		for range w.calls {
			n.no = append(n.no, w.IntN(12) == 0)
		}
		if w.IntN(10) == 0 {
			n.quitsAt = w.IntN(w.calls)
		}
		w.nodes = append(w.nodes, n)
	}
	return w
}

func (w *world) key(n *node, call int) string {
	if call == w.calls-1 {
		return "last" + n.lastKey
	}
	return fmt.Sprint("call", call)
}

func (w *world) machine(n *node, call int) *Agreement {
	if n.machines[call] == nil {
		cfg := Config{Key: w.key(n, call), Ranks: len(w.nodes), Self: n.index}
		for i := range w.nodes {
			cfg.Processes = append(cfg.Processes, Process{ID: uint64(100 + i), Run: uint64(i % w.runs)})
		}
		n.machines[call] = New(cfg)
		n.machines[call].InTouch(start, start)
	}
	return n.machines[call]
}

// settle does what an owner does after anything has happened to a process.
func (w *world) settle(n *node) {
	for call := 0; call < w.calls && n.state == running; call++ {
		m := n.machines[call]
		if m == nil {
			continue
		}
		for p := range w.nodes {
			if n.retired[p] {
				m.Retire(p)
			} else if n.lost[p] {
				m.Lose(p)
			}
		}
		out := m.Advance()
		w.carryOut(n, call, out)
		if d := m.Decision(); d != nil && call == n.at && n.voted {
			w.acted = append(w.acted, action{m.Key, d})
			n.at, n.voted = n.at+1, false
		}
		if out.Trouble != nil && call == n.at {
			if w.retries++; w.flooded && w.retries > 20 { // no time passes here, so the ranks give up
				w.crash(n)
			}
			n.voted = false
		}
		if m.Evicted() != nil {
			n.state = withdrawn
		} else if out.Lost != nil {
			call = -1 // its other calls must hear of that
		}
	}
}

func (w *world) carryOut(n *node, call int, out Output) {
	for _, s := range out.Sends {
		if to := w.nodes[s.To]; !to.cut[n.index] && !n.lost[s.To] {
			to.inbound[n.index] = append(to.inbound[n.index], envelope{call, w.key(n, call), s.Data})
		}
	}
	for _, p := range out.Lost {
		w.lose(n, p)
	}
	if out.Query != nil {
		n.proposed = n.proposed || out.Query.Verb == Decide
		w.queries = append(w.queries, &query{Query: *out.Query, node: n, call: call})
	}
}

func (w *world) lose(n *node, p int) {
	if !n.retired[p] {
		n.lost[p], n.cut[p], n.inbound[p] = true, true, nil
	}
}

// sever loses the end of what one process has sent another, and all that it sends later.
func (w *world) sever(from, to *node) {
	queue := to.inbound[from.index]
	to.cut[from.index], to.inbound[from.index] = true, queue[:w.IntN(len(queue)+1)]
}

func (w *world) crash(n *node) {
	n.state = crashed
	for _, other := range w.nodes {
		w.sever(n, other)
	}
}

// step does one thing, and reports whether there was any to do.
func (w *world) step() bool {
	var steps []func()
	for i, q := range w.queries {
		steps = append(steps, func() { w.serve(i, q) })
	}
	for _, n := range w.nodes {
		if n.state != running {
			continue
		}
		add := func(f func()) { steps = append(steps, func() { f(); w.settle(n) }) }
		if n.at == n.quitsAt {
			add(func() { n.state = returned })
		} else if !n.voted {
			add(func() {
				n.voted = true
				w.machine(n, n.at).Vote(Ballot{No: n.no[n.at]})
			})
		}
		for _, other := range w.nodes {
			if f := w.news(n, other); f != nil {
				add(f)
			}
		}
	}
	if len(steps) > 0 {
		steps[w.IntN(len(steps))]()
	}
	return len(steps) > 0
}

// news returns what n can find out next about another process, if anything.
func (w *world) news(n, other *node) func() {
	p := other.index
	switch {
	case n == other || n.lost[p] || n.retired[p]:
		return nil
	case len(n.inbound[p]) > 0:
		return func() {
			e := n.inbound[p][0]
			if n.inbound[p] = n.inbound[p][1:]; e.key == w.key(n, e.call) {
				if err := w.machine(n, e.call).Receive(p, e.data); err != nil {
					w.Fatal(err)
				}
			}
		}
	case other.lost[n.index]:
		return func() { w.findOut(n, other) }
	case other.state == running && !n.cut[p] || !n.awaits(p):
		return nil
	case other.state == returned && !n.cut[p]:
		return func() { n.retired[p] = true }
	default:
		return func() { w.lose(n, p) }
	}
}

// findOut is how n learns that another has given it up. With the link gone, it may instead take that
// one for lost, or hear only that its job is over.
func (w *world) findOut(n, other *node) {
	switch cut := n.cut[other.index]; {
	case cut && other.state == returned && w.IntN(2) == 0:
		n.retired[other.index] = true
	case cut && w.IntN(3) > 0:
		w.lose(n, other.index)
	default:
		n.state = withdrawn
		for call, m := range n.machines {
			if m != nil {
				m.Withdraw()
				w.carryOut(n, call, m.Advance())
			}
		}
	}
}

func (n *node) awaits(p int) bool {
	return slices.ContainsFunc(n.machines, func(m *Agreement) bool {
		return m != nil && !m.Done() && slices.Contains(slices.Collect(m.Awaited), p)
	})
}

// serve applies a query, or answers it. One that fails may still be applied, at any later time.
func (w *world) serve(i int, q *query) {
	n := q.node
	switch {
	case n != nil && w.outages > 0 && w.IntN(4) == 0:
		w.outages, w.thwarted = w.outages-1, true
		if q.node = nil; n.state == running {
			n.machines[q.call].Fail(errors.New("outage"))
		}
	case !q.applied:
		q.applied, q.result = true, w.store.apply(&q.Query)
		return
	default:
		if w.queries = slices.Delete(w.queries, i, i+1); n != nil && n.state == running {
			n.machines[q.call].Answer(q.result)
		}
	}
	if n != nil {
		w.settle(n)
	}
}
