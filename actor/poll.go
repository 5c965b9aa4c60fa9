package actor

import (
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/natsbus"
)

// pollWithin is the longest pause between two asks after which the second polls.
const pollWithin = 50 * time.Microsecond

// A poller lets an asker read its reply from a direct link itself, which spares two threads from waking.
// That takes a core meanwhile. So it is only for a node whose asks come one at a time and without a pause,
// and whose speed is therefore that of the round trip.
type poller struct {
	cores  park.Cores
	waiter park.Waiter
	epoch  time.Time

	asked   atomic.Pointer[mux.Link] // that of the latest request, until its sender waits
	waiting atomic.Int32
	ended   atomic.Int64 // when the latest wait did, since epoch
}

func (p *poller) init() {
	p.epoch = time.Now()
	p.cores.Refresh()
	p.waiter.Init(&p.cores)
}

// sent notes the link of a request, or nil for the loopback.
func (p *poller) sent(kind packetKind, l *natsbus.Link) {
	if kind == kindAsk || kind == kindOffer {
		p.asked.Store((*mux.Link)(l))
	}
}

// begin starts a wait for a response, and may poll until arrived fires. The caller holds no lock,
// and passes the result to end.
func (p *poller) begin(arrived *park.Signal) *mux.Mux {
	alone, l := p.waiting.Add(1) == 1, p.asked.Swap(nil)
	if l == nil {
		return nil
	}
	// Parking comes first so that the link's own reader takes over at once after any poll, a rank's too.
	// Requests of the peer would otherwise lie unread.
	l.Mux().Parking()
	if alone && p.cores.Count() > 1 && time.Since(p.epoch)-time.Duration(p.ended.Load()) < pollWithin {
		if src := l.Source(); src != nil {
			p.waiter.Poll(0, src, arrived.Take)
		}
	}
	return l.Mux()
}

func (p *poller) end(m *mux.Mux) {
	if m != nil {
		m.Unparked()
	}
	p.waiting.Add(-1)
	p.ended.Store(int64(time.Since(p.epoch)))
}
