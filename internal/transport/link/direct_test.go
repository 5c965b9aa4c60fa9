package link

import (
	"testing"
	"time"
)

// directPair is pair with both sides on a direct path.
func directPair(t *testing.T) (w *network, a, b *node, ab, ba *Link) {
	w, a, b, ab, ba = pair(t)
	a.Switch(ab, true)
	b.Switch(ba, true)
	w.run(4 * step)
	return w, a, b, ab, ba
}

func TestHeartbeatsBesideADirectPathCauseNoResending(t *testing.T) {
	w, a, b, ab, ba := directPair(t)
	a.Watch(ab, 1)
	b.readRate = 64 << 10
	for range 40 {
		a.post(b, "box", 300_000)
		w.run(deadAfter / 10)
	}
	w.until("the messages", w.drained)
	if !ab.direct || !ba.direct || !w.delivered(ab) || w.dataBytes > 0 || w.directBytes > 40*300_016 {
		t.Errorf("%d bytes went by the relay and %d directly", w.dataBytes, w.directBytes)
	}
}

func TestASilentDirectPathIsLeftWellWithinDeadAfter(t *testing.T) {
	for phase := time.Duration(0); phase < deadAfter/5; phase += 3 * step {
		w, a, b, ab, ba := directPair(t)
		w.run(phase)
		w.directLoss = 1
		a.post(b, "box", 100_000)
		took := w.until("the message", w.drained)
		if took > 2*deadAfter/3 || ab.direct || ab.lost != 0 || ba.lost != 0 || !w.delivered(ab) {
			t.Errorf("took %v, and lost the link for reason %d", took, ab.lost)
		}
	}
}

func TestADirectPathKeepsNoNodeAlive(t *testing.T) {
	for _, gap := range []time.Duration{step, deadAfter / 2} {
		w, a, b, ab, _ := directPair(t)
		b.cutUntil = time.Hour
		began := w.now
		for ab.lost == 0 && w.now-began < 10*deadAfter {
			b.post(a, "box", 8)
			w.run(gap)
		}
		if took := w.now - began; ab.lost != Silent || took > deadAfter+4*a.beat+gap {
			t.Errorf("with a message every %v, lost for reason %d after %v", gap, ab.lost, took)
		}
	}
}
