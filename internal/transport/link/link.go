// Package link is the protocol by which nodes get messages to each other once and in order, over a
// network that loses, repeats and reorders frames.
//
// An [Endpoint] is one node's side of all its links. It has no I/O, clock or lock: its owner feeds it
// messages, frames and the time, and takes from it frames to send and links that were lost.
//
// A link carries a stream of bytes each way. Each side numbers the link, later links higher, and
// sends data only once the peer has repeated that number. So no frame of an earlier link passes for
// one of this link, and nothing need be remembered of a link that is lost.
//
// Nothing is resent on a timeout, which would flood a receiver that is merely slow. A sender that waits
// too long sends a probe that says how far it has got. A receiver that has less reports the gap, and
// only then does the sender go back.
//
// Frames go by a relay, which reaches every node. A link may be switched to a direct path and back at
// any time. Only the relay shows that a peer is alive, so heartbeats stay there.
//
// It may import frame and the layers below the transport.
package link

import (
	"iter"
	"maps"
	"time"

	"github.com/troupe/troupe/internal/transport/frame"
)

// A Peer identifies a node. The ID alone is unique.
type Peer struct {
	Name string
	ID   uint64
}

// A Reason says why a link was lost.
type Reason uint8

// The reasons. Zero means that the link is not lost.
const (
	Silent       Reason = iota + 1 // the peer was not heard for DeadAfter
	Left                           // the peer closed
	Dropped                        // the peer gave the link up first
	CutOff                         // this node did not hear its own heartbeats
	Blocked                        // the peer is heard, but data does not reach it
	Incompatible                   // the peer speaks another version
	Closed                         // this node closed
)

// A Link is one side's state of a link. Once lost it stays lost.
type Link struct {
	Peer  Peer
	Owner any // for the Endpoint's owner

	lost          Reason
	local, remote uint64 // the two sides' numbers for the link; remote is the highest heard
	confirmed     bool   // the peer has repeated local, and remote is final
	version       uint8  // the highest that both speak, or 0 until the peer is heard

	// Sending.
	out     queue
	limit   uint64      // the peer allows the stream up to here
	round   uint16      // rewinds so far; a report of a gap in an earlier round is stale
	unasked uint64      // sent since the last Ask, overhead included
	flags   frame.Flags // for the next frame
	due     bool        // a frame must go out, with data or without
	ready   bool        // in Endpoint.ready
	next    *Link       // the one behind it there

	// Receiving.
	received uint64
	reported uint64 // the last Ack sent
	granted  uint64 // the peer may send up to here
	backlog  uint64 // what the peer has queued past received
	missed   uint16 // the peer's round in which a gap was last seen
	inGap    bool   // no data was accepted since

	directState
	timers
}

// Version returns the highest version that both nodes speak, or 0 if the peer has not been heard yet.
func (l *Link) Version() uint8 { return l.version }

// Lost returns why the link was lost, or zero.
func (l *Link) Lost() Reason { return l.lost }

// Queued returns about how many bytes the link holds that the peer has not acknowledged.
func (l *Link) Queued() int64 { return int64(l.out.size()) }

// An Endpoint is a node's side of all its links. It is not safe for concurrent use.
type Endpoint struct {
	self     Peer
	versions frame.Versions
	links    map[uint64]*Link // by the peer's ID; none is lost
	lastLink uint64
	lost     []*Link
	resends  uint64

	notices []notice  // frames that belong to no live link
	ready   linkQueue // links that may have a frame to send
	direct  []*Link   // for TakeDirect
	waiting int       // links with unacknowledged data

	budget
	clock
}

// New returns an Endpoint for the node self, which takes a peer for lost after deadAfter of silence.
func New(self Peer, deadAfter time.Duration) *Endpoint {
	return &Endpoint{self: self, versions: frame.Spoken, links: map[uint64]*Link{}, clock: newClock(deadAfter)}
}

// Speak sets the versions that the node speaks, in place of [frame.Spoken]. It comes before any other call.
func (e *Endpoint) Speak(v frame.Versions) { e.versions = v }

// Links yields the live links.
func (e *Endpoint) Links() iter.Seq[*Link] { return maps.Values(e.links) }

// Resends returns how often a link has gone back to fill a gap.
func (e *Endpoint) Resends() uint64 { return e.resends }

// Find returns the live link to the node with that ID, or nil.
func (e *Endpoint) Find(id uint64) *Link { return e.links[id] }

// Link returns the live link to p, which it makes if there is none.
func (e *Endpoint) Link(p Peer) *Link {
	if l := e.links[p.ID]; l != nil {
		return l
	}
	e.lastLink++
	l := &Link{Peer: p, local: e.lastLink, limit: minWindow, granted: minWindow}
	l.recent = true
	if p.ID == e.self.ID {
		l.remote, l.confirmed = l.local, true
	}
	e.links[p.ID] = l
	e.startPulses()
	return l
}

// Drained reports whether every live link has had all its data acknowledged.
func (e *Endpoint) Drained() bool { return e.waiting == 0 }

// Lose gives up a live link and frees its queue. Unless it knows already, the peer is told, once;
// if that frame is lost too, it finds out when it next probes.
func (e *Endpoint) Lose(l *Link, why Reason) {
	if l.lost != 0 {
		return
	}
	l.lost = why
	delete(e.links, l.Peer.ID)
	e.lost = append(e.lost, l)
	if l.out.head != nil {
		e.waiting--
	}
	l.out = queue{}
	e.account(l, l.received, l.received, 0)

	switch {
	case l.Peer.ID == e.self.ID, why == Left, why == Dropped, why == Incompatible:
	case why == Closed:
		// Not through notify: every peer must be told, however many there are.
		e.notices = append(e.notices, notice{to: l.Peer, header: frame.Header{Kind: frame.Bye}})
	default:
		e.notify(l.Peer, frame.Header{Kind: frame.Reset, From: l.local, To: l.remote})
	}
}

// LoseAll gives up every link. The link to the node itself is always among them.
func (e *Endpoint) LoseAll(why Reason) {
	e.Link(e.self)
	for _, l := range e.sorted() {
		e.Lose(l, why)
	}
}

// TakeLost returns the links that were lost since the last call, in that order.
func (e *Endpoint) TakeLost() []*Link {
	lost := e.lost
	e.lost = nil
	return lost
}
