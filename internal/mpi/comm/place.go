package comm

import (
	"bytes"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/match"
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
	l := c.group.directLinkTo(c.OriginOf(from))
	if l != nil {
		c.placer = placer{c, c.group.identity(from).peer}
		l.Expect(&c.placer)
	}
	return l
}

func (c *Comm) retract(l *mux.Link) {
	l.Retract(&c.placer)
	c.box.Unplace()
}

// A roundPlacer has the only item of a round's packet read from a direct link into memory of the leader's choice.
type roundPlacer struct {
	local *localGroup
	from  int // a process
	room  []byte
}

// OpenInto is Open for a process that has no items, in a round that has just one, as long as room. If that is
// long and still on its way, it is read straight into room, which its Data then is.
func (r *Round) OpenInto(items []Item, room []byte) ([]Item, error) {
	if len(room) >= match.PlaceBytes && len(room)%alignment == 0 {
		r.placer = roundPlacer{local: r.leader.local, room: room}
		defer func() { r.placer = roundPlacer{} }()
	}
	return r.Open(items, nil)
}

// expect has the next packet from a process placed, if there is room and its link is direct. It returns that link.
func (p *roundPlacer) expect(proc int) *mux.Link {
	if p.room == nil {
		return nil
	}
	l := p.local.group.directLinkTo(Origin{proc + 1})
	if l != nil {
		p.from = proc
		l.Expect(p)
	}
	return l
}

// Place implements mux.Placer. It takes a packet that starts as pack starts one, if none is ahead of it in the inbox.
func (p *roundPlacer) Place(first []byte, size uint64) []byte {
	var room headerRoom
	lg, g := p.local, p.local.group
	prefix := g.appendAddress(appendHeader(room[:0], packetRound, g.job.run, g.procs[p.from].peer.run))
	body, ours := bytes.CutPrefix(first, wire.AppendInt(wire.AppendInt(prefix, g.procs[lg.proc].ranks[0]), p.from))
	if !ours || lg.heardFrom(p.from) {
		return nil
	}
	pkt := packet{size: len(first), body: wire.Read(body)}
	pkt.body.Uint() // the stamp
	readLatest(&pkt.body, len(g.members))
	readVerdict(&pkt.body, new(verdict))
	_, lengths := readItemList(&pkt.body, len(g.members), nil, nil)
	pkt.skipPadding()
	if pkt.body.Err() != nil || len(lengths) != 1 || lengths[0] != len(p.room) || uint64(len(first)-pkt.body.Len()+len(p.room)) != size {
		return nil
	}
	lg.mu.Lock()
	defer lg.mu.Unlock()
	lg.inbox(p.from).placed = len(p.room)
	return p.room
}
