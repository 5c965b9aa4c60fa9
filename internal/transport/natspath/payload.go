package natspath

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A server tells a client its max_payload once, and closes whatever sends more: a client after a reload,
// or the leaf link from a server that allows more. So a node learns of a limit in three ways. Its own
// server says it. A peer says that of its server. And for one in between, large frames never arrive.

const (
	// safePayload is the least max_payload that a node finds without being told.
	safePayload = 4 << 10

	// ceilingLife is how long a node keeps to another server's limit after it last had word of it.
	ceilingLife = 10 * time.Minute

	// hopelessResends is how often a large frame is resent in vain before it is taken for too large.
	hopelessResends = 2
)

// A ceiling is the lowest max_payload that other servers have lately shown. One serves all peers, since
// announcements go to all.
type ceiling struct{ latest atomic.Pointer[payloadLimit] }

type payloadLimit struct {
	bytes int64
	seen  time.Time
}

func (l *payloadLimit) holds() bool { return l != nil && time.Since(l.seen) < ceilingLife }

func (c *ceiling) lower(bytes int64) {
	for {
		old := c.latest.Load()
		if old.holds() && old.bytes < bytes || c.latest.CompareAndSwap(old, &payloadLimit{bytes, time.Now()}) {
			return
		}
	}
}

// payloadLimit returns the size of the largest NATS message that this node may send.
func (p *Path) payloadLimit() int64 {
	if l := p.ceiling.latest.Load(); l.holds() {
		return min(l.bytes, p.maxPayload.Load())
	}
	return p.maxPayload.Load()
}

// appendLinkMailbox appends the mailbox of a frame that carries no message. If this node's server would
// refuse a whole frame, its limit is a second token. A link starts with such frames both ways.
func (p *Path) appendLinkMailbox(subject []byte) []byte {
	subject = append(subject, linkMailbox...)
	if limit := p.maxPayload.Load(); limit < link.MaxFrame {
		return strconv.AppendInt(append(subject, '.'), limit, 10)
	}
	return subject
}

// hearLimit reads what appendLinkMailbox wrote.
func (p *Path) hearLimit(mailbox string) {
	if token, ok := strings.CutPrefix(mailbox, linkMailbox+"."); ok {
		if limit, err := strconv.ParseInt(token, 10, 64); err == nil && limit >= minPayload {
			p.ceiling.lower(limit)
		}
	}
}

// A resendWatch counts how often a link's large frames have started again from one position.
type resendWatch struct {
	round   uint16
	from    uint64
	repeats int
}

func (c *carrier) watchResends(out *link.Outgoing) {
	var f frame.Frame
	w := &c.resends
	if len(out.Frame) <= safePayload || f.Decode(out.Frame) != nil || f.Round == w.round {
		return
	}
	if w.round = f.Round; f.Seq != w.from {
		w.from, w.repeats = f.Seq, 0
	}
	if w.repeats++; w.repeats > hopelessResends {
		c.path.ceiling.lower(safePayload)
		c.path.cfg.Warn("large messages do not get through NATS, so small ones are sent; give all servers and leaf nodes one max_payload", "to", out.To.Name)
	}
}

// connectionEnded ends the node with its connection, unless that was closed for a frame that exceeded
// a max_payload which the server had not told.
func (p *Path) connectionEnded() {
	if p.mux.Err() != nil {
		return
	}
	if !closedForPayload(p.Conn()) {
		p.mux.End(link.CutOff, p.connClosed())
		return
	}
	_ = p.mux.Do(func() { // fails only if the node has ended anyway
		if err := p.replaceConn(); err != nil {
			p.mux.End(link.CutOff, fmt.Errorf("%w with its NATS connection, since the server's max_payload was lowered, and another failed: %w", mux.ErrClosed, err))
		}
	})
}

func closedForPayload(nc *nats.Conn) bool {
	err := nc.LastError()
	return err != nil && strings.Contains(strings.ToLower(err.Error()), "maximum payload violation")
}

// replaceConn connects anew with the same options, since a closed connection cannot be opened again.
// Links resend what was lost.
func (p *Path) replaceConn() error {
	options := p.Conn().Opts
	options.RetryOnFailedConnect = true
	nc, err := options.Connect()
	if err != nil {
		return err
	}
	p.conn.Store(nc)
	p.ownsConn = true
	if nc.IsConnected() {
		p.maxPayload.Store(max(nc.MaxPayload(), minPayload))
	}
	p.cfg.Warn("NATS closed the connection because its max_payload was lowered, and this node has made another", "max_payload", nc.MaxPayload())
	for s := range p.subs {
		if err := p.subscribe(s); err != nil {
			return err
		}
	}
	return nil
}
