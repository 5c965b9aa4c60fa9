package mux

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
)

// sendQueue is how much a link holds before Send waits: twice its largest window, so that the next
// window is ready when this one is acknowledged.
const sendQueue = 8 << 20

// A Link is a node's connection to one other node. While it lasts, every message arrives once, and
// in the order in which it was queued, whatever its mailbox. It is safe for concurrent use.
type Link struct {
	mux   *Mux
	peer  link.Peer
	relay Carrier // its limits on routes hold on any path, since any frame may fall back to it
	err   atomic.Pointer[error]

	direct atomic.Pointer[directConn] // nil while the link is on the relay; written under Mux.mu

	// Under Mux.mu.
	state   *link.Link
	sent    Traffic
	copying int64         // bytes that are about to be queued
	room    chan struct{} // if not nil, closed when Send should look again
	pathChoice

	// Under Mux.delivering.
	inbound   frame.Assembler
	assembled uint64 // how much of the peer's stream it has been given
	placers   []Placer
	placer    Placer // the one that has taken the message under way, if any
	shown     bool   // that message has been shown to the placers
}

// Link returns the current link to a node, and makes one if there is none or it was lost. It never blocks.
func (m *Mux) Link(to link.Peer) *Link {
	m.mu.Lock()
	defer m.unlock()
	err := m.ended
	if to.Name == "" || len(to.Name) > frame.MaxName {
		err = fmt.Errorf("%w: no node is named %.40q", ErrNodeLost, to.Name)
	}
	if err != nil {
		l := &Link{mux: m, peer: to, relay: m.relay.To(to)}
		l.err.Store(new(err))
		return l
	}
	return m.linkOf(m.endpoint.Link(to))
}

// linkOf returns the Link for a state. The caller holds mu.
func (m *Mux) linkOf(state *link.Link) *Link {
	l, ok := state.Owner.(*Link)
	if !ok {
		l = &Link{mux: m, peer: state.Peer, relay: m.relay.To(state.Peer), state: state}
		l.load.since = m.now()
		state.Owner = l
	}
	return l
}

// Peer returns the node at the other end.
func (l *Link) Peer() link.Peer { return l.peer }

// Direct reports whether the link has a direct connection.
func (l *Link) Direct() bool { return l.direct.Load() != nil }

// Version returns the highest version that both nodes speak, or 0 if the peer has not been heard yet.
func (l *Link) Version() uint8 {
	l.mux.mu.Lock()
	defer l.mux.mu.Unlock()
	if l.state == nil {
		return 0
	}
	return l.state.Version()
}

// Err returns nil while the link lasts. From then on it returns the same error.
func (l *Link) Err() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Post queues a copy of the parts as one message. It never blocks, never calls a Handler, and limits
// neither the message nor the queue.
func (l *Link) Post(r link.Route, parts [][]byte) error {
	if err := l.relay.Check(r); err != nil {
		return err
	}
	l.mux.mu.Lock()
	defer l.mux.unlock()
	return l.enqueue(r, sizeOf(parts), parts, nil)
}

// Send is Post with limits: it refuses what [Config.CheckSize] does, and waits while the link holds
// 8 MiB that the peer has not acknowledged. If it fails, nothing was queued.
func (l *Link) Send(ctx context.Context, r link.Route, parts [][]byte) error {
	m, size := l.mux, sizeOf(parts)
	if err := m.cfg.CheckSize(int64(size)); err != nil {
		return err
	}
	if err := l.relay.Check(r); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.unlock()
	for ctx.Err() == nil {
		if l.usable() != nil || l.hasRoom() {
			return l.enqueue(r, size, parts, nil)
		}
		if l.room == nil {
			l.room = make(chan struct{})
		}
		room := l.room
		m.mu.Unlock()
		m.Parking()
		select {
		case <-room:
		case <-ctx.Done():
		}
		m.Unparked()
		m.mu.Lock()
	}
	return fmt.Errorf("send to node %s: %w", printable.Text(l.peer.Name), ctx.Err())
}

func sizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

// enqueue is called with mu held. It lets go of it while it writes, or copies a large message.
// If there is a loan, and all of the message was written, it opens that in place of copying.
func (l *Link) enqueue(r link.Route, size int, parts [][]byte, loan *Loan) error {
	m := l.mux
	if err := l.usable(); err != nil {
		return err
	}
	l.sent.count(size)
	m.sent.count(size)
	if m.tcp != nil {
		m.sending(l, size)
	}
	d := l.direct.Load()
	if size <= link.Small {
		if m.endpoint.Post(l.state, r, size, parts); d != nil {
			d.posted()
		}
		return nil
	}
	if d != nil && d.canWrite() {
		if place, ok := m.endpoint.Reserve(l.state, r, size, loan != nil); ok {
			if d.writeReserved(place, size, parts); loan != nil && l.state.InFlight(place) {
				loan.link, loan.place = l, place
			} else {
				l.fill(place, r, size, parts)
			}
			return nil
		}
	}
	l.copying += int64(size)
	m.mu.Unlock()
	packed := link.Pack(r, size, parts)
	m.mu.Lock()
	l.copying -= int64(size)
	err := l.usable()
	if err == nil {
		m.endpoint.PostPacked(l.state, packed)
	}
	l.wakeSenders()
	return err
}

// fill makes the copy of a message that has been written, or the first part of which has.
func (l *Link) fill(place link.Reservation, r link.Route, size int, parts [][]byte) {
	m, skip := l.mux, l.state.Skippable(place)
	m.unlock()
	packed := link.PackFrom(r, size, parts, skip)
	m.mu.Lock()
	m.endpoint.Fill(l.state, place, packed, skip)
}

func (l *Link) usable() error {
	if err := l.Err(); err != nil {
		return err
	}
	if l.mux.closing {
		return ErrClosed
	}
	return nil
}

func (l *Link) hasRoom() bool { return l.state.Queued()+l.copying < sendQueue }

func (l *Link) wakeSenders() {
	if l.room != nil && (l.usable() != nil || l.hasRoom()) {
		close(l.room)
		l.room = nil
	}
}

// Lose ends the link as the peer's silence would, for one who knows that the peer is gone.
func (l *Link) Lose(cause error) {
	l.mux.mu.Lock()
	defer l.mux.unlock()
	if l.Err() == nil {
		l.mux.endpoint.Lose(l.state, link.Silent)
		l.mux.collectLosses(cause)
	}
}

// Watch keeps heartbeats going while the link is idle, until stop is called.
func (l *Link) Watch() (stop func()) {
	l.watch(1)
	return sync.OnceFunc(func() { l.watch(-1) })
}

func (l *Link) watch(delta int) {
	l.mux.mu.Lock()
	defer l.mux.unlock()
	if l.Err() == nil {
		l.mux.endpoint.Watch(l.state, delta)
	}
}
