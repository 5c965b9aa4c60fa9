package match

import (
	"math/bits"
	"sync"
)

// A RecycleFunc may be called once, when the mailbox is done with a buffer. If a receive has kept the
// buffer, it must not be used again.
type RecycleFunc func(kept bool)

// A spare holds the copy of a message that came before its receive. If that receive has memory of
// its own, the spare serves again, so a steady exchange allocates nothing.
type spare struct {
	data    []byte
	recycle RecycleFunc
}

// spares has a pool for each power of two.
var spares [bits.UintSize]sync.Pool

// privateCopy returns a copy of data. Without reuse, recycle is nil.
func privateCopy(data []byte, reuse bool) (private []byte, recycle RecycleFunc) {
	if !reuse {
		return clone(data), nil
	}
	pool := &spares[bits.Len(uint(len(data)-1))]
	s, ok := pool.Get().(*spare)
	if !ok {
		fresh := new(spare)
		fresh.recycle = func(kept bool) {
			if !kept {
				pool.Put(fresh)
			}
		}
		s = fresh
	}
	if len(s.data) < len(data) {
		s.data = clone(data)
	} else {
		copy(s.data, data)
	}
	return s.data[:len(data)], s.recycle
}
