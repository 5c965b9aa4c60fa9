package membership

import "time"

// A livenessWindow bounds for how long a node can have been evicted without any sign of it. It counts
// ticks, since a node that is paused has none, whatever time passes.
type livenessWindow struct {
	since time.Time // a whole span of ticks ago, or when the job was made
	next  time.Time
	ticks int
}

func newLivenessWindow(now time.Time) livenessWindow { return livenessWindow{since: now, next: now} }

// Tick is called at most once a second. Within span, the owner notices the end even of an idle link.
func (v *View[T]) Tick(now time.Time, span time.Duration) {
	w := &v.window
	if w.ticks++; time.Duration(w.ticks)*time.Second > span {
		w.since, w.next, w.ticks = w.next, now, 0
	}
}

// InTouchSince returns a time before which none of some peers can have evicted this process. One that
// is lost may be running, and holds that time back until Settle.
func (v *View[T]) InTouchSince(peers []*Peer[T]) time.Time {
	since := v.window.since
	for _, p := range peers {
		if !p.unsettled.IsZero() && p.unsettled.Before(since) {
			since = p.unsettled
		}
	}
	return since
}

// Settle says that a decision has evicted a peer, which can thus no longer evict this process.
func (v *View[T]) Settle(p *Peer[T]) { p.unsettled = time.Time{} }
