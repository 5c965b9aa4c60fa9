package comm

import (
	"bytes"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A placer is a Comm that has a long message read from a direct link into the receive that waits for it.
type placer struct {
	comm *Comm
	from *peer
}

// Place implements mux.Placer. It takes a packet that starts as sendRemote starts one for its Comm.
func (p *placer) Place(first []byte, size uint64) []byte {
	var room headerRoom
	c, g := p.comm, p.comm.group
	body, ours := bytes.CutPrefix(first, g.appendAddress(appendHeader(room[:0], packetMessage, g.job.run, p.from.run)))
	if !ours {
		return nil
	}
	pkt := packet{size: len(first), body: wire.Read(body)}
	to, m, length := g.readMessage(&pkt)
	if pkt.body.Err() != nil || to != c || length <= 0 || uint64(len(first)-pkt.body.Len())+uint64(length) != size {
		return nil
	}
	return c.box.Place(&m, length)
}

// expect has the next long message from a rank placed, if its link is direct. It returns that link, for retract.
func (c *Comm) expect(from int) *mux.Link {
	l := c.group.linkTo(c.OriginOf(from))
	if l == nil || !l.Direct() {
		return nil
	}
	c.placer = placer{c, c.group.identity(from).peer}
	l.Expect(&c.placer)
	return l
}

func (c *Comm) retract(l *mux.Link) {
	l.Retract(&c.placer)
	c.box.Unplace()
}
