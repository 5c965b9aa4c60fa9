package mux

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
)

// A Handler takes messages and news of lost links. A Mux makes one call at a time over all its handlers.
type Handler interface {
	// Receive is called for each message, in the order of its link. The data is the handler's to keep.
	// If it is recyclable, it shares its memory with no other message, and may go to [frame.Recycle].
	Receive(l *Link, mailbox string, data []byte, recyclable bool)

	// Lost is called on every handler for every link that ends: after the link's last Receive, and
	// before the first from a fresh link to that node.
	Lost(l *Link, err error)
}

type listener struct {
	root string
	Handler
}

// Listen gives h the messages for the mailboxes whose first token is root, or, if root is empty, those
// that no other handler takes. Stop does not wait for a call of h that is under way.
func (m *Mux) Listen(root string, h Handler) (stop func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended != nil {
		return nil, m.ended
	}
	all := *m.listeners.Load()
	if slices.ContainsFunc(all, func(l *listener) bool { return l.root == root }) {
		return nil, fmt.Errorf("listen: the root %q has a handler already", root)
	}
	added := &listener{root, h}
	m.listeners.Store(new(append(slices.Clone(all), added)))
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		rest := slices.DeleteFunc(slices.Clone(*m.listeners.Load()), func(l *listener) bool { return l == added })
		m.listeners.Store(&rest)
	}, nil
}

func (m *Mux) handler(root string) (h Handler) {
	for _, l := range *m.listeners.Load() {
		switch l.root {
		case root:
			return l.Handler
		case "":
			h = l.Handler
		}
	}
	return h
}

// Deliver takes a frame that a path has received, and the mailbox that it was sent to. It keeps the
// frame's body. Handlers run on the caller's goroutine, one at a time however many paths deliver.
func (m *Mux) Deliver(f *frame.Frame, mailbox string) {
	m.delivering.Lock()
	defer m.delivering.Unlock()
	l, stream, losses := m.step(f)
	if losses {
		m.reportLosses(l)
	}
	m.dispatch(l, mailbox, stream, true)
}

// dispatch hands the messages that the next bytes of l's stream complete to their handler. keep says
// whether the bytes stay as they are. The caller holds m.delivering.
func (m *Mux) dispatch(l *Link, mailbox string, stream []byte, keep bool) {
	if len(stream) == 0 {
		return
	}
	l.assembled += uint64(len(stream))
	next := l.inbound.NextCopy
	if keep {
		next = l.inbound.Next
	}
	root, _, _ := strings.Cut(mailbox, ".")
	for len(stream) > 0 {
		data, rest, ok := next(stream)
		if !ok {
			if !l.shown && len(l.placers) > 0 {
				l.shown = l.place(l.placers)
			}
			return
		}
		l.placer, l.shown = nil, false
		if h := m.handler(root); h != nil {
			h.Receive(l, mailbox, data, l.inbound.Copied())
		} else {
			m.cfg.Logger.Debug("dropped a message that no handler takes", "from", l.peer.Name, "mailbox", mailbox)
		}
		stream = rest
	}
}

// Refuse takes a frame of another version that came outside any link. It tells the sender, and loses
// the link to it. Unlike Deliver, it does not wait for a handler.
func (m *Mux) Refuse(f *frame.Frame) { m.step(f) }

// step gives a frame to the endpoint. It returns what the frame adds to a link's stream, and whether
// there are losses to report first.
func (m *Mux) step(f *frame.Frame) (l *Link, stream []byte, losses bool) {
	m.mu.Lock()
	defer m.unlock()
	if m.ended != nil {
		return nil, nil, false
	}
	state, stream := m.endpoint.Receive(f)
	if state != nil {
		l = m.linkOf(state)
		l.wakeSenders()
		if f.Kind == frame.Offer {
			m.offered(l, f.Body)
		} else if len(stream) > 0 {
			l.load.add(len(stream))
		}
	}
	m.collectLosses(nil)
	return l, stream, len(m.lost) > 0
}

// reportLosses tells the handlers of the links that were lost, up to but without delivering, which
// has a message still to come. The caller holds m.delivering.
func (m *Mux) reportLosses(delivering *Link) {
	m.mu.Lock()
	n := slices.Index(m.lost, delivering)
	if n < 0 {
		n = len(m.lost)
	}
	lost := slices.Clone(m.lost[:n])
	m.lost = slices.Delete(m.lost, 0, n)
	m.mu.Unlock()

	for _, l := range lost {
		l.inbound = frame.Assembler{}
		err := l.Err()
		if l.state.Lost() == link.Incompatible {
			m.cfg.Warn("met a node that this one cannot talk to", "error", err)
		}
		for _, h := range *m.listeners.Load() {
			h.Lost(l, err)
		}
	}
}
