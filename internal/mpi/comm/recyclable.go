package comm

import (
	"sync"

	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/natsbus"
)

// A recyclable is a packet's memory, which later ones may reuse. It is reused itself, so that a steady
// exchange allocates nothing.
type recyclable struct {
	message natsbus.Message
	Recycle match.RecycleFunc
}

var recyclables sync.Pool

// largePacket is the size from which any packet is worth recycling. A user's message or a round's packet is
// as soon as it has memory of its own, since most are copied out.
const largePacket = 32 << 10

// newRecyclable returns nil for a packet that is not worth it.
func newRecyclable(m natsbus.Message, kind packetKind) *recyclable {
	if len(m.Data) < frame.Aligned || len(m.Data) < largePacket && kind != packetMessage && kind != packetRound {
		return nil
	}
	r, ok := recyclables.Get().(*recyclable)
	if !ok {
		r = new(recyclable)
		r.Recycle = r.recycle
	}
	r.message = m
	return r
}

func (r *recyclable) recycle(kept bool) {
	if !kept {
		r.message.Recycle()
	}
	r.message = natsbus.Message{}
	recyclables.Put(r)
}
