package mux

import "slices"

// A Placer waits for a long message, and has memory of its own for it.
type Placer interface {
	// Place is shown the first bytes of a message of that size. To take the message, it returns the memory
	// for all that follows some of those bytes; and the handler then gets only what is before that.
	// It is called as a Handler is, and must not keep first.
	Place(first []byte, size uint64) (tail []byte)
}

// Expect shows p the messages on l that arrive in pieces, from the one under way on, until [Link.Retract].
// Neither may be called by a Handler.
func (l *Link) Expect(p Placer) {
	l.mux.delivering.Lock()
	defer l.mux.delivering.Unlock()
	l.placers = append(l.placers, p)
	l.place(l.placers[len(l.placers)-1:])
}

// Retract ends the use of p's memory. A message that was partly there still comes, whole, to the handler.
func (l *Link) Retract(p Placer) {
	l.mux.delivering.Lock()
	defer l.mux.delivering.Unlock()
	l.placers = slices.DeleteFunc(l.placers, func(other Placer) bool { return other == p })
	if l.placer == p {
		l.inbound.Undivert()
		l.placer = nil
	}
}

// place shows the message under way to some placers, and reports whether there was any of it to show.
// The caller holds Mux.delivering.
func (l *Link) place(placers []Placer) bool {
	first, size := l.inbound.Begun()
	if first == nil {
		return false
	}
	for _, p := range placers {
		if tail := p.Place(first, size); tail != nil {
			l.inbound.Divert(tail)
			l.placer = p
			break
		}
	}
	return true
}
