// Package natspath carries a node's frames and announcements over core NATS.
//
// It owns the subjects, the subscriptions, the server's limit on a payload, and the reading of its
// refusals. It may import mux, link, frame and the layers below the transport.
//
// Any method of a nats.Conn may block: its one lock is held while a socket is full and while a server
// is dialled. So the mux's writer makes all such calls, and no caller waits for one without a limit.
package natspath

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// ErrTooLarge means that a message was refused before any of it was sent.
var ErrTooLarge = fault.ErrTooLarge

// minPayload is the least max_payload that holds every frame without a body.
const minPayload = 512

// Config is what a Path needs from its node. Every field must be set.
type Config struct {
	Namespace     string // as a token of a subject
	AttachTimeout time.Duration

	// Warn is told of trouble that no call returns.
	Warn func(message string, args ...any)
}

// A Path is a [mux.Path] over one NATS connection. It is safe for concurrent use.
type Path struct {
	conn  atomic.Pointer[nats.Conn] // written by the writer
	mux   *mux.Mux
	cfg   Config
	self  link.Peer
	inbox string // the prefix of this node's subjects

	maxPayload atomic.Int64 // of the connection's own server
	ceiling    ceiling      // of servers further on
	announcing atomic.Int64 // bytes of announcements that wait for the writer

	echoed   chan struct{} // closed when the first echo has come
	echoOnce sync.Once

	// Only the writer uses these.
	subject     []byte
	subs        map[*subscription]struct{}
	ownsConn    bool  // the connection has taken the place of the caller's
	lastRefusal error // the last permission error that was dealt with
}

// New returns a path for m. Start m with it, and then call [Path.Attach].
func New(nc *nats.Conn, m *mux.Mux, cfg Config) *Path {
	p := &Path{
		mux:    m,
		cfg:    cfg,
		self:   m.Self(),
		echoed: make(chan struct{}),
		subs:   map[*subscription]struct{}{},
	}
	p.conn.Store(nc)
	p.inbox = p.prefix(p.self)
	p.maxPayload.Store(minPayload)
	return p
}

// Conn returns the present connection.
func (p *Path) Conn() *nats.Conn { return p.conn.Load() }

// MaxFrame returns the size of the largest frame that fits every max_payload that is known to be in the way.
func (p *Path) MaxFrame() int { return int(min(p.payloadLimit(), link.MaxFrame)) }

// receive takes every NATS message for this node. Handlers run on its goroutine.
func (p *Path) receive(m *nats.Msg) {
	var f frame.Frame
	if !p.decode(&f, m) {
		return
	}
	if f.Kind == frame.Echo && f.Node == p.self.ID {
		p.echoOnce.Do(func() { close(p.echoed) })
	}
	mailbox := strings.TrimPrefix(m.Subject, p.inbox)
	if f.Kind != frame.Data && f.Node != p.self.ID {
		p.hearLimit(mailbox)
	}
	p.mux.Deliver(&f, mailbox)
}

func (p *Path) decode(f *frame.Frame, m *nats.Msg) bool {
	if len(m.Data) == 0 {
		// The server's "no responders" to a Request. It proves nothing: the peer may be reconnecting.
		return false
	}
	if err := f.Decode(m.Data); err != nil {
		p.cfg.Warn("ignored a message that is not troupe's", "subject", m.Subject, "error", err)
		return false
	}
	return true
}

// publish treats failure as one more way for the network to lose a frame.
func (p *Path) publish(subject, reply string, data []byte) {
	nc := p.Conn()
	if len(data) > minPayload && !nc.IsConnected() {
		// The connection would keep the frame for its next server, and one with a lower max_payload
		// would close the connection for good.
		return
	}
	var err error
	if reply == "" {
		err = nc.Publish(subject, data)
	} else {
		err = nc.PublishRequest(subject, reply, data)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		// The connection has moved to a stricter server. The frame will be resent in smaller pieces.
		p.maxPayload.Store(max(nc.MaxPayload(), minPayload))
	}
}

// Close ends the subscriptions, and flushes the last frames to the server if it can. It leaves the
// caller's connection open.
func (p *Path) Close() {
	for sub := range p.subs {
		p.unsubscribe(sub)
	}
	nc := p.Conn()
	if p.ownsConn {
		defer nc.Close()
	}
	if nc.IsConnected() {
		// FlushTimeout would take its timer from a global pool, which is fatal under testing/synctest.
		ctx, cancel := context.WithTimeout(context.Background(), mux.PathCloseTimeout)
		_ = nc.FlushWithContext(ctx) // a peer that misses its goodbye notices the silence
		cancel()
	}
}
