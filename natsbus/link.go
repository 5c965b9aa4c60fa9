package natsbus

import (
	"context"

	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// A Link is a node's connection to one other node. While it lasts, every message arrives once, and
// in the order in which it was queued, whatever its mailbox. It is safe for concurrent use.
type Link mux.Link

func (l *Link) impl() *mux.Link { return (*mux.Link)(l) }

// Link returns the current link to a node, and makes one if there is none or it was lost. It never
// blocks, and the peer hears nothing until the link is used or has long been idle. A link to
// [Bus.Self] goes through NATS like any other.
func (b *Bus) Link(to Node) *Link {
	return (*Link)(b.mux.Link(link.Peer(to)))
}

// Peer returns the node at the other end.
func (l *Link) Peer() Node {
	return Node(l.impl().Peer())
}

// Err returns nil while the link lasts. From then on it returns the same [*LostError], or [ErrClosed]
// if the Bus was closed.
func (l *Link) Err() error {
	return l.impl().Err()
}

// Post queues a copy of the parts, as one message, for a mailbox of the peer. A mailbox is a list of
// tokens between dots.
//
// Post never blocks and never calls a Handler, so it is safe inside one and under any lock. In return
// it limits neither the message nor the queue: that is up to the caller.
func (l *Link) Post(mailbox string, parts ...[]byte) error {
	return l.impl().Post(link.Route{Mailbox: mailbox}, parts)
}

// Request is Post with this node's mailbox replyTo as the reply subject of the NATS message.
func (l *Link) Request(mailbox, replyTo string, parts ...[]byte) error {
	if replyTo == "" { // which a route would take for no reply
		return natspath.CheckMailbox(replyTo)
	}
	return l.impl().Post(link.Route{Mailbox: mailbox, ReplyTo: replyTo}, parts)
}

// Send is Post with limits: it refuses what [Bus.CheckSize] does, and waits while the link holds
// 8 MiB that the peer has not acknowledged. If it fails, nothing was queued.
func (l *Link) Send(ctx context.Context, mailbox string, parts ...[]byte) error {
	return l.impl().Send(ctx, link.Route{Mailbox: mailbox}, parts)
}

// Watch keeps heartbeats going while the link is idle, so that its loss is noticed within about
// [Config.DeadAfter], until stop is called. A link may have many watchers. One with messages under
// way needs none; an idle one without any is checked only now and then.
func (l *Link) Watch() (stop func()) {
	return l.impl().Watch()
}
