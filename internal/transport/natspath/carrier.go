package natspath

import (
	"unsafe"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A carrier publishes frames on the subjects of one node.
type carrier struct {
	path    *Path
	prefix  string
	resends resendWatch // only the writer uses it
}

// To returns the carrier of frames to a node.
func (p *Path) To(peer link.Peer) mux.Carrier { return &carrier{path: p, prefix: p.prefix(peer)} }

func (c *carrier) Check(r link.Route) error {
	if err := CheckMailbox(r.Mailbox); err != nil {
		return err
	}
	length := len(c.prefix) + len(r.Mailbox)
	if r.ReplyTo != "" {
		if err := CheckMailbox(r.ReplyTo); err != nil {
			return err
		}
		length += len(c.path.inbox) + len(r.ReplyTo)
	}
	return checkSubjects(length, r.Mailbox)
}

func (c *carrier) Send(out *link.Outgoing) {
	p := c.path
	s := append(p.subject[:0], c.prefix...)
	if out.Kind == frame.Data {
		s = append(s, out.Mailbox...)
		c.watchResends(out)
	} else {
		s = p.appendLinkMailbox(s)
	}
	n := len(s)
	if out.ReplyTo != "" {
		s = append(append(s, p.inbox...), out.ReplyTo...)
	}
	p.subject = s

	// The connection copies the subjects and keeps neither, so they need no allocation.
	both := unsafe.String(unsafe.SliceData(s), len(s))
	p.publish(both[:n], both[n:], out.Frame)
	if out.Kind == frame.Echo {
		p.checkPermissions()
	}
}
