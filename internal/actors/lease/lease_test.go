package lease

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

const (
	length = 10 * time.Second
	tick   = 50 * time.Millisecond
)

// A world has a holder, a watcher, and the holder's key. Their clocks are set apart, and the
// watcher's is 1% fast.
type world struct {
	*rand.Rand
	now      time.Duration
	due      map[time.Duration][]func()
	slowest  int // ticks that a message may take
	revision uint64
	revoked  bool

	end               time.Time
	dead              bool
	watch             Watch
	renewing, looking bool
	renewed           time.Duration
}

var origin = time.Unix(1e9, 0)

func (w *world) holderTime() time.Time  { return origin.Add(w.now) }
func (w *world) watcherTime() time.Time { return origin.Add(time.Hour + w.now + w.now/100) }

func (w *world) send(f func()) {
	at := w.now + tick*time.Duration(1+w.IntN(1+w.IntN(w.slowest)))
	w.due[at] = append(w.due[at], f)
}

func (w *world) step() {
	w.now += tick
	for _, f := range w.due[w.now] {
		f()
	}
	if !w.dead && !w.renewing && w.now-w.renewed >= Interval(length) {
		w.renew()
	}
	if step := w.watch.Next(length, origin, w.watcherTime()); step != Wait && !w.looking {
		w.look(step)
	}
}

func (w *world) renew() {
	asked := w.holderTime()
	w.renewing = true
	w.send(func() {
		if w.revoked {
			return
		}
		w.revision++
		revision := w.revision
		w.send(func() {
			w.end, w.renewing, w.renewed = End(asked, length), false, w.now
			if w.IntN(3) > 0 {
				w.send(func() { w.watch.Heard(revision, w.watcherTime()) })
			}
		})
	})
}

func (w *world) look(step Step) {
	known := w.watch.Revision
	w.looking = true
	w.send(func() {
		w.revoked = w.revoked || step == Revoke && known == w.revision
		revision := w.revision
		w.send(func() { w.watch.Read(revision, w.watcherTime()); w.looking = false })
	})
}

func newWorld(seed uint64, slowest int) *world {
	return &world{Rand: rand.New(rand.NewPCG(seed, 0)), due: map[time.Duration][]func(){}, slowest: slowest}
}

func TestLeaseIsNeverHeldOnceRevoked(t *testing.T) {
	revocations := 0
	for seed := range uint64(300) {
		w := newWorld(seed, 100+int(seed))
		for w.now < 20*length {
			if w.step(); w.revoked && Held(w.holderTime(), w.end) {
				t.Fatalf("seed %d: revoked, and held for %v more", seed, w.end.Sub(w.holderTime()))
			}
		}
		if w.revoked {
			revocations++
		}
	}
	if revocations < 30 {
		t.Errorf("only %d leases were revoked", revocations)
	}
}

func TestOnlyADeadHolderIsRevokedAndSoon(t *testing.T) {
	for seed := range uint64(testkit.Size(60, 300)) {
		w := newWorld(seed, 1)
		for death := 2*length + tick*time.Duration(seed); !w.revoked; w.step() {
			if w.dead = w.now >= death; w.now > death+length+1700*time.Millisecond {
				t.Fatalf("seed %d: not revoked %v after its death", seed, w.now-death)
			}
		}
		if !w.dead {
			t.Fatalf("seed %d: a living holder was revoked", seed)
		}
	}
}

func TestOutageDoesNotCountAsSilence(t *testing.T) {
	var w Watch
	w.Heard(1, origin)
	back := origin.Add(5 * length)
	if w.Next(length, back, back.Add(length-1)) == Revoke || w.Next(length, back, back.Add(length)) != Revoke {
		t.Error("the holder should have one lease's time after the watcher is back")
	}
}
