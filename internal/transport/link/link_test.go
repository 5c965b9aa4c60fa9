package link

import (
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
)

// pair returns two nodes whose links to each other are established and idle.
func pair(t *testing.T) (w *network, a, b *node, ab, ba *Link) {
	w = newNetwork(t, 0, 2)
	a, b = w.nodes[0], w.nodes[1]
	ab, ba = a.post(b, "box", 1), b.post(a, "box", 1)
	w.until("the handshake", w.drained)
	clear(w.frames[:])
	w.dataBytes = 0
	return w, a, b, ab, ba
}

func TestSilenceIsNoticedJustAfterDeadAfter(t *testing.T) {
	for phase := time.Duration(0); phase < deadAfter/2; phase += 7 * step {
		w, a, b, ab, _ := pair(t)
		a.Watch(ab, 1)
		w.run(deadAfter + phase)
		b.pausedUntil = time.Hour
		took := w.until("the loss", func() bool { return ab.lost != 0 })
		if ab.lost != Silent || took < deadAfter || took > deadAfter+4*a.beat {
			t.Errorf("lost for reason %d after %v", ab.lost, took)
		}
	}
}

func TestANodeThatWasAwayCondemnsNobody(t *testing.T) {
	for name, leave := range map[string]func(*node, time.Duration){
		"paused":  func(n *node, until time.Duration) { n.pausedUntil = until },
		"cut off": func(n *node, until time.Duration) { n.cutUntil = until },
	} {
		t.Run(name, func(t *testing.T) {
			w, a, b, ab, ba := pair(t)
			a.Watch(ab, 1)
			for phase := time.Duration(0); phase < 3*a.beat; phase += step {
				leave(a, w.now+4*deadAfter)
				w.run(5*deadAfter + phase)
				if ab.lost != 0 {
					t.Fatalf("lost a peer that never missed it, for reason %d", ab.lost)
				}
			}

			b.Watch(ba, 1)
			leave(a, w.now+4*deadAfter)
			w.run(4*deadAfter + 3*a.beat)
			if ba.lost != Silent || ab.lost != Dropped {
				t.Errorf("the reasons are %d for the node that stayed and %d for the other", ba.lost, ab.lost)
			}
		})
	}
}

func TestFramesOfALostLinkDoNotPassForAFreshOnes(t *testing.T) {
	w := newNetwork(t, 0, 2)
	a, b := w.nodes[0], w.nodes[1]
	a.post(b, "box", 1)
	var old []flight
	w.until("the message", func() bool {
		b.pausedUntil = w.now + 2*step
		w.run(step)
		old = append(old, b.inbox...)
		return a.Drained()
	})
	b.Lose(b.Find(a.self.ID), Silent)
	fresh := b.Link(a.self)
	for _, f := range old {
		b.deliver(f)
	}
	if len(old) < 2 || fresh.received != 0 || fresh.confirmed {
		t.Errorf("of %d old frames, the fresh link took %d bytes", len(old), fresh.received)
	}
}

func TestWithoutEchoesEveryLinkIsLost(t *testing.T) {
	w, a, _, ab, _ := pair(t)
	a.Watch(ab, 1)
	a.cutUntil = time.Hour
	took := w.until("the loss", func() bool { return ab.lost != 0 })
	if ab.lost != CutOff || took < Patience*deadAfter-2*a.beat || took > Patience*deadAfter+2*a.beat {
		t.Errorf("lost for reason %d after %v", ab.lost, took)
	}
	if len(a.losses) != 2 || a.losses[1].Peer != a.self {
		t.Error("the link to the node itself was not lost")
	}
}

func TestALinkThatCarriesNoDataIsLost(t *testing.T) {
	w, a, b, ab, _ := pair(t)
	a.post(b, "box", 1)
	for ab.lost == 0 && w.now < 10*deadAfter {
		b.pausedUntil = w.now + 2*step
		w.run(step)
		for i, f := range b.inbox {
			if f.mailbox != "" {
				b.inbox[i].due = time.Hour
			}
		}
		a.pausedUntil = w.now + 2*step
		w.run(step)
	}
	if ab.lost != Blocked {
		t.Errorf("lost for reason %d", ab.lost)
	}
}

func TestIdleLinksAreQuietUntilTheSweep(t *testing.T) {
	w, a, b, ab, _ := pair(t)
	w.run(deadAfter)
	if w.frames != [len(w.frames)]int{} || a.tickAt < 5*deadAfter {
		t.Errorf("sent %v while idle, and wakes at %v", w.frames, a.tickAt)
	}
	w.run(30 * deadAfter)
	if ab.lost != 0 {
		t.Fatal("lost an idle link to a live node")
	}
	b.pausedUntil = time.Hour
	w.run((2*Patience + 2) * deadAfter)
	if ab.lost != Silent || len(a.links) != 0 || len(a.active) != 0 || a.tickAt != 0 {
		t.Errorf("after the peer died: reason %d, %d links, next tick at %v", ab.lost, len(a.links), a.tickAt)
	}
}

func TestPingPongNeedsNoFramesOfItsOwn(t *testing.T) {
	w, a, b, _, _ := pair(t)
	for range 500 {
		a.post(b, "box", 8)
		b.post(a, "box", 8)
		w.run(step)
	}
	if w.frames[frame.Data] != 1000 || w.frames[frame.Status] != 0 {
		t.Errorf("1000 messages took these frames, by kind: %v", w.frames)
	}
}

func TestSmallMessagesShareFrames(t *testing.T) {
	w, a, b, ab, _ := pair(t)
	for range 1000 {
		a.post(b, "box", 8)
	}
	w.run(step)
	if w.frames[frame.Data] != 1 || !w.delivered(ab) {
		t.Errorf("1000 messages took %d frames", w.frames[frame.Data])
	}
}

func TestASlowReceiverIsSentNothingTwice(t *testing.T) {
	w, a, b, ab, _ := pair(t)
	a.post(b, "box", 8<<20)
	b.pausedUntil = w.now + deadAfter/2
	w.until("the message", w.drained)
	if !w.delivered(ab) || w.dataBytes > 8<<20+16 {
		t.Errorf("sent %d bytes", w.dataBytes)
	}
}

func TestProbesBackOff(t *testing.T) {
	w, a, b, _, _ := pair(t)
	b.pausedUntil = time.Hour
	a.post(b, "box", 1)
	w.run(deadAfter)
	if n := w.frames[frame.Status]; n < 5 || n > 14 {
		t.Errorf("%d probes in ten beats", n)
	}
}

func TestAFloodSharesTheBudget(t *testing.T) {
	testkit.SkipUnderRace(t)
	w := newNetwork(t, 0, 101)
	sink, senders := w.nodes[0], w.nodes[1:]
	sink.readRate = 1 << 20
	// Peers that came first and fell idle keep their windows, and must not starve the others.
	for _, n := range senders[:20] {
		n.post(sink, "box", 1)
		w.until("an early message", w.drained)
	}
	for _, n := range senders[20:] {
		n.post(sink, "box", 1<<20)
	}
	start, first := w.now, time.Duration(0)
	took := w.until("the flood", func() bool {
		pending := 0
		for _, f := range sink.inbox {
			pending += len(f.frame)
		}
		if pending > Budget {
			t.Fatalf("%d bytes are on the way", pending)
		}
		for _, n := range senders[20:] {
			if first == 0 && n.Drained() {
				first = w.now - start
			}
		}
		return w.drained()
	})
	if ideal := 80 * step; took > ideal*5/4 {
		t.Errorf("the flood took %v, and the receiver could read it in %v", took, ideal)
	}
	for _, l := range sink.links {
		if l.backlog != 0 || w.tally(l).received != 1 {
			t.Errorf("%v did not get through", l.Peer)
		}
	}
	if first < took/3 {
		t.Errorf("one sender was done after %v, the last after %v", first, took)
	}
}

func TestVersionsThatDifferBothLoseTheLink(t *testing.T) {
	_, a, b, ab, _ := pair(t)
	a.Receive(&frame.Frame{Version: frame.Version + 1, Name: b.self.Name, Header: frame.Header{Kind: frame.Status, Node: b.self.ID}})
	var p Outgoing
	var f frame.Frame
	if !a.Next(&p, MaxFrame) || f.Decode(p.Frame) != nil || ab.lost != Incompatible {
		t.Fatalf("no answer, or reason %d", ab.lost)
	}
	b.Receive(&f)
	if lost := b.TakeLost(); len(lost) != 1 || lost[0].lost != Incompatible || b.Next(&p, MaxFrame) {
		t.Error("a refusal must end the link and get no answer")
	}
}

func TestNodesAgreeOnTheHighestVersionThatBothSpeak(t *testing.T) {
	for _, c := range []struct {
		a, b frame.Versions
		want uint8
	}{
		{frame.Versions{Oldest: 2, Highest: 2}, frame.Versions{Oldest: 2, Highest: 3}, 2},
		{frame.Versions{Oldest: 2, Highest: 3}, frame.Versions{Oldest: 2, Highest: 3}, 3},
		{frame.Versions{Oldest: 2, Highest: 3}, frame.Versions{Oldest: 3, Highest: 4}, 3},
		{frame.Versions{Oldest: 2, Highest: 2}, frame.Versions{Oldest: 3, Highest: 4}, 0},
		{frame.Versions{Oldest: 1, Highest: 1}, frame.Spoken, 0},
	} {
		for first := range 2 {
			w := newNetwork(t, 0, 2)
			w.nodes[0].Speak(c.a)
			w.nodes[1].Speak(c.b)
			a, b := w.nodes[first], w.nodes[1-first]
			ab := a.post(b, "box", 100)
			w.until("the message or the refusal", w.drained)
			if c.want == 0 {
				if ab.lost != Incompatible || len(b.losses) != 1 || b.losses[0].lost != Incompatible {
					t.Errorf("%+v: lost for reason %d, and the peer has lost %d links", c, ab.lost, len(b.losses))
				}
				continue
			}
			ba := b.post(a, "box", 100)
			var p Outgoing
			if !b.Next(&p, MaxFrame) || p.Frame[0] != c.want {
				t.Fatalf("%+v: a frame starts with %v", c, p.Frame[:4])
			}
			b.transmit(&p)
			w.until("the answer", w.drained)
			if ab.Version() != c.want || ba.Version() != c.want || !w.delivered(ab) || !w.delivered(ba) {
				t.Errorf("%+v: agreed on %d and %d", c, ab.Version(), ba.Version())
			}
		}
	}
}
