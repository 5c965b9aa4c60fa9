package frame

import "bytes"

// Begun returns the first bytes and the size of the message under way, if some of it has come and it
// has not been diverted.
func (a *Assembler) Begun() (first []byte, size uint64) {
	switch {
	case a.got == 0 || a.diverted != nil:
	case len(a.early) > 0:
		first = a.early[0]
	default:
		first = a.whole[:a.got]
	}
	return first, a.size()
}

// Divert has the last len(tail) bytes of the message under way put in tail, and only what is before
// them returned as the message. That much must be among the first bytes of [Assembler.Begun].
func (a *Assembler) Divert(tail []byte) {
	first, size := a.Begun()
	head := first[:size-uint64(len(tail))]
	if len(head) < Aligned {
		head = a.copyShort(head)
	} else {
		head = bytes.Clone(head)
	}
	at := -len(head)
	for _, piece := range a.early {
		copy(tail[max(at, 0):], piece[max(-at, 0):])
		at += len(piece)
	}
	if a.whole != nil {
		copy(tail[max(at, 0):], a.whole[max(a.ahead, len(head)):a.got])
		Recycle(a.whole)
	}
	a.whole, a.early, a.ahead, a.head, a.diverted = nil, nil, 0, head, tail
}

// Undivert takes back what has been put in the tail of a message that is still under way, if any.
func (a *Assembler) Undivert() {
	if a.diverted != nil {
		a.whole = allocate(a.size())
		copy(a.whole[copy(a.whole, a.head):a.got], a.diverted)
		a.head, a.diverted = nil, nil
	}
}

// nextDiverted is next for a message that has been diverted.
func (a *Assembler) nextDiverted(piece []byte) (message, rest []byte, ok bool) {
	room := a.Room()
	n := min(len(room), len(piece))
	if n > 0 && &room[0] != &piece[0] {
		copy(room, piece)
	}
	if a.got += n; n < len(room) {
		return nil, nil, false
	}
	message = a.head
	*a = Assembler{slab: a.slab}
	return message[:len(message):len(message)], piece[n:], true
}
