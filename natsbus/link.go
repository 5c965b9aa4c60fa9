package natsbus

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
)

// sendQueue is how much a link holds before Send waits: twice its largest window, so that the next
// window is ready when this one is acknowledged.
const sendQueue = 8 << 20

// A Link is a node's connection to one other node. While it lasts, every message arrives once, and
// in the order in which it was queued, whatever its mailbox. It is safe for concurrent use.
type Link struct {
	bus    *Bus
	peer   Node
	prefix string
	err    atomic.Pointer[error]

	// Under Bus.mu.
	state   *link.Link
	sent    Traffic
	copying int64         // bytes that are about to be queued
	room    chan struct{} // if not nil, closed when Send should look again

	inbound frame.Assembler // under Bus.delivering
}

// Link returns the current link to a node, and makes one if there is none or it was lost. It never
// blocks, and the peer hears nothing until the link is used or has long been idle. A link to
// [Bus.Self] goes through NATS like any other.
func (b *Bus) Link(to Node) *Link {
	b.mu.Lock()
	defer b.unlock()
	err := b.ended
	if to.Name == "" || len(to.Name) > frame.MaxName {
		err = fmt.Errorf("%w: no node is named %.40q", ErrNodeLost, to.Name)
	}
	if err != nil {
		l := &Link{bus: b, peer: to}
		l.err.Store(new(err))
		return l
	}
	return b.linkOf(b.endpoint.Link(link.Peer(to)))
}

// linkOf returns the Link for a state. The caller holds mu.
func (b *Bus) linkOf(state *link.Link) *Link {
	l, ok := state.Owner.(*Link)
	if !ok {
		l = &Link{bus: b, peer: Node(state.Peer), prefix: b.prefix(Node(state.Peer)), state: state}
		state.Owner = l
	}
	return l
}

// Peer returns the node at the other end.
func (l *Link) Peer() Node { return l.peer }

// Err returns nil while the link lasts. From then on it returns the same [*LostError], or [ErrClosed]
// if the Bus was closed.
func (l *Link) Err() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Post queues a copy of the parts, as one message, for a mailbox of the peer. A mailbox is a list of
// tokens between dots.
//
// Post never blocks and never calls a Handler, so it is safe inside one and under any lock. In return
// it limits neither the message nor the queue: that is up to the caller.
func (l *Link) Post(mailbox string, parts ...[]byte) error {
	return l.post(link.Route{Mailbox: mailbox}, parts)
}

// Request is Post with this node's mailbox replyTo as the reply subject of the NATS message.
func (l *Link) Request(mailbox, replyTo string, parts ...[]byte) error {
	if err := checkPath(replyTo); err != nil {
		return err
	}
	return l.post(link.Route{Mailbox: mailbox, ReplyTo: replyTo}, parts)
}

func (l *Link) post(r link.Route, parts [][]byte) error {
	if err := l.check(r); err != nil {
		return err
	}
	l.bus.mu.Lock()
	defer l.bus.unlock()
	return l.enqueue(r, sizeOf(parts), parts)
}

// Send is Post with limits: it refuses what [Bus.CheckSize] does, and waits while the link holds
// 8 MiB that the peer has not acknowledged. If it fails, nothing was queued.
func (l *Link) Send(ctx context.Context, mailbox string, parts ...[]byte) error {
	b, r, size := l.bus, link.Route{Mailbox: mailbox}, sizeOf(parts)
	if err := b.CheckSize(int64(size)); err != nil {
		return err
	}
	if err := l.check(r); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.unlock()
	for ctx.Err() == nil {
		if l.usable() != nil || l.hasRoom() {
			return l.enqueue(r, size, parts)
		}
		if l.room == nil {
			l.room = make(chan struct{})
		}
		room := l.room
		b.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return fmt.Errorf("send to node %v: %w", l.peer, ctx.Err())
}

func sizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

func (l *Link) check(r link.Route) error {
	if err := checkPath(r.Mailbox); err != nil {
		return err
	}
	length := len(l.prefix) + len(r.Mailbox)
	if r.ReplyTo != "" {
		length += len(l.bus.inbox) + len(r.ReplyTo)
	}
	return checkSubjects(length, r.Mailbox)
}

// enqueue is called with mu held. It lets go of it while it copies a large message.
func (l *Link) enqueue(r link.Route, size int, parts [][]byte) error {
	b := l.bus
	if err := l.usable(); err != nil {
		return err
	}
	l.sent.count(size)
	b.sent.count(size)
	if size <= link.Small {
		b.endpoint.Post(l.state, r, size, parts)
		return nil
	}
	l.copying += int64(size)
	b.mu.Unlock()
	parcel := link.Pack(r, size, parts)
	b.mu.Lock()
	l.copying -= int64(size)
	err := l.usable()
	if err == nil {
		b.endpoint.PostParcel(l.state, parcel)
	}
	l.wakeSenders()
	return err
}

func (l *Link) usable() error {
	if err := l.Err(); err != nil {
		return err
	}
	if l.bus.closing {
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

// Watch keeps heartbeats going while the link is idle, so that its loss is noticed within about
// [Config.DeadAfter], until stop is called. A link may have many watchers. One with messages under
// way needs none; an idle one without any is checked only now and then.
func (l *Link) Watch() (stop func()) {
	l.watch(1)
	return sync.OnceFunc(func() { l.watch(-1) })
}

func (l *Link) watch(delta int) {
	l.bus.mu.Lock()
	defer l.bus.unlock()
	if l.Err() == nil {
		l.bus.endpoint.Watch(l.state, delta)
	}
}
