package comm

import (
	"maps"
	"sync"
	"weak"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// A directory finds the group that a packet is for. It holds groups weakly, so one that its ranks
// have dropped costs nothing.
//
// A packet for an unknown group is early or late. A Dup is made without communicating, but is
// numbered within its parent, which tells which. Any other group exists elsewhere only once this
// job has entered the call that makes it, so its packets can be early only during such a call.
type directory struct {
	// Guarded by node.inbound.
	held    heldPackets
	untaken map[uint64]*group // made, and not yet taken by all their local ranks

	mu      sync.Mutex
	known   map[uint64]weak.Pointer[lineage]
	purgeAt int
}

// enter makes a group known to packets.
func (d *directory) enter(g *group) {
	if len(g.procs) == 1 {
		return
	}
	g.group = weak.Make(g)
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.known) >= d.purgeAt {
		maps.DeleteFunc(d.known, func(_ uint64, l weak.Pointer[lineage]) bool { return l.Value() == nil })
		live := make(map[uint64]weak.Pointer[lineage], len(d.known)) // a map does not shrink
		maps.Copy(live, d.known)
		d.known, d.purgeAt = live, 64+len(live)*3/2
	}
	d.known[g.id] = weak.Make(g.lineage)
}

func (d *directory) lookup(id uint64) *lineage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.known[id].Value()
}

// resolve reads an address, and returns the id that it starts with. The lineage is nil for a
// communicator that is gone, or not yet created.
func (d *directory) resolve(r *wire.Reader) (start uint64, l *lineage) {
	start = r.ID()
	l = d.lookup(start)
	for id, number := start, r.Int(); number > 0; number = r.Int() {
		id = childID(id, kindDup, number, 0)
		parent := l
		if l = d.lookup(id); l != nil || parent == nil {
			continue
		}
		if g := parent.group.Value(); g != nil {
			g.prepareDup(number)
			l = d.lookup(id)
		}
	}
	return start, l
}

// deliver hands a packet to its group. The caller holds node.inbound.
func (d *directory) deliver(from *peer, pkt packet) error {
	return d.offer(heldPacket{packet: pkt, from: from, serial: d.held.serial})
}

func (d *directory) offer(h heldPacket) error {
	pkt := h.packet
	start, l := d.resolve(&pkt.body)
	var g *group
	if l != nil {
		g = l.group.Value()
	}
	switch {
	case pkt.body.Err() != nil:
	case pkt.kind == packetCheckMerge && h.from.rejectMerge(pkt.body.ID()):
	case l == nil && d.held.mayBeEarly(h.serial):
		d.held.add(start, h)
	case pkt.kind == packetCheckMerge:
	case pkt.kind == packetIntroduce:
		if l != nil {
			d.replay(d.held.take(l.id))
		}
	case pkt.kind == packetRevoke && l != nil:
		h.from.job.hearRevoke(l, &pkt.body)
	case g != nil:
		g.receive(h.from, &pkt)
	case pkt.kind == packetMessage:
		refund(h.from, h.body.Take(h.body.Len()-pkt.body.Len()), &pkt.body)
	}
	return pkt.body.Err()
}

// expect holds packets for unknown groups until created is called. A call that makes a group does so
// before it lets any other process know that it has begun.
func (j *Job) expect() (created func()) {
	d, n := &j.groups, j.node
	n.inbound.Lock()
	defer n.inbound.Unlock()
	call := d.held.begin()
	return func() {
		n.inbound.Lock()
		defer n.inbound.Unlock()
		d.replay(d.held.end(call))
	}
}

// replay offers packets that were held again. The caller holds node.inbound.
func (d *directory) replay(packets []heldPacket) {
	for _, h := range packets {
		h.from.job.node.complain(h.packet, d.offer(h))
	}
}

// assemble returns the group of a lineage, on behalf of some of its local ranks. The first to come
// makes it, and those that come later get the same one.
func (j *Job) assemble(l *lineage, ranks int, members func() *roster) *group {
	d := &j.groups
	j.node.inbound.Lock()
	defer j.node.inbound.Unlock()
	g := d.untaken[l.id]
	if g == nil {
		g = newGroup(j, l, members())
		d.enter(g)
		d.replay(d.held.take(l.id))
	}
	if g.unclaimed -= ranks; g.unclaimed > 0 {
		if d.untaken == nil {
			d.untaken = map[uint64]*group{}
		}
		d.untaken[l.id] = g
	} else {
		delete(d.untaken, l.id)
	}
	return g
}
