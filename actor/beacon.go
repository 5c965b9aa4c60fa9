package actor

import (
	"time"

	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A sighting is the latest news of a host.
type sighting struct {
	at      time.Time
	alive   bool   // it has been heard lately, and since its last session ended
	applied uint64 // the revision of the table for which it has spawned its ranks
	renewed uint64 // the latest revision of its lease that it has announced
	lease   lease.Watch
}

// A beacon is what hosts announce with each renewal and each change. Others send one to say that
// they changed the table or, if it is all zero, to ask for the hosts'.
type beacon struct {
	host           uint64
	table, applied uint64 // revisions of the table
	lease          uint64 // the revision of the host's key
}

func readBeacon(data []byte) (beacon, bool) {
	in := wire.Read(data)
	b := beacon{in.ID(), in.Uint(), in.Uint(), in.Uint()}
	return b, in.Err() == nil
}

func poolTopic(token string) string { return "pool." + token }

func (v *view) announce(b beacon) {
	data := wire.AppendUint(wire.AppendUint(wire.AppendUint(wire.AppendID(nil, b.host), b.table), b.applied), b.lease)
	_ = v.node.bus.Announce(poolTopic(v.token), data) // fails only once the bus has closed
}

// beacon announces the host when there is news, and at least as often as it should renew.
func (h *host) beacon() {
	for h.ctx.Err() == nil {
		b := beacon{h.id, h.chart.Load().revision, h.applied.Load(), h.renewal.Load()}
		h.hear(b)
		h.announce(b)
		select {
		case <-h.speak:
		case <-time.After(h.interval() * 5 / 4):
		case <-h.ctx.Done():
		}
	}
}

func (v *view) hear(b beacon) {
	if b.table > v.chart.Load().revision {
		v.stale.raise()
	}
	if h := v.host.Load(); h != nil && b == (beacon{}) {
		h.speak.raise()
	}
	if b.host == 0 {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.sighting(b.host)
	news := !s.alive || b.applied > s.applied
	s.at, s.alive, s.applied, v.silence = time.Now(), true, max(s.applied, b.applied), 0
	s.renewed = max(s.renewed, b.lease)
	s.lease.Heard(b.lease, s.at)
	if news {
		v.react()
	}
}

func (v *view) sighting(host uint64) *sighting {
	if v.sightings[host] == nil {
		v.sightings[host] = new(sighting)
	}
	return v.sightings[host]
}

func (v *view) alive(host uint64) bool {
	s := v.sightings[host]
	return s != nil && s.alive
}
