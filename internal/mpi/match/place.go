package match

import "github.com/troupe/troupe/internal/rt/park"

// A long message from another process may be read from the network straight into the room of the receive
// that waits for it. Only a mailbox's first Receive does so, and only if it names its source: then no other
// message can take that receive meanwhile.

// PlaceBytes is the least room that is worth the trouble.
const PlaceBytes = 64 << 10

// CanPlace reports whether the receive that waits for s should be offered messages by Place. Only its own
// goroutine may ask.
func (b *Mailbox) CanPlace(s *park.Signal) bool {
	r := b.first.Load()
	return r != nil && s == &r.signal && len(r.room) >= PlaceBytes && r.from != AnySource
}

// Place returns the memory for the data of m, which has that length and is still to come, if m is
// sure to go to the receive of CanPlace. Otherwise it returns nil.
func (b *Mailbox) Place(m *Remote, length int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	r, w := b.first.Load(), &b.receives
	if w.older != nil || len(w.recent) == 0 || w.recent[0] != r || r.from != m.Source ||
		r.want == nil || !r.takes(Envelope{Source: m.Source, Tag: m.Tag, Type: r.want}) || r.want.ID != m.TypeID || !r.fits(length) {
		return nil
	}
	b.placed = r.room[:length]
	return b.placed
}

// Placed sets the data of m to what Place gave for it, and reports whether there was such.
func (b *Mailbox) Placed(m *Remote, length int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.placed == nil || len(b.placed) != length || b.first.Load().from != m.Source {
		return false
	}
	m.Data, m.inRoom, b.placed = b.placed, true, nil
	return true
}

// Unplace says that the network no longer writes to the memory that Place gave, if it gave any.
func (b *Mailbox) Unplace() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.placed = nil
}
