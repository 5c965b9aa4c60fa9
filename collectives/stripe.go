package collectives

import "sync"

// Between processes, a call on a large slice of plain data is carried out a stripe at a time. No process
// gets more than a stripe ahead of another, so the copies on their way take little memory, and each
// stripe reuses that of the one before.
const (
	stripeBytes     = 1 << 20   // about what a process sends or receives for one stripe
	stripeProcBytes = 256 << 10 // or so much for each process, if that is more
	leastWidth      = 16 << 10  // of a stripe, in each block
)

// A stripe is the bytes from lo up to hi of a slice, or of each of its blocks.
type stripe struct{ lo, hi int }

func (s stripe) of(data []byte) []byte { return data[s.lo:s.hi] }

// inStripes calls step for each stripe of blocks of that length, and at least once. A process moves at most
// so many blocks, of elements of unit bytes. All processes must pass the same numbers.
func (l *leader) inStripes(length, blocks, unit int, step func() error) error {
	width := length
	if procs := l.r.Procs(); procs > 1 && unit > 0 && length > leastWidth {
		width = max(max(stripeBytes, procs*stripeProcBytes)/blocks, leastWidth, unit) / unit * unit
	}
	for l.stripe.lo = 0; ; l.stripe.lo = l.stripe.hi {
		l.stripe.hi = l.stripe.lo + min(width, length-l.stripe.lo)
		if err := step(); err != nil || l.stripe.hi == length {
			return err
		}
		l.endStripe()
	}
}

// data returns the stripe of what the rank at a position has passed, or all of it if it is packed.
func (l *leader) data(pos int) []byte {
	if l.unit == 0 {
		return l.r.Data(pos)
	}
	return l.stripe.of(l.r.Data(pos))
}

var spareVectors = sync.Pool{New: func() any { return new([]byte) }}

// vector returns room for a partial result, which need not be zero. It lasts until the stripe ends.
func (l *leader) vector() []byte {
	if l.length <= tinyBytes {
		return make([]byte, l.length)
	}
	v := spareVectors.Get().(*[]byte)
	if len(*v) < l.length {
		*v = make([]byte, l.length)
	}
	l.vectors = append(l.vectors, v)
	return (*v)[:l.length]
}

// endStripe lets go of the ranks' buffers, and of the memory that the stripe has used.
func (l *leader) endStripe() {
	if l.op == nil || l.unit > 0 { // a packed result is read after the round
		l.r.Recycle()
	}
	for i, v := range l.vectors {
		spareVectors.Put(v)
		l.vectors[i] = nil
	}
	l.reset()
	clear(l.items)
	l.items, l.vectors = l.items[:0], l.vectors[:0]
}
