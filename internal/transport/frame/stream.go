package frame

import (
	"bytes"
	"math/bits"
	"sync"
	"unsafe"
)

const (
	// MaxLength is the most bytes that AppendLength appends.
	MaxLength = 8

	// Aligned is the size from which an [Assembler] returns messages on an 8-byte boundary.
	Aligned = 1024

	// long opens a length of MaxLength bytes. A long message that starts a frame is thus aligned as
	// it lies, and needs no copy.
	long = 0xff

	// slabSize is how much memory the short messages of [Assembler.NextCopy] share.
	slabSize = 4 << 10

	// believed is the longest length that [Assembler.NextCopy] believes at once.
	believed = 8 << 20
)

// AppendLength appends what goes before a message of n bytes in a stream.
func AppendLength(b []byte, n int) []byte {
	if n < long {
		return append(b, byte(n))
	}
	return order.AppendUint64(b, uint64(n)<<8|long)
}

// An Assembler finds the messages in a stream. Its zero value stands at the start of one.
//
// It believes a length only once a quarter of the message has come, so that a false one costs little.
type Assembler struct {
	length [MaxLength]byte
	known  int // bytes of length read

	got   int      // bytes of the message read
	early [][]byte // the first pieces, not yet copied into whole
	ahead int      // bytes in early
	whole []byte

	head, diverted []byte // in place of whole: see Divert

	copied bool
	slab   []byte // unused memory for short messages
}

// Next reads from piece, the next bytes of the stream, up to the end of one message. If it gets there,
// it returns the message and the rest of piece. It keeps piece, and the message may alias it.
func (a *Assembler) Next(piece []byte) (message, rest []byte, ok bool) { return a.next(piece, true) }

// NextCopy is Next for a piece whose memory its caller will use again.
func (a *Assembler) NextCopy(piece []byte) (message, rest []byte, ok bool) {
	return a.next(piece, false)
}

// Room returns the memory for the rest of the message under way, if it has any yet. A piece that was
// read into the start of it is not copied again.
func (a *Assembler) Room() []byte {
	switch {
	case a.diverted != nil:
		return a.diverted[a.got-len(a.head):]
	case a.whole != nil:
		return a.whole[a.got:]
	}
	return nil
}

func (a *Assembler) next(piece []byte, keep bool) (message, rest []byte, ok bool) {
	if a.diverted != nil {
		return a.nextDiverted(piece)
	}
	size, piece, ok := a.readLength(piece)
	if !ok {
		return nil, nil, false
	}
	missing := size - uint64(a.got)
	if uint64(len(piece)) < missing {
		a.add(piece, size, keep)
		return nil, nil, false
	}
	message, rest = piece[:missing:missing], piece[missing:]
	a.known, a.copied = 0, false
	switch {
	case a.got > 0:
	case keep && (size < Aligned || aligned(message)):
		return message, rest, true
	case size < Aligned:
		return a.copyShort(message), rest, true
	}
	a.add(message, size, keep)
	a.catchUp(a.ahead)
	message = a.whole
	*a = Assembler{copied: true, slab: a.slab}
	return message, rest, true
}

func (a *Assembler) copyShort(message []byte) []byte {
	n := len(message)
	if len(a.slab) <= n {
		a.slab = make([]byte, slabSize)
	}
	c := a.slab[:n:n]
	a.slab = a.slab[min((n+7)&^7, len(a.slab)):]
	copy(c, message)
	return c
}

// Copied reports whether the last message has memory of its own, which can be given to [Recycle].
func (a *Assembler) Copied() bool { return a.copied }

func (a *Assembler) readLength(piece []byte) (size uint64, rest []byte, ok bool) {
	if a.known == 0 {
		if len(piece) == 0 {
			return 0, nil, false
		}
		a.length[0], a.known, piece = piece[0], 1, piece[1:]
	}
	if a.length[0] != long {
		return a.size(), piece, true
	}
	n := copy(a.length[a.known:], piece)
	a.known += n
	return a.size(), piece[n:], a.known == MaxLength
}

// size returns the length that has been read.
func (a *Assembler) size() uint64 {
	if a.length[0] != long {
		return uint64(a.length[0])
	}
	return order.Uint64(a.length[:]) >> 8
}

func (a *Assembler) add(piece []byte, size uint64, keep bool) {
	if len(piece) == 0 {
		return
	}
	if a.whole == nil && (uint64(a.got+len(piece)) >= size/4 || !keep && size <= believed) {
		a.whole = allocate(size)
	}
	if a.whole == nil {
		if !keep {
			piece = bytes.Clone(piece)
		}
		a.early = append(a.early, piece)
		a.ahead += len(piece)
	} else {
		if &a.whole[a.got] != &piece[0] {
			copy(a.whole[a.got:], piece)
		}
		// A little at a time, so that no one frame of a huge message holds up the node.
		a.catchUp(len(piece))
	}
	a.got += len(piece)
}

// catchUp moves at least n bytes from early to whole, if there are as many.
func (a *Assembler) catchUp(n int) {
	for last := len(a.early) - 1; last >= 0 && n > 0; last-- {
		piece := a.early[last]
		a.early[last], a.early = nil, a.early[:last]
		a.ahead -= len(piece)
		n -= copy(a.whole[a.ahead:], piece)
	}
}

// spare[i] holds the memory of recycled messages whose size has i bits.
var spare [65]sync.Pool

// emptied holds the pointers that have come out of spare, so that Recycle allocates none.
var emptied = sync.Pool{New: func() any { return new([]byte) }}

// Recycle offers the memory of a message that nobody uses any more to later ones. Fresh memory costs
// more than the copy into it: it is cleared, faulted in, and hastens the next collection.
func Recycle(message []byte) {
	p := emptied.Get().(*[]byte)
	*p = message[:cap(message)]
	spare[bits.Len(uint(len(message)))].Put(p)
}

// allocate returns size bytes, which need not be zero. Spare memory keeps its capacity, or messages of two
// sizes would wear it down to the smaller.
func allocate(size uint64) []byte {
	if p, ok := spare[bits.Len64(size)].Get().(*[]byte); ok {
		b := *p
		*p = nil
		if emptied.Put(p); uint64(len(b)) >= size {
			return b[:size]
		}
	}
	return make([]byte, size)
}

func aligned(b []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%8 == 0 }
