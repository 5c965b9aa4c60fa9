package membership

import (
	"errors"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

type mishap int

const (
	rankFails mishap = iota
	crash
	quit
	partition // two sides may each take the other for lost
	expel     // an agreement gives up a node that is running
	verdict   // an agreement has gone on without the node
)

func (w *world) inflict(m mishap) {
	n, other := w.anyNode(), w.anyNode()
	if !n.open() {
		return
	}
	switch c := n.held[other.id]; m {
	case rankFails:
		w.returnRank(n, w.IntN(ranksEach), errRank)
	case crash:
		n.crashed = true
		for _, to := range w.nodes {
			to.inbound[n.id] = to.inbound[n.id][:w.IntN(len(to.inbound[n.id])+1)]
		}
	case quit:
		n.view.Quit(errQuit)
	case partition:
		side := slices.DeleteFunc(slices.Clone(w.nodes), func(*node) bool { return w.IntN(2) == 0 })
		for _, a := range side {
			for _, b := range w.nodes {
				if !slices.Contains(side, b) {
					a.cut[b.id], b.cut[a.id], a.inbound[b.id], b.inbound[a.id] = true, true, nil, nil
				}
			}
		}
	case expel:
		// A job that is not to survive sends no notice: there the victim learns of it from the link that ended.
		if c != nil && other != n && (w.survive || c.Foreign()) {
			n.view.Expel(&c.Peer, errSilent)
		}
	case verdict:
		if back := other.held[n.id]; c != nil && back != nil && other != n && other.open() && back.Lost() == nil && !back.Gone() {
			other.view.Expel(&back.Peer, errSilent)
			w.carryOut(other)
			n.view.Evicted([]*Peer[*contact]{&n.held[n.id].Peer, &c.Peer}, errEvicted)
		}
	}
	w.carryOut(n)
}

// simulate runs programs among some mishaps, and checks at three quiet points that nobody is left waiting.
func simulate(t *testing.T, kinds []mishap, check func(*world)) {
	t.Parallel()
	for seed := range uint64(testkit.Full(testkit.UnderRace(200, 1000), 50_000)) {
		w := newWorld(t, seed)
		for range w.IntN(200) {
			switch n := w.anyNode(); {
			case len(kinds) > 0 && w.IntN(50) == 0:
				w.inflict(kinds[w.IntN(len(kinds))])
			case n.open() && w.IntN(3) == 0:
				w.call(n)
			default:
				w.step()
			}
		}
		w.settle()
		w.checkFollowersKnow()

		w.eachOpen(func(n *node) {
			for _, other := range w.nodes {
				n.release(other)
			}
		})
		if w.settle(); len(kinds) == 0 {
			w.eachOpen(w.checkNoneListed)
		}

		w.eachOpen(func(n *node) {
			for rank := range ranksEach {
				w.returnRank(n, rank, nil)
			}
		})
		w.settle()
		w.eachOpen(func(n *node) { w.failf("%v waits for ever for the end of its run", n) })
		check(w)
	}
}

func (w *world) eachOpen(do func(*node)) {
	for _, n := range w.nodes {
		if n.open() {
			do(n)
			w.carryOut(n)
		}
	}
}

// checkBeliefs holds after every call of a view.
func (w *world) checkBeliefs(n *node) {
	for _, c := range n.contacts {
		if c.mute && !c.Silenced() || c.Lost() != nil && !c.Silenced() {
			w.failf("%v listens to %v, which it has lost", n, c.node)
		}
		if c.mute = c.Silenced(); n.closed && c.watched {
			w.failf("%v is closed, and watches %v", n, c.node)
		}
		for rank := range ranksEach {
			if c.Returned(rank) && !c.node.returned[rank] {
				w.failf("%v believes that rank %d of %v has returned", n, rank, c.node)
			}
		}
	}
}

// checkFailure holds when a job fails at a node. One that is to survive fails only by the node's own leaving.
func (w *world) checkFailure(n *node, cause error) {
	if n.failure != nil {
		w.failf("%v fails twice", n)
	}
	if b, ok := errors.AsType[blame](cause); w.survive && (ok && b.node != n || errors.Is(cause, errRank)) {
		w.failf("%v does not survive: %v", n, cause)
	}
}

// checkEnd holds when a node is about to close. It may succeed while another's ranks run only under Survive.
func (w *world) checkEnd(n *node) {
	for _, other := range w.runOf(n) {
		if !w.survive && n.view.Err() == nil && slices.Contains(other.returned[:], false) {
			w.failf("%v succeeds while ranks of %v run", n, other)
		}
	}
}

// checkFollowersKnow holds when all is quiet: no rank waits for one that has returned or crashed.
func (w *world) checkFollowersKnow() {
	w.eachOpen(func(n *node) {
		for _, c := range n.held {
			if c == nil || c.node == n || !c.Followed() || n.failure != nil {
				continue
			}
			for rank := range ranksEach {
				if finished, failure := c.Fate(rank); (c.node.returned[rank] || c.node.crashed) && !finished && failure == nil {
					w.failf("%v follows %v, and has no news of its rank %d", n, c.node, rank)
				}
			}
		}
	})
}

// checkNoneListed holds when all is quiet, and no job has a communicator with another.
func (w *world) checkNoneListed(n *node) {
	for p := range n.view.Peers {
		if p.Foreign() {
			w.failf("%v never forgets %v", n, p.Owner().node)
		}
	}
}

func TestWithoutMishapsEveryRunSucceedsAndForgetsTheOthers(t *testing.T) {
	simulate(t, nil, func(w *world) {
		for _, n := range w.nodes {
			if n.view.Err() != nil || slices.ContainsFunc(n.contacts, func(c *contact) bool { return c.Lost() != nil }) {
				w.failf("%v has lost a peer, or failed: %v", n, n.view.Err())
			}
		}
	})
}

func TestProcessesThatExitAfterTheRunFailNobody(t *testing.T) {
	t.Parallel()
	for seed := range uint64(testkit.Size(1000, 20_000)) {
		w := newWorld(t, seed)
		w.exits = true
		w.eachOpen(func(n *node) {
			for rank := range ranksEach {
				w.returnRank(n, rank, nil)
			}
		})
		w.settle()
		for _, n := range w.nodes {
			if !n.closed || n.view.Err() != nil {
				w.failf("%v still waits, or has failed: %v", n, n.view.Err())
			}
		}
	}
}

func TestAFailedRankFailsItsWholeRunUnlessThatSurvives(t *testing.T) {
	simulate(t, []mishap{rankFails}, func(w *world) {
		failed := func(n *node) bool { return slices.Contains(n.errs[:], errRank) }
		for _, n := range w.nodes {
			if want := failed(n) || !w.survive && slices.ContainsFunc(w.runOf(n), failed); errors.Is(n.view.Err(), errRank) != want {
				w.failf("%v ends with %v", n, n.view.Err())
			}
		}
	})
}

func TestSurvivorsGoOnWithoutNodesThatCrash(t *testing.T) {
	simulate(t, []mishap{crash}, func(w *world) {
		for _, n := range w.nodes {
			if w.survive && n.view.Err() != nil {
				w.failf("%v ends with %v", n, n.view.Err())
			}
		}
	})
}

func TestNobodyWaitsForEverWhateverHappens(t *testing.T) {
	simulate(t, []mishap{rankFails, crash, quit, partition, expel, verdict}, func(*world) {})
}

func TestAnExpelledNodeLearnsOfItAndBlamesNobody(t *testing.T) {
	tried := 0
	for seed := range uint64(100) {
		w := newWorld(t, seed)
		run := w.runOf(w.nodes[0])
		if !w.survive || len(run) < 2 {
			continue
		}
		tried++
		by, victim := run[0], run[1]
		by.view.Expel(&by.held[victim.id].Peer, errSilent)
		w.carryOut(by)
		w.settle()
		for _, n := range run {
			if b, _ := errors.AsType[blame](n.failure); (n == victim) != errors.Is(b.error, errEvicted) {
				w.failf("%v has the failure %v", n, n.failure)
			}
			if n != victim && n.held[victim.id].Lost() == nil {
				w.failf("%v still counts on %v", n, victim)
			}
		}
	}
	if tried == 0 {
		t.Fatal("no seed has such a run")
	}
}

func TestANodeThatHasLeftWatchesNoPeerThatHasDeparted(t *testing.T) {
	w := &world{T: t}
	n, other := &node{cut: []bool{true, true}}, &node{id: 1, run: 1}
	n.view.Init(Config[*contact]{Nodes: []*Peer[*contact]{&n.newContact(n).Peer}, Ranks: 1, Survive: true})
	p := n.view.Claim(n.view.BeginMerge(), &n.newContact(other).Peer)
	n.view.Quit(errQuit)
	n.view.hearAbort(p, errRank)
	n.view.Follow(p)
	n.view.Close()
	if w.carryOut(n); p.Owner().watched {
		t.Error("the watch outlives the job")
	}
}
