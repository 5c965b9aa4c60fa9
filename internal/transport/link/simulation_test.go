package link

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
)

var schedules = flag.Int("schedules", testkit.UnderRace(16, testkit.Full(200, 10_000)), "how many fault schedules to simulate")

// TestFaultSchedules sends random traffic through random faults and switches of path. The network checks order and
// uniqueness all along. Once the faults end, every link must finish its work or be lost on both sides.
func TestFaultSchedules(t *testing.T) {
	for seed := range uint64(*schedules) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed) })
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newNetwork(t, seed, 2+int(seed%3))
	rng := w.rng
	pick := func() *node { return w.nodes[rng.IntN(len(w.nodes))] }

	// Mild faults never add up to DeadAfter, so they must cost no link.
	mild := seed%2 == 0
	w.loss, w.repeat = 0.05*rng.Float64(), 0.3*rng.Float64()
	w.jitter = time.Duration(rng.IntN(3)) * 10 * time.Millisecond
	longest := deadAfter / 4
	if !mild {
		w.loss, longest = 0.5*rng.Float64(), 8*deadAfter
		w.jitter = time.Millisecond << rng.IntN(12)
	}

	var calm time.Duration
	for range 60 {
		// Even a direct path that carries nothing must cost no link.
		if rng.IntN(8) == 0 {
			w.directLoss = []float64{0, w.loss, 0.5, 1}[rng.IntN(4)]
		}
		for range rng.IntN(4) {
			from, to := pick(), pick()
			if l := from.Find(to.self.ID); l != nil && l.confirmed && from != to {
				from.Switch(l, !l.direct || rng.IntN(2) == 0)
			}
		}
		n, outage := pick(), w.now+time.Duration(rng.Int64N(int64(longest)))
		switch fault := rng.IntN(20); {
		case fault < 2 && (!mild || w.now > calm+deadAfter/2):
			if calm = max(calm, outage); fault == 0 {
				n.pausedUntil = outage
			} else {
				n.cutUntil = outage
			}
		case fault == 2:
			n.maxFrame = 512 << rng.IntN(8)
		case fault == 3:
			n.Watch(n.Link(pick().self), 1)
		default:
			for range 1 + rng.IntN(4) {
				n.post(pick(), []string{"a", "a", "b"}[rng.IntN(3)], rng.IntN(1<<rng.IntN(17)))
			}
		}
		w.run(time.Duration(rng.Int64N(int64(longest / 16))))
	}

	w.loss, w.repeat, w.jitter, w.directLoss = 0, 0, 0, float64(rng.IntN(2))
	w.run(max(calm-w.now, 0) + 3*deadAfter)
	for _, n := range w.nodes {
		for _, l := range n.links {
			n.Watch(l, 1)
		}
	}
	w.run(deadAfter)
	w.until("the queues to drain", w.drained)
	for _, n := range w.nodes {
		if mild && len(n.losses) > 0 {
			t.Fatalf("%v lost %v for reason %d", n.self, n.losses[0].Peer, n.losses[0].lost)
		}
		for _, l := range n.links {
			if other := w.nodes[l.Peer.ID-1].Find(n.self.ID); other == nil || other.local != l.remote || !w.delivered(l) {
				t.Fatalf("%v's link to %v is one-sided, or has lost messages", n.self, l.Peer)
			}
		}
	}

	var fresh []*Link
	for _, from := range w.nodes {
		for _, to := range w.nodes {
			fresh = append(fresh, from.post(to, "last", 10))
		}
	}
	w.until("the last messages", w.drained)
	for _, l := range fresh {
		if l.lost != 0 || !w.delivered(l) {
			t.Fatalf("after the faults, %v cannot be reached", l.Peer)
		}
	}
}

// FuzzReceive lets a peer say anything on an established link, which must not upset the books.
func FuzzReceive(f *testing.F) {
	f.Add(uint8(frame.Data), uint8(0), uint64(1), uint64(1), uint64(0), uint64(0), uint32(0), uint32(9), []byte("\x02hi"))
	f.Add(uint8(frame.Status), uint8(3), uint64(1), uint64(1), uint64(1<<63), uint64(77), uint32(1<<31), uint32(0), []byte{})
	f.Add(uint8(frame.Reset), uint8(0), uint64(2), uint64(0), uint64(0), uint64(1<<63), uint32(0), uint32(0), []byte{})
	f.Fuzz(func(t *testing.T, kind, flags uint8, from, to, seq, ack uint64, window, backlog uint32, body []byte) {
		w := newNetwork(t, 0, 2)
		a, b := w.nodes[0], w.nodes[1]
		a.post(b, "box", 100_000)
		w.run(2 * step)
		b.pausedUntil = time.Hour
		_, fresh := a.Receive(&frame.Frame{Version: frame.Version, Name: b.self.Name, Body: body, Header: frame.Header{
			Kind: frame.Kind(kind), Flags: frame.Flags(flags), Node: b.self.ID,
			From: from, To: to, Seq: seq, Ack: ack, Window: window, Backlog: backlog,
		}})
		if len(fresh) > len(body) {
			t.Fatalf("%d bytes became %d", len(body), len(fresh))
		}
		w.until("the link to end", w.drained)
	})
}
