package natsbus

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
)

// A Message is what one Post, Request or Send queued.
type Message struct {
	Link    *Link // the one it came by
	Mailbox string
	Data    []byte // the handler's to keep; from 1 KiB on, it starts on an 8-byte boundary

	own []byte // Data, if it shares its memory with no other message
}

// Recycle lets later messages reuse the memory of Data, which speeds up a flow of large ones. It is
// optional. Call it at most once for a message, and use no part of Data afterwards.
func (m Message) Recycle() {
	if m.own != nil {
		frame.Recycle(m.own)
	}
}

// A Handler takes messages and news of lost links. A Bus makes one call at a time over all its
// handlers, so their methods must not block.
type Handler interface {
	// Receive is called for each message, in the order of its link.
	Receive(m Message)

	// Lost is called on every handler for every link that ends, with the link's Err: after the link's
	// last Receive, and before the first from a fresh link to that node. When one side loses a link,
	// the other does as soon as they hear each other again. If the Bus is closed or cut off from NATS,
	// every link ends, the one to [Bus.Self] among them.
	Lost(l *Link, err error)
}

type listener struct {
	root string
	Handler
}

// Listen gives h the messages for the mailboxes whose first token is root, or, if root is empty, those
// that no other handler takes. A message that no handler takes is dropped. A root has one handler at
// a time. Stop does not wait for a call of h that is under way.
func (b *Bus) Listen(root string, h Handler) (stop func(), err error) {
	if h == nil {
		return nil, errors.New("listen: the handler is nil")
	}
	if root != "" {
		if err := checkPath(root); err != nil {
			return nil, fmt.Errorf("listen: %w", err)
		}
	}
	if strings.Contains(root, ".") {
		return nil, fmt.Errorf("listen: the root %q is more than one token", root)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended != nil {
		return nil, b.ended
	}
	all := *b.listeners.Load()
	if slices.ContainsFunc(all, func(l *listener) bool { return l.root == root }) {
		return nil, fmt.Errorf("listen: the root %q has a handler already", root)
	}
	added := &listener{root, h}
	b.listeners.Store(new(append(slices.Clone(all), added)))
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		rest := slices.DeleteFunc(slices.Clone(*b.listeners.Load()), func(l *listener) bool { return l == added })
		b.listeners.Store(&rest)
	}, nil
}

func (b *Bus) handler(root string) (h Handler) {
	for _, l := range *b.listeners.Load() {
		switch l.root {
		case root:
			return l.Handler
		case "":
			h = l.Handler
		}
	}
	return h
}

// receive takes every NATS message for this node. Handlers run on its goroutine.
func (b *Bus) receive(m *nats.Msg) {
	var f frame.Frame
	if !b.decode(&f, m) {
		return
	}
	b.delivering.Lock()
	defer b.delivering.Unlock()
	l, stream, losses := b.step(&f)
	if losses {
		b.reportLosses(l)
	}

	mailbox := strings.TrimPrefix(m.Subject, b.inbox)
	root := rootOf(mailbox)
	for len(stream) > 0 {
		data, rest, ok := l.inbound.Next(stream)
		if !ok {
			return
		}
		if h := b.handler(root); h != nil {
			message := Message{Link: l, Mailbox: mailbox, Data: data}
			if l.inbound.Copied() {
				message.own = data
			}
			h.Receive(message)
		} else {
			b.log.Debug("dropped a message that no handler takes", "from", l.peer, "mailbox", mailbox)
		}
		stream = rest
	}
}

func (b *Bus) decode(f *frame.Frame, m *nats.Msg) bool {
	if len(m.Data) == 0 {
		// The server's "no responders" to a Request. It proves nothing: the peer may be reconnecting.
		return false
	}
	if err := f.Decode(m.Data); err != nil {
		b.complain("ignored a message that is not troupe's", "subject", m.Subject, "error", err)
		return false
	}
	return true
}

// step gives a frame to the endpoint. It returns what the frame adds to a link's stream, and whether
// there are losses to report first.
func (b *Bus) step(f *frame.Frame) (l *Link, stream []byte, losses bool) {
	b.mu.Lock()
	defer b.unlock()
	if b.ended != nil {
		return nil, nil, false
	}
	if f.Kind == frame.Echo && f.Node == b.self.ID {
		b.attached.set()
	}
	state, stream := b.endpoint.Receive(f)
	if state != nil {
		l = b.linkOf(state)
		l.wakeSenders()
	}
	b.collectLosses(nil)
	return l, stream, len(b.lost) > 0
}

// reportLosses tells the handlers of the links that were lost, up to but without delivering, which
// has a message still to come. The caller holds b.delivering.
func (b *Bus) reportLosses(delivering *Link) {
	b.mu.Lock()
	n := slices.Index(b.lost, delivering)
	if n < 0 {
		n = len(b.lost)
	}
	lost := slices.Clone(b.lost[:n])
	b.lost = slices.Delete(b.lost, 0, n)
	b.mu.Unlock()

	for _, l := range lost {
		l.inbound = frame.Assembler{}
		err := l.Err()
		if lost, ok := errors.AsType[*LostError](err); ok && lost.Reason == Incompatible {
			b.complain("met a node that this one cannot talk to", "error", err)
		}
		for _, h := range *b.listeners.Load() {
			h.Lost(l, err)
		}
	}
}
