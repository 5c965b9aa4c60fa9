package shard

import (
	"time"

	"github.com/troupe/troupe/internal/actors/lease"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// A beacon is what hosts announce with each renewal and each change. Others send one to say that
// they changed the table or, if it is all zero, to ask for the hosts'.
type beacon struct {
	host           uint64
	table, applied uint64 // revisions of the table
	lease          uint64 // the revision of the host's key
	starting       bool   // the host has not created its first share
}

func (b beacon) encode() []byte {
	data := wire.AppendUint(wire.AppendUint(wire.AppendID(nil, b.host), b.table), b.applied)
	return wire.AppendBool(wire.AppendUint(data, b.lease), b.starting)
}

func readBeacon(data []byte) (beacon, bool) {
	in := wire.Read(data)
	b := beacon{in.ID(), in.Uint(), in.Uint(), in.Uint(), in.Len() > 0 && in.Bool()} // earlier releases lack the last
	return b, in.Err() == nil
}

func beaconTopic(name string) (string, error) {
	token, err := natsbus.Token(name)
	return "pool." + token, err
}

// A hostStatus is the latest news of a host.
type hostStatus struct {
	at      time.Time
	alive   bool   // it has been heard lately, and since its last session ended
	started bool   // it has created its first share
	beacons int    // how many were heard
	applied uint64 // the revision of the table for which it has spawned its ranks
	renewed uint64 // the latest revision of its lease that it has announced
	lease   lease.Watch
}

// hostStatuses is what beacons have said, by host. It does no I/O and reads no clock.
type hostStatuses map[uint64]*hostStatus

func (hs hostStatuses) of(host uint64) *hostStatus {
	if hs[host] == nil {
		hs[host] = new(hostStatus)
	}
	return hs[host]
}

// hear records a host's beacon, and reports whether more ranks may be ready.
func (hs hostStatuses) hear(b beacon, now time.Time) (news bool) {
	s := hs.of(b.host)
	news = !s.alive || b.applied > s.applied || !s.started && !b.starting
	s.started, s.beacons = s.started || !b.starting, s.beacons+1
	s.at, s.alive, s.applied, s.renewed = now, true, max(s.applied, b.applied), max(s.renewed, b.lease)
	s.lease.Heard(b.lease, now)
	return news
}

// expire forgets the hosts that have long been off the table, and reports whether one on it fell silent.
func (hs hostStatuses) expire(t *TableSnapshot, deadAfter time.Duration, now time.Time) (silent bool) {
	for id, s := range hs {
		switch h, listed := t.Host(id); {
		case !listed && now.Sub(s.at) > deadAfter:
			delete(hs, id)
		case listed && s.alive && now.Sub(s.at) > 3*lease.Interval(h.Lease):
			s.alive, silent = false, true
		}
	}
	return silent
}

func (hs hostStatuses) alive(host uint64) bool {
	s := hs[host]
	return s != nil && s.alive
}

// ready reports whether a span's owner is alive and has spawned its ranks. An epoch is the revision
// before the one that began it.
func (hs hostStatuses) ready(span placement.Span) bool {
	s := hs[span.Owner]
	return s != nil && s.alive && s.applied > span.Epoch
}

// living counts the hosts that are alive and not leaving.
func (hs hostStatuses) living(t *TableSnapshot) (n int) {
	for _, h := range t.Hosts {
		if !h.Leaving && hs.alive(h.ID) {
			n++
		}
	}
	return n
}
