package membership

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/troupe/troupe/internal/encoding/wire"
)

const ranksEach = 2

var (
	errRank    = errors.New("the rank failed")
	errSilent  = errors.New("it fell silent")
	errCutOff  = errors.New("cut off")
	errEvicted = errors.New("evicted")
	errQuit    = errors.New("the context ended")
)

// A world is the nodes of a few jobs, with owners that promise no more than the package asks of one.
// Each step is one of the things that could happen next, chosen at random.
type world struct {
	*testing.T
	*rand.Rand
	seed    uint64
	survive bool
	exits   bool // a process ends as soon as its run has
	nodes   []*node
}

// A node is a process, and the owner of a view.
type node struct {
	id, run  int
	view     View[*contact]
	contacts []*contact // all that it has made, oldest first
	held     []*contact // by id: those that its communicators have
	inbound  [][]packet // by sender
	cut      []bool     // whom it cannot reach
	arriving *arrival
	merge    *Merge[*contact]

	returned           [ranksEach]bool
	errs               [ranksEach]error
	prompted, finishes bool // Progress, and Publish, are due
	failure            error
	crashed, closed    bool
}

// A contact is a node's record of a peer.
type contact struct {
	Peer[*contact]
	node                     *node
	linked, watched, severed bool
	mute                     bool // it was silenced before the latest call of the view
}

type packet struct {
	kind Kind
	body []byte
}

// An arrival is a message whose sender has been looked up. Anything may happen before it is received.
type arrival struct {
	packet
	from *contact
}

// A blame is the failure of a whole node.
type blame struct {
	error
	node *node
}

type testErrors struct{}

func (testErrors) Failed(c *contact, cause error) error { return blame{cause, c.node} }
func (testErrors) Lost(c *contact, cause error) error   { return blame{cause, c.node} }
func (testErrors) Evicted(*contact) error               { return errEvicted }

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed}
	size, runs := 1+w.IntN(7), 1+w.IntN(3)
	w.survive = w.IntN(2) == 0
	for id := range size {
		w.nodes = append(w.nodes, &node{
			id: id, run: w.IntN(runs), held: make([]*contact, size), inbound: make([][]packet, size), cut: make([]bool, size),
		})
	}
	for _, n := range w.nodes {
		c := Config[*contact]{Ranks: ranksEach, Survive: w.survive, Errors: testErrors{}}
		for _, other := range w.runOf(n) {
			if other == n {
				c.Self = len(c.Nodes)
			}
			n.held[other.id] = n.newContact(other)
			c.Nodes = append(c.Nodes, &n.held[other.id].Peer)
		}
		n.view.Init(c)
		n.view.WatchRing()
		w.carryOut(n)
	}
	return w
}

func (w *world) failf(format string, args ...any) {
	w.Helper()
	w.Fatalf("seed %d: %s", w.seed, fmt.Sprintf(format, args...))
}

func (w *world) runOf(n *node) (nodes []*node) {
	for _, other := range w.nodes {
		if other.run == n.run {
			nodes = append(nodes, other)
		}
	}
	return nodes
}

func (w *world) anyNode() *node { return w.nodes[w.IntN(len(w.nodes))] }

func (n *node) String() string { return "node " + strconv.Itoa(n.id) }

func (n *node) open() bool { return !n.crashed && !n.closed }

func (n *node) address() Address { return Address{Node: uint64(n.id), Run: uint64(n.run)} }

func (n *node) newContact(other *node) *contact {
	c := &contact{node: other}
	c.Init(c, other.address())
	n.contacts = append(n.contacts, c)
	return c
}

func (n *node) lookUp(other *node) *contact {
	if other.run == n.run {
		return n.held[other.id]
	}
	if p := n.view.Listed(other.address()); p != nil {
		return p.Owner()
	}
	return n.newContact(other)
}

func (n *node) post(to *node, p packet) {
	if !n.cut[to.id] && !to.crashed {
		to.inbound[n.id] = append(to.inbound[n.id], p)
	}
}

// carryOut does what a view asks, and checks what must hold after every call.
func (w *world) carryOut(n *node) {
	for a := range n.view.Actions {
		switch c := a.Peer; a.Op {
		case Send, SendIfLinked:
			if c.mute {
				w.failf("%v sends %d to %v, which it has silenced", n, a.Kind, c.node)
			}
			if c.linked = c.linked || a.Op == Send; c.linked {
				n.post(c.node, packet{a.Kind, a.Body})
			}
		case NotifyEvicted:
			n.post(c.node, packet{kind: Evicted})
		case Connect:
			c.linked = true
		case Watch, Unwatch:
			if c.watched == (a.Op == Watch) {
				w.failf("%v watches %v twice, or unwatches it twice", n, c.node)
			}
			c.linked, c.watched = true, a.Op == Watch
		case Fail:
			w.checkFailure(n, a.Cause)
			n.failure = a.Cause
		case Prompt:
			n.prompted = true
		}
	}
	w.checkBeliefs(n)
}

// steps lists what the machinery could do next, without any further call of a program's.
func (w *world) steps() (steps []func()) {
	for _, n := range w.nodes {
		add := func(due bool, step func()) {
			if due && !n.crashed {
				steps = append(steps, func() { step(); w.carryOut(n) })
			}
		}
		add(n.arriving != nil, func() { w.receive(n) })
		add(n.finishes, func() { n.finishes = false; n.view.Publish() })
		add(n.prompted && !n.closed, func() { w.progress(n) })
		if n.arriving != nil {
			continue
		}
		for id, queue := range n.inbound {
			if len(queue) > 0 {
				add(true, func() { n.arriving, n.inbound[id] = &arrival{queue[0], n.lookUp(w.nodes[id])}, queue[1:] })
			}
		}
		for _, c := range n.contacts {
			if (c.node.crashed || n.cut[c.node.id]) && c.linked && !c.severed && !n.closed && len(n.inbound[c.node.id]) == 0 {
				add(true, func() { w.endLink(n, c) })
			}
		}
	}
	return steps
}

// step takes one of the steps, and reports whether there was any.
func (w *world) step() bool {
	steps := w.steps()
	if len(steps) > 0 {
		steps[w.IntN(len(steps))]()
	}
	return len(steps) > 0
}

func (w *world) settle() {
	for count := 0; w.step(); count++ {
		if count > 10_000 {
			w.failf("the nodes never fall quiet")
		}
	}
}

func (w *world) receive(n *node) {
	a := n.arriving
	n.arriving, a.from.linked = nil, true
	switch {
	case n.closed:
		if a.kind == Follow || a.kind == Done {
			n.post(a.from.node, packet{kind: Gone})
		}
	case n.view.OwesNotice(&a.from.Peer) && a.kind != Evicted:
		n.post(a.from.node, packet{kind: Evicted})
	default:
		r := wire.Read(a.body)
		if n.view.Receive(&a.from.Peer, a.kind, &r); r.Err() != nil {
			w.failf("%v cannot read message %d: %v", n, a.kind, r.Err())
		}
	}
}

func (w *world) endLink(n *node, c *contact) {
	c.severed = true
	if c.Foreign() && n.view.Listed(c.address) != &c.Peer {
		return
	}
	switch {
	case c.node.crashed || w.IntN(2) == 0:
		n.view.Lose(&c.Peer, errSilent)
	case w.IntN(2) == 0:
		n.view.Dropped(&c.Peer)
	default:
		n.view.CutOff(&c.Peer, errCutOff)
	}
}

// progress closes a node whose run is over. One that has failed waits only so long for the others.
func (w *world) progress(n *node) {
	n.prompted = false
	if idle, ended := n.view.Progress(nil); ended || idle && n.failure != nil {
		w.carryOut(n)
		w.checkEnd(n)
		n.closed = true
		n.view.Close()
		w.carryOut(n)
		n.crashed = w.exits
	}
}

// call has a node's program do something: follow a peer, merge, drop a communicator, or return.
func (w *world) call(n *node) {
	other := w.anyNode()
	switch c := n.held[other.id]; w.IntN(8) {
	case 0:
		w.returnRank(n, w.IntN(ranksEach), nil)
	case 1:
		n.release(other)
	case 2:
		if n.merge != nil {
			n.view.EndMerge(n.merge)
			n.merge = nil
		}
	default:
		if c == nil && n.merge == nil {
			n.merge = n.view.BeginMerge()
			break
		}
		if c == nil {
			c = n.view.Claim(n.merge, &n.newContact(other).Peer).Owner()
			n.held[other.id] = c
		}
		n.view.Follow(&c.Peer)
	}
	w.carryOut(n)
}

func (n *node) release(other *node) {
	if c := n.held[other.id]; c != nil && c.Foreign() {
		n.held[other.id] = nil
		n.view.Release(&c.Peer)
	}
}

// returnRank numbers each node's ranks from 0, which is all that a view needs.
func (w *world) returnRank(n *node, rank int, err error) {
	if n.returned[rank] {
		return
	}
	if n.returned[rank], n.errs[rank] = true, err; err != nil {
		n.view.RankFailed(rank, err)
	}
	finished, last := n.view.RankReturned(rank, err == nil)
	n.finishes, n.prompted = n.finishes || finished, n.prompted || last
	w.carryOut(n)
}
