package grid

import (
	"context"
	"maps"
	"slices"
)

// Exchange fills the halo from the ranks that own its cells. It waits only for those, and allocates
// nothing, though NATS does where cells go through it.
func (a *Array[T]) Exchange(ctx context.Context) error {
	const kind = "grid exchange"
	if err := a.begin(kind); err != nil {
		return err
	}
	defer a.carrier.finish()
	return a.carrier.run(ctx, kind, a.halo, a.data, a.data)
}

// A stretch is some of a tile's or its halo's indices along one dimension, which one part owns.
type stretch struct {
	first, length int
	part          int
	source        int // first, wrapped into the array
	inHalo        bool
}

// stretches cuts a part's indices along dim, with their halo, by owner. It leaves out those that have none.
func (l *layout) stretches(dim, part int) (all []stretch) {
	n := l.shape[dim]
	lo, hi := l.span(dim, part)
	at, end := lo-l.halo, hi+l.halo
	if !l.periodic[dim] {
		at, end = max(at, 0), min(end, n)
	}
	for at < end {
		source := (at%n + n) % n
		owner := l.owner(dim, source)
		_, last := l.span(dim, owner)
		s := stretch{at, min(last-source, end-at), owner, source, at != lo}
		all, at = append(all, s), at+s.length
	}
	return all
}

// haloBoxes calls visit with each box of a rank's halo that Exchange fills, and where its cells come
// from. With an owner other than anyOwner it visits only that rank's, in the same order.
func (l *layout) haloBoxes(rank, owner int, visit func(owner int, to, from box)) {
	dims := len(l.shape)
	along := make([][]stretch, dims)
	for dim, part := range l.place(rank) {
		along[dim] = l.stretches(dim, part)
	}
	if owner != anyOwner {
		for dim, part := range l.place(owner) {
			along[dim] = slices.DeleteFunc(along[dim], func(s stretch) bool { return s.part != part })
		}
	}
	to, source := newBox(dims), make([]int, dims)
	var walk func(dim, owner int, inHalo bool)
	walk = func(dim, owner int, inHalo bool) {
		if dim == dims {
			if inHalo {
				visit(owner, to.clone(), box{source, to.sides}.clone())
			}
			return
		}
		for _, s := range along[dim] {
			if isCorner := inHalo && s.inHalo; l.corners || !isCorner {
				to.first[dim], to.sides[dim], source[dim] = s.first, s.length, s.source
				walk(dim+1, owner*l.ranks[dim]+s.part, inHalo || s.inHalo)
			}
		}
	}
	walk(0, 0, false)
}

const anyOwner = -1

// planHalo adds a rank's exchange to p. The ranks that own its halo are also those whose halo it owns.
func (l *layout) planHalo(p *plan, rank int) {
	if l.tile(rank).cells() == 0 {
		return
	}
	wanted := map[int][]box{}
	l.haloBoxes(rank, anyOwner, func(owner int, to, from box) {
		if owner == rank {
			p.keep(to, from)
		} else {
			wanted[owner] = append(wanted[owner], to)
		}
	})
	for _, peer := range slices.Sorted(maps.Keys(wanted)) {
		var offered []box
		l.haloBoxes(peer, rank, func(_ int, _, from box) { offered = append(offered, from) })
		p.send(peer, offered...)
		p.receive(peer, wanted[peer]...)
	}
}
