package timing

import (
	"sync"
	"sync/atomic"
	"time"
)

// A PeerClock turns readings of another node's clock into times on this node's. The zero value is
// ready to use, and it is safe for concurrent use.
//
// Packets are stamped by their sender. The least by which a packet's arrival has exceeded its stamp is
// the lead: the difference of the clocks plus the link's delay. The nodes tell each other their leads in
// probes. In the sum of the two the clocks cancel out, which leaves the round trip, and half of that is
// taken for the delay. So a time is wrong by no more than half the difference of the two directions.
type PeerClock struct {
	nextProbe atomic.Int64

	mu                     sync.Mutex
	pause                  time.Duration // between probes
	lead, leadAt           time.Duration // leadAt is zero until a packet has come
	peersLead              time.Duration
	heard, timed           bool // peersLead is set; fastest is
	fastest                time.Duration
	rate                   float64
	packets, largeMessages int
}

const (
	// driftRatio lets clocks differ in speed by 100 ppm: the lead may rise that fast.
	driftRatio = 10_000

	firstPause   = time.Millisecond
	longestPause = 250 * time.Millisecond

	// A round trip is the best after at least tripPackets, since the first may have queued behind others.
	tripPackets = 6
	// A rate is the best of at least rateMessages, each of rateBytes or more.
	rateBytes    = 32 << 10
	rateMessages = 3
)

// ProbeDue reports whether a probe should go ahead of a packet that is sent now.
func (c *PeerClock) ProbeDue(now time.Duration) bool {
	if int64(now) < c.nextProbe.Load() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pause = min(max(2*c.pause, firstPause), longestPause)
	c.nextProbe.Store(int64(now + c.pause))
	return true
}

// Observe takes a packet of that size that has arrived now, and returns when it was sent.
func (c *PeerClock) Observe(stamp, now time.Duration, bytes int) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadAt == 0 {
		c.lead = now - stamp
	}
	c.lead, c.leadAt = min(c.lead+max(now-c.leadAt, 0)/driftRatio, now-stamp), now
	c.packets++
	sent := stamp + c.lead - c.roundTrip()/2
	if bytes >= rateBytes {
		c.rate = max(c.rate, float64(bytes)/max(now-sent, time.Microsecond).Seconds())
		c.largeMessages++
	}
	return sent
}

// Lead returns what a probe tells the peer, if a packet has come from there.
func (c *PeerClock) Lead() (lead time.Duration, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lead, c.leadAt != 0
}

// Hear takes the peer's lead, from a probe that has been observed.
func (c *PeerClock) Hear(lead time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peersLead, c.heard = lead, true
	c.roundTrip()
}

// roundTrip returns the present estimate, and keeps the lowest. The caller holds c.mu.
func (c *PeerClock) roundTrip() time.Duration {
	if !c.heard {
		return 0
	}
	trip := max(c.lead+c.peersLead, 0)
	if !c.timed || trip < c.fastest {
		c.fastest, c.timed = trip, true
	}
	return trip
}

// Best returns the RoundTrip and Rate of a [Link].
func (c *PeerClock) Best() (roundTrip time.Duration, rate float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packets >= tripPackets {
		roundTrip = c.fastest
	}
	if c.largeMessages >= rateMessages {
		rate = c.rate
	}
	return roundTrip, rate
}
