package mux

import (
	"cmp"
	"context"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

// This file chooses each link's path. A link starts on the relay. Once it is busy, its sender begins an
// attempt and offers it to the peer, which answers with an attempt of its own or withdraws. Offers may be
// lost, so each side repeats its own until it is connected or gives up.

const (
	// MaxDirect is the usual limit on a node's direct connections.
	MaxDirect = 128

	maxAttempts = 64 // at a time

	firstRepeat = 10 * time.Millisecond // of an offer
	minBackoff  = 250 * time.Millisecond
	maxBackoff  = time.Minute
)

// What the body of an Offer frame starts with.
const (
	offerAsks     = iota // an offer that begins an attempt at the peer
	offerAnswers         // an offer that does not
	withdrawOff          // this and the rest end the peer's attempt or connection with the ticket that follows
	withdrawFull         // also for a connection that has to make room
	withdrawEnded        // the connection broke or fell silent
	withdrawBusy         // the node has maxAttempts under way
)

// Why a link is on the relay.
const (
	whyOff      = "direct links are off on this node"
	whyPeerOff  = "direct links are off on the other node"
	whySelf     = "the link is to the node itself"
	whyIdle     = "the link has not been busy"
	whyTrying   = "connecting"
	whyFull     = "busier links have all of this node's connections"
	whyPeerFull = "busier links have all of the other node's connections"
	whyBusy     = "this node is making too many connections at once, and will try again"
	whyPeerBusy = "the other node is making too many connections at once, and will be asked again"
	whySilent   = "the direct connection fell silent"
	whyPeerLeft = "the other node gave the direct connection up"
)

// busyLoad is the load from which a link is worth a connection: 16 small messages within about a second,
// or one of 64 KiB.
const busyLoad = 16

// A load measures recent traffic. It halves each second.
type load struct {
	value uint64
	since time.Duration
}

func (w *load) add(bytes int) { w.value += 1 + uint64(bytes)>>12 }

func (w *load) at(now time.Duration) uint64 {
	seconds := (now - w.since) / time.Second
	w.value >>= seconds
	w.since += seconds * time.Second
	return w.value
}

// pathChoice is a link's share of the choice. It is guarded by Mux.mu.
type pathChoice struct {
	load     load
	reviewAt uint64 // the load at which to look at the clock again

	attempt    *attempt
	peerTicket uint64 // the highest that was dealt with
	retryAt    time.Duration
	backoff    time.Duration
	why        string // of the last failure
}

type attempt struct {
	*tcppath.Attempt
	cancel context.CancelFunc
}

// AllowDirect lets up to limit links move to connections of p, which the Mux closes when it ends.
func (m *Mux) AllowDirect(p *tcppath.Path, limit int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended == nil {
		m.tcp, m.maxDirect = p, limit
	}
	return m.ended
}

// spawn runs f on a goroutine that the Mux's end waits for. The caller holds mu, and the Mux has not ended.
func (m *Mux) spawn(f func()) {
	m.directs.Go(func() {
		pprof.SetGoroutineLabels(context.Background()) // it is no part of the rank that started it
		f()
	})
}

// The functions from here to negotiate need Mux.mu.

// sending counts a message towards l's load, and begins an attempt if that makes l busy.
func (m *Mux) sending(l *Link, size int) {
	if l.load.add(size); l.load.value < max(l.reviewAt, busyLoad) || l.direct.Load() != nil {
		return
	}
	now := m.now()
	busy := l.load.at(now) >= busyLoad
	l.reviewAt = l.load.value + busyLoad/2
	if busy && l.attempt == nil && now >= l.retryAt && l.why != whyPeerOff && l.peer.ID != m.cfg.Self.ID {
		m.begin(l, offerAsks)
	}
}

// begin starts an attempt for l. If there is no room for one, it returns the withdrawal that says why.
func (m *Mux) begin(l *Link, kind byte) (refusal byte, ok bool) {
	switch now := m.now(); {
	case len(m.conns) >= m.maxDirect && 2*m.idlest().link.load.at(now) >= l.load.at(now):
		m.failed(l, whyFull)
		return withdrawFull, false
	case m.attempts >= maxAttempts:
		m.failed(l, whyBusy)
		return withdrawBusy, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), tcppath.Timeout)
	a := &attempt{m.tcp.Begin(l.peer.ID), cancel}
	l.attempt = a
	m.attempts++
	m.spawn(func() { m.negotiate(ctx, l, a, kind) })
	return 0, true
}

// idlest returns the connection with the least load. There must be one.
func (m *Mux) idlest() (least *directConn) {
	now := m.now()
	for d := range m.conns {
		if least == nil || d.link.load.at(now) < least.link.load.at(now) {
			least = d
		}
	}
	return least
}

// offered takes the body of an Offer frame.
func (m *Mux) offered(l *Link, body []byte) {
	r := wire.Read(body)
	kind := r.Byte()
	if kind > offerAnswers {
		m.withdrawn(l, kind, r.Uint())
		return
	}
	o := tcppath.ReadOffer(&r)
	if r.Err() != nil {
		return
	}
	if m.tcp == nil {
		m.withdraw(l, withdrawOff, o.Ticket)
		return
	}
	if l.attempt == nil {
		if kind != offerAsks || o.Ticket <= l.peerTicket {
			return
		}
		if d := l.direct.Load(); d != nil {
			m.disconnect(d, whyPeerLeft)
		}
		if refusal, ok := m.begin(l, offerAnswers); !ok {
			m.withdraw(l, refusal, o.Ticket)
			return
		}
	}
	l.peerTicket = max(l.peerTicket, o.Ticket)
	l.attempt.Dial(o)
}

func (m *Mux) withdraw(l *Link, kind byte, peerTicket uint64) {
	m.endpoint.Offer(l.state, wire.AppendUint([]byte{kind}, peerTicket))
}

func (m *Mux) withdrawn(l *Link, kind byte, ticket uint64) {
	why := cmp.Or(map[byte]string{withdrawOff: whyPeerOff, withdrawFull: whyPeerFull, withdrawBusy: whyPeerBusy}[kind], whyPeerLeft)
	switch d := l.direct.Load(); {
	case d != nil && d.ticket == ticket:
		m.disconnect(d, why)
	case l.attempt != nil && l.attempt.Ticket() == ticket:
		m.endAttempt(l)
		m.failed(l, why)
	}
}

func (m *Mux) endAttempt(l *Link) {
	if l.attempt != nil {
		l.attempt.cancel()
		l.attempt = nil
		m.attempts--
	}
}

// failed notes why l is on the relay, and puts off its next attempt.
func (m *Mux) failed(l *Link, why string) {
	l.backoff = min(max(2*l.backoff, minBackoff), maxBackoff)
	l.why, l.retryAt, l.reviewAt = why, m.now()+l.backoff, 0
}

// connect moves l to conn.
func (m *Mux) connect(l *Link, conn *tcppath.Conn, ticket uint64) {
	if len(m.conns) >= m.maxDirect {
		m.giveUp(m.idlest(), withdrawFull, whyFull)
	}
	d := &directConn{
		link: l, conn: conn, ticket: ticket, opened: m.now(), batchSize: batchPlain,
		wake: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	if conn.TLS() {
		d.batchSize = batchTLS
	}
	m.conns[d] = struct{}{}
	l.peerTicket = max(l.peerTicket, conn.PeerTicket)
	l.direct.Store(d)
	m.endpoint.Switch(l.state, true)
	m.spawn(d.write)
	m.spawn(d.serve)
}

// disconnect moves d's link back to the relay.
func (m *Mux) disconnect(d *directConn, why string) {
	l := d.link
	if m.now()-d.opened > maxBackoff {
		l.backoff = 0
	}
	m.failed(l, why)
	l.direct.Store(nil)
	delete(m.conns, d)
	if l.state.Direct() {
		m.endpoint.Switch(l.state, false)
	}
	close(d.closed)
	m.spawn(d.conn.Close) // which waits for the reader, and this may be the reader
}

// giveUp disconnects d and tells the peer, which a connection that has fallen silent would not.
func (m *Mux) giveUp(d *directConn, kind byte, why string) {
	m.withdraw(d.link, kind, d.conn.PeerTicket)
	m.disconnect(d, why)
}

// broke gives d up for an error, unless it has been given up.
func (m *Mux) broke(d *directConn, err error) {
	if d.current() {
		m.giveUp(d, withdrawEnded, fmt.Sprint("the direct connection broke: ", err))
	}
}

// tendDirect does what the endpoint's last steps ask of the direct connections.
func (m *Mux) tendDirect() {
	for state := m.endpoint.TakeDirect(); state != nil; state = m.endpoint.TakeDirect() {
		switch d := m.linkOf(state).direct.Load(); {
		case d == nil:
		case !state.Direct():
			m.giveUp(d, withdrawEnded, whySilent)
		case !d.writing && state.HasDirect():
			d.rouse()
		}
	}
}

// leaveDirect ends the attempt and the connection of a link that is lost.
func (m *Mux) leaveDirect(l *Link) {
	m.endAttempt(l)
	if d := l.direct.Load(); d != nil {
		m.disconnect(d, "")
	}
}

// pathOf returns the path that l is on.
func (m *Mux) pathOf(l *Link) LinkPath {
	switch d := l.direct.Load(); {
	case d != nil:
		return LinkPath{Direct: true, TLS: d.conn.TLS()}
	case l.peer.ID == m.cfg.Self.ID:
		return LinkPath{Reason: whySelf}
	case m.tcp == nil:
		return LinkPath{Reason: whyOff}
	case l.attempt != nil:
		return LinkPath{Reason: cmp.Or(l.why, whyTrying)}
	}
	return LinkPath{Reason: cmp.Or(l.why, whyIdle)}
}

// negotiate runs an attempt until it gives a connection or ctx ends.
func (m *Mux) negotiate(ctx context.Context, l *Link, a *attempt, kind byte) {
	defer a.Close()
	body := a.Offer().Append([]byte{kind})
	var conn *tcppath.Conn
	for wait := firstRepeat; conn == nil && ctx.Err() == nil; wait = min(2*wait, time.Second) {
		m.mu.Lock()
		if !l.state.Confirmed() {
			wait = firstRepeat / 4 // no offer is sent before the link's handshake is over
		}
		m.endpoint.Offer(l.state, body)
		m.unlock()
		select {
		case conn = <-a.Result():
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}

	m.mu.Lock()
	defer m.unlock()
	switch {
	case l.attempt != a:
		if conn != nil {
			conn.Close()
		}
	case conn == nil:
		m.endAttempt(l)
		m.failed(l, fmt.Sprint("could not connect: ", a.Err()))
	default:
		m.endAttempt(l)
		m.connect(l, conn, a.Ticket())
	}
}
