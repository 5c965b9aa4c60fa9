package natsbus

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/natspath"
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

// Listen gives h the messages for the mailboxes whose first token is root, or, if root is empty, those
// that no other handler takes. A message that no handler takes is dropped. A root has one handler at
// a time. Stop does not wait for a call of h that is under way.
func (b *Bus) Listen(root string, h Handler) (stop func(), err error) {
	if h == nil {
		return nil, errors.New("listen: the handler is nil")
	}
	if root != "" {
		if err := natspath.CheckMailbox(root); err != nil {
			return nil, fmt.Errorf("listen: %w", err)
		}
	}
	if strings.Contains(root, ".") {
		return nil, fmt.Errorf("listen: the root %q is more than one token", root)
	}
	return b.mux.Listen(root, &muxHandler{h})
}

// A muxHandler makes a Handler a [mux.Handler].
type muxHandler struct{ to Handler }

func (h *muxHandler) Receive(l *mux.Link, mailbox string, data []byte, recyclable bool) {
	m := Message{Link: (*Link)(l), Mailbox: mailbox, Data: data[:len(data):len(data)]}
	if recyclable {
		m.own = data
	}
	h.to.Receive(m)
}

func (h *muxHandler) Lost(l *mux.Link, err error) { h.to.Lost((*Link)(l), err) }
