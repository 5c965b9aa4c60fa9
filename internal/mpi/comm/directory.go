package comm

import (
	"maps"
	"sync"
	"weak"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// A directory finds the group that a frame is for. It holds groups weakly, so one that its ranks
// have dropped costs nothing.
//
// A frame for an unknown group is early or late. A Dup is made without communicating, but is
// numbered within its parent, which tells which. Any other group exists elsewhere only once this
// job has entered the call that makes it, so its frames can be early only during such a call.
type directory struct {
	// Guarded by host.inbound.
	births  []uint64 // serial numbers of the calls under way that make a group, oldest first
	serial  uint64
	held    []heldFrame
	nursery map[uint64]*group // made, and not yet taken by all their local ranks

	mu      sync.Mutex
	known   map[uint64]weak.Pointer[lineage]
	purgeAt int
}

type heldFrame struct {
	frame
	from   *peer
	serial uint64 // of the latest birth when it came
}

// enter makes a group known to frames.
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

// resolve reads an address. It returns nil for a communicator that is gone, or not yet born.
func (d *directory) resolve(r *wire.Reader) *lineage {
	id := r.ID()
	l := d.lookup(id)
	for number := r.Int(); number > 0; number = r.Int() {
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
	return l
}

// deliver hands a frame to its group. The caller holds host.inbound.
func (d *directory) deliver(from *peer, f frame) error {
	return d.offer(heldFrame{f, from, d.serial})
}

func (d *directory) offer(h heldFrame) error {
	f := h.frame
	l := d.resolve(&f.body)
	var g *group
	if l != nil {
		g = l.group.Value()
	}
	switch {
	case f.body.Err() != nil:
	case f.kind == frameGreet && h.from.disown(f.body.ID()):
	case l == nil && len(d.births) > 0 && d.births[0] <= h.serial:
		d.held = append(d.held, h)
	case f.kind == frameGreet:
	case f.kind == frameRevoke && l != nil:
		h.from.job.hearRevoke(l, &f.body)
	case g != nil:
		g.receive(h.from, &f)
	case f.kind == frameMessage:
		refund(h.from, h.body.Take(h.body.Len()-f.body.Len()), &f.body)
	}
	return f.body.Err()
}

// expect holds frames for unknown groups until born is called. A call that makes a group does so
// before it lets any other process know that it has begun.
func (j *Job) expect() (born func()) {
	d, h := &j.groups, j.host
	h.inbound.Lock()
	defer h.inbound.Unlock()
	d.serial++
	b := d.serial
	d.births = append(d.births, b)
	return func() {
		h.inbound.Lock()
		defer h.inbound.Unlock()
		d.births = deleteFirst(d.births, b)
		j.replay()
	}
}

// replay offers the held frames again. The caller holds host.inbound.
func (j *Job) replay() {
	held := j.groups.held
	j.groups.held = nil
	for _, h := range held {
		j.host.complain(h.frame, j.groups.offer(h))
	}
}

// assemble returns the group of a lineage, on behalf of some of its local ranks. The first to come
// makes it, and those that come later get the same one.
func (j *Job) assemble(l *lineage, ranks int, members func() *roster) *group {
	d := &j.groups
	j.host.inbound.Lock()
	defer j.host.inbound.Unlock()
	g := d.nursery[l.id]
	if g == nil {
		g = newGroup(j, l, members())
		d.enter(g)
		j.replay()
	}
	if g.unclaimed -= ranks; g.unclaimed > 0 {
		if d.nursery == nil {
			d.nursery = map[uint64]*group{}
		}
		d.nursery[l.id] = g
	} else {
		delete(d.nursery, l.id)
	}
	return g
}
