package link

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/transport/frame"
)

const (
	deadAfter = time.Second
	step      = 5 * time.Millisecond
)

// noise is what messages are cut from.
var noise = func() []byte {
	b := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// A network is a simulated world of nodes. At every step it checks that what a link delivers is the
// start of what was posted on one link of its peer, and that the budget holds.
type network struct {
	testing.TB
	rng   *rand.Rand
	now   time.Duration
	nodes []*node
	posts [][]post // by the number of the sending link

	loss, repeat float64
	jitter       time.Duration // frames overtake each other by up to this
	frames       [frame.Offer + 1]int
	dataBytes    int
	directLoss   float64 // in place of loss, on direct paths
	directBytes  int
}

type post struct {
	route Route
	size  int
}

type flight struct {
	due     time.Duration
	mailbox string
	frame   []byte
	direct  bool
}

type node struct {
	*Endpoint
	net      *network
	maxFrame int
	inbox    []flight
	tickAt   time.Duration // or 0
	outgoing Outgoing
	losses   []*Link
	fills    []func() // each ends a Reservation

	pausedUntil time.Duration // it does not run, and frames wait for it
	cutUntil    time.Duration // it runs, and frames from and to it vanish, but for direct ones
	readRate    int           // bytes a step, or 0 for any number
}

// A tally is the simulation's note on a link.
type tally struct {
	number   int // as a sender
	source   int // the peer's link that it receives from, or -1
	received int
	stream   frame.Assembler
}

func newNetwork(t testing.TB, seed uint64, nodes int) *network {
	w := &network{TB: t, rng: rand.New(rand.NewPCG(seed, 0))}
	for i := range nodes {
		w.nodes = append(w.nodes, &node{Endpoint: New(Peer{fmt.Sprint("n", i), uint64(i + 1)}, deadAfter), net: w, maxFrame: MaxFrame})
	}
	return w
}

func (w *network) tally(l *Link) *tally {
	if l.Owner == nil {
		l.Owner = &tally{number: len(w.posts), source: -1}
		w.posts = append(w.posts, nil)
	}
	return l.Owner.(*tally)
}

// post sends a message that starts with the number of its link and its place there.
func (n *node) post(to *node, mailbox string, size int) *Link {
	l := n.Link(to.self)
	number := n.net.tally(l).number
	posts := &n.net.posts[number]
	label := binary.LittleEndian.AppendUint64(nil, uint64(number)<<32|uint64(len(*posts)))
	r, parts := Route{Mailbox: mailbox}, [][]byte{label, noise[len(*posts):][:size]}
	*posts = append(*posts, post{r, size})
	if size += len(label); size <= Small {
		n.Post(l, r, size, parts)
	} else if place, ok := n.Reserve(l, r, size, n.net.rng.IntN(2) == 0); ok {
		n.sendReserved(l, place, r, size, parts)
	} else {
		n.PostPacked(l, Pack(r, size, parts))
	}
	return l
}

// sendReserved sends some of a message at once, and leaves the copy and the end of the Reservation
// to later turns, so that anything can happen in between.
func (n *node) sendReserved(l *Link, place Reservation, r Route, size int, parts [][]byte) {
	stream := slices.Concat(frame.AppendLength(nil, size), parts[0], parts[1])
	for range n.net.rng.IntN(8) {
		if offset, count := n.NextReserved(&n.outgoing, l, place, Small<<n.net.rng.IntN(4)); count > 0 {
			n.outgoing.Body = stream[offset:][:count]
			n.transmitDirect(&n.outgoing)
		}
	}
	n.fills = append(n.fills, func() {
		skip := l.Skippable(place)
		n.fills = append(n.fills, func() { n.Fill(l, place, PackFrom(r, size, parts, skip), skip) })
	})
}

func (w *network) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		w.now += step
		for _, n := range w.nodes {
			if w.now >= n.pausedUntil {
				n.turn()
			}
		}
	}
}

// until runs until ok, and returns how long that took.
func (w *network) until(what string, ok func() bool) time.Duration {
	w.Helper()
	start := w.now
	for !ok() {
		if w.run(step); w.now-start > 60*deadAfter {
			w.Fatalf("gave up waiting for %s", what)
		}
	}
	return w.now - start
}

func (n *node) turn() {
	w := n.net
	// The clock comes first: after a pause, that is the order which tempts a node to condemn its peers.
	if n.tickAt != 0 && w.now >= n.tickAt {
		n.tickAt = 0
		if wait := n.Tick(w.now); wait > 0 {
			n.tickAt = w.now + wait
		}
	}
	read := 0
	n.inbox = slices.DeleteFunc(n.inbox, func(f flight) bool {
		if f.due > w.now || n.readRate > 0 && read >= n.readRate {
			return false
		}
		if read += len(f.frame); f.direct || w.now >= n.cutUntil {
			n.deliver(f)
		}
		return true
	})
	if len(n.fills) > 0 && w.rng.IntN(2) == 0 {
		fill := n.fills[0]
		n.fills = n.fills[1:]
		fill()
	}
	for l := n.TakeDirect(); l != nil; l = n.TakeDirect() {
		for n.NextDirect(&n.outgoing, l) {
			n.transmitDirect(&n.outgoing)
		}
	}
	for n.Next(&n.outgoing, n.maxFrame) {
		n.transmit(&n.outgoing)
	}
	if wait, ok := n.Alarm(); ok {
		n.tickAt = w.now + wait
	}
	n.losses = append(n.losses, n.TakeLost()...)
	n.audit()
}

func (n *node) transmit(p *Outgoing) {
	w := n.net
	if w.frames[p.Kind]++; p.Kind == frame.Data {
		w.dataBytes += len(p.Frame) - frame.HeaderSize
	}
	if len(p.Frame) > n.maxFrame {
		w.Fatalf("a frame of %d bytes exceeds %d", len(p.Frame), n.maxFrame)
	}
	to := w.nodes[p.To.ID-1]
	for again := w.now >= n.cutUntil; again; again = w.rng.Float64() < w.repeat {
		if w.rng.Float64() >= w.loss {
			delay := time.Duration(w.rng.Int64N(int64(w.jitter) + 1))
			to.inbox = append(to.inbox, flight{w.now + delay, p.Mailbox, bytes.Clone(p.Frame), false})
		}
	}
}

func (n *node) transmitDirect(p *Outgoing) {
	w := n.net
	w.directBytes += len(p.Body)
	to := w.nodes[p.To.ID-1]
	for again := true; again; again = w.rng.Float64() < w.repeat {
		if w.rng.Float64() >= w.directLoss {
			delay := time.Duration(w.rng.Int64N(int64(w.jitter)/2 + 1))
			to.inbox = append(to.inbox, flight{w.now + delay, p.Mailbox, slices.Concat(p.Frame, p.Body), true})
		}
	}
}

func (n *node) deliver(in flight) {
	w := n.net
	var f frame.Frame
	if err := f.Decode(in.frame); err != nil {
		w.Fatal(err)
	}
	var stream []byte
	l := n.Find(f.Node)
	if !in.direct {
		l, stream = n.Receive(&f)
	} else if l != nil {
		stream = n.ReceiveDirect(l, &f)
	}
	for len(stream) > 0 {
		t := w.tally(l)
		message, rest, ok := t.stream.Next(stream)
		if !ok {
			return
		}
		label := binary.LittleEndian.Uint64(message)
		source, place := int(label>>32), int(uint32(label))
		if t.source < 0 {
			t.source = source
		}
		if source != t.source || place != t.received || l.lost != 0 {
			w.Fatalf("got message %d of link %d, want message %d of link %d", place, source, t.received, t.source)
		}
		want := &w.posts[source][place]
		if want.route.Mailbox != in.mailbox || !bytes.Equal(message[8:], noise[place:][:want.size]) {
			w.Fatalf("message %d of link %d is damaged, or came twice", place, source)
		}
		want.route = Route{} // delivered
		t.received++
		stream = rest
	}
}

// audit checks the sums that an Endpoint keeps.
func (n *node) audit() {
	var sum budget
	var waiting int
	var windows uint64
	for _, l := range n.links {
		sum.lent += l.loan()
		sum.backlogged += int64(min(l.backlog, 1))
		windows += l.granted - l.received
		if l.out.head != nil {
			waiting++
		}
	}
	if sum != n.budget || waiting != n.waiting || windows > Budget {
		n.net.Fatalf("%v counts %+v and %d waiting, not %+v and %d; its windows are %d bytes", n.self, n.budget, n.waiting, sum, waiting, windows)
	}
}

// delivered reports whether all that was posted on l has arrived.
func (w *network) delivered(l *Link) bool {
	return !slices.ContainsFunc(w.posts[w.tally(l).number], func(p post) bool { return p.route != Route{} })
}

func (w *network) drained() bool {
	return !slices.ContainsFunc(w.nodes, func(n *node) bool { return !n.Drained() })
}
