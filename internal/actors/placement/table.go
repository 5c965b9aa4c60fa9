// Package placement says which host has each rank of a named pool, and which ranks should move.
// It does no I/O: its callers keep the [Table] in the arbiter, and change it by compare-and-swap.
//
// Every change is safe to apply twice, since a writer may not learn that its write was stored.
package placement

import (
	"slices"
	"sort"
	"time"
)

// A Host is one process's membership of a pool.
type Host struct {
	ID      uint64 // random and not 0; a process that joins again has another
	Node    string
	NodeID  uint64
	ViaNATS bool
	Leaving bool          // it takes no more ranks
	Lease   time.Duration // how long one renewal lets it run methods

	// Its ranks' mailboxes, which decide how much a sender may have on its way.
	Mailbox, Overflow int

	Identity string // that a process keeps when it restarts; may be empty
	Replaces uint64 // the host of that identity whose ranks it took over, or 0
}

// A Span is the ranks from Start up to End, which came to one host at one time.
type Span struct {
	Start, End int
	Owner      uint64 // 0 while the pool has no host that stays
	Epoch      uint64 // greater than any that these ranks have had
	Prior      uint64 // the epoch whose state the owner was handed; 0 if there is none
}

// A Table is the state of a pool. It is never modified: a change returns another, or the same one
// if there is nothing to do. The zero Table is that of a pool which does not exist.
type Table struct {
	ID      uint64 // tells the pool from earlier ones of its name
	Version uint64 // counts the changes
	Size    int
	Hosts   []Host // in the order of joining
	Spans   []Span // in order, without gaps

	// Legacy says that the first release made the table. Its nodes cannot talk to later ones, so no
	// later one joins them. Changes keep the table readable for them.
	Legacy bool
}

// New returns the table of a pool that has no hosts yet.
func New(id uint64, size int) *Table {
	return &Table{ID: id, Size: size, Spans: []Span{{End: size}}}
}

// Host finds a host by its ID.
func (t *Table) Host(id uint64) (Host, bool) {
	if i := t.index(id); i >= 0 {
		return t.Hosts[i], true
	}
	return Host{}, false
}

func (t *Table) index(id uint64) int {
	return slices.IndexFunc(t.Hosts, func(h Host) bool { return h.ID == id })
}

// Stays reports whether id is that of a host which is not leaving.
func (t *Table) Stays(id uint64) bool {
	h, ok := t.Host(id)
	return ok && !h.Leaving
}

// Staying counts the hosts that are not leaving.
func (t *Table) Staying() (n int) {
	for _, h := range t.Hosts {
		if !h.Leaving {
			n++
		}
	}
	return n
}

// At returns the span of a rank, or the zero Span if the pool has no such rank.
func (t *Table) At(rank int) Span {
	if rank < 0 || rank >= t.Size {
		return Span{}
	}
	return t.Spans[sort.Search(len(t.Spans), func(i int) bool { return t.Spans[i].End > rank })]
}

// Owned returns the spans of a host.
func (t *Table) Owned(id uint64) []Span {
	return slices.DeleteFunc(slices.Clone(t.Spans), func(s Span) bool { return s.Owner != id })
}

func (t *Table) next() *Table {
	return &Table{t.ID, t.Version + 1, t.Size, slices.Clone(t.Hosts), slices.Clone(t.Spans), t.Legacy}
}

// Join adds a host, without ranks.
func (t *Table) Join(h Host) *Table {
	if t.index(h.ID) >= 0 {
		return t
	}
	next := t.next()
	next.Hosts = append(next.Hosts, h)
	return next
}

// Namesake returns the ID of another host that has h's identity, or 0.
func (t *Table) Namesake(h Host) uint64 {
	for _, other := range t.Hosts {
		if h.Identity != "" && other.Identity == h.Identity && other.ID != h.ID {
			return other.ID
		}
	}
	return 0
}

// Replace puts a host in the place of an earlier one, and gives it that one's ranks under a new epoch.
func (t *Table) Replace(earlier uint64, h Host, epoch uint64) *Table {
	i := t.index(earlier)
	if i < 0 || t.index(h.ID) >= 0 {
		return t
	}
	next := t.next()
	h.Replaces = earlier
	next.Hosts[i] = h
	for i, s := range next.Spans {
		if s.Owner == earlier {
			next.Spans[i] = Span{Start: s.Start, End: s.End, Owner: h.ID, Epoch: epoch}
		}
	}
	next.Spans = merge(next.Spans)
	return next
}

// Leave marks a host as leaving, so that [Table.Plan] moves its ranks away.
func (t *Table) Leave(id uint64) *Table {
	if !t.Stays(id) {
		return t
	}
	next := t.next()
	next.Hosts[t.index(id)].Leaving = true
	return next
}

// Remove takes a host out, and leaves its ranks to [Table.Adopt]. Its lease must have ended.
func (t *Table) Remove(id uint64) *Table {
	i := t.index(id)
	if i < 0 {
		return t
	}
	next := t.next()
	next.Hosts = slices.Delete(next.Hosts, i, i+1)
	for i, s := range next.Spans {
		if s.Owner == id {
			next.Spans[i] = Span{Start: s.Start, End: s.End}
		}
	}
	next.Spans = merge(next.Spans)
	return next
}

// Adopt gives the ranks that have no owner to the hosts with the fewest, under a new epoch.
func (t *Table) Adopt(epoch uint64) *Table {
	var changes []Span
	for _, m := range t.Plan() {
		if m.From == 0 {
			changes = append(changes, Span{Start: m.Start, End: m.End, Owner: m.To, Epoch: epoch})
		}
	}
	return t.overlay(changes)
}

// A Handover is a rank whose owner has emptied its mailbox and sent its state to another host.
type Handover struct {
	Rank  int
	Epoch uint64 // that is ending
	To    uint64
}

// Hand completes handovers, under a new epoch. If the new host is not there to stay, the rank starts
// that epoch on its old one: so whoever was refused in an epoch can count on another.
func (t *Table) Hand(handovers []Handover, epoch uint64) *Table {
	var changes []Span
	for _, h := range handovers {
		s := t.At(h.Rank)
		if s.Owner == 0 || s.Epoch != h.Epoch {
			continue
		}
		if t.Stays(h.To) {
			s.Owner = h.To
		}
		changes = append(changes, Span{h.Rank, h.Rank + 1, s.Owner, epoch, h.Epoch})
	}
	return t.overlay(changes)
}

// overlay replaces parts of the spans. The changes must not overlap.
func (t *Table) overlay(changes []Span) *Table {
	if len(changes) == 0 {
		return t
	}
	slices.SortFunc(changes, func(a, b Span) int { return a.Start - b.Start })
	var spans []Span
	for rank := 0; rank < t.Size; rank = spans[len(spans)-1].End {
		s := t.At(rank)
		s.Start = rank
		if len(changes) > 0 && changes[0].Start == rank {
			s, changes = changes[0], changes[1:]
		} else if len(changes) > 0 {
			s.End = min(s.End, changes[0].Start)
		}
		spans = append(spans, s)
	}
	next := t.next()
	next.Spans = slices.Clone(merge(spans))
	return next
}

// merge joins neighbours that differ only in their ranks, in place.
func merge(spans []Span) []Span {
	merged := spans[:1]
	for _, s := range spans[1:] {
		if last := &merged[len(merged)-1]; last.Owner == s.Owner && last.Epoch == s.Epoch && last.Prior == s.Prior {
			last.End = s.End
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}
