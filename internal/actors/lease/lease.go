// Package lease decides when a host may act, and when the others may do without it. It does no I/O
// and reads no clock.
//
// Each host has a key in the arbiter, and renews its lease by writing to it. It counts the lease from
// when it asked. Another host that has known one revision of the key for a whole lease replaces just
// that revision with a revocation. If this succeeds the holder has not renewed since, and asked before
// the other started to count: so the lease is over, however their clocks are set.
package lease

import "time"

// Interval returns the time between renewals. A host that dies between renewing and saying so is
// found out that much later, so it has a bound however long the lease is.
func Interval(length time.Duration) time.Duration { return min(length/4, time.Second) }

// End returns when a lease ends for its holder. It allows for clocks whose rates differ by 2%.
func End(asked time.Time, length time.Duration) time.Time { return asked.Add(length - length/50) }

// Held reports whether a lease lasts. The monotonic clock may stand still while a machine is
// suspended, so the wall clock must agree.
func Held(now, end time.Time) bool { return now.Before(end) && now.Round(0).Before(end.Round(0)) }

// A Step is what to do about a host's key.
type Step uint8

// The steps, from the mildest.
const (
	Wait   Step = iota
	Read        // news is overdue: read the key, and tell [Watch.Read]
	Revoke      // swap the key's known revision for a revocation; if that fails, read it
)

// A Watch follows the lease of another host. The zero value knows nothing yet.
type Watch struct {
	Revision uint64    // of the host's key
	since    time.Time // when that became known
	checked  time.Time // when it was last confirmed
}

// Heard records a revision that the holder announced.
func (w *Watch) Heard(revision uint64, now time.Time) {
	if revision > w.Revision {
		w.Read(revision, now)
	}
}

// Read records a revision from the arbiter, which is 0 if the key does not exist.
func (w *Watch) Read(revision uint64, now time.Time) {
	if revision != w.Revision || w.since.IsZero() {
		w.Revision, w.since = revision, now
	}
	w.checked = now
}

// Next says what to do now. The watcher has been in touch with the arbiter since steady: time before
// that does not count, or the first host to be back after an outage would evict all the others.
func (w *Watch) Next(length time.Duration, steady, now time.Time) Step {
	switch {
	case w.since.IsZero():
		return Read
	case now.Sub(w.since) >= length && now.Sub(steady) >= length:
		return Revoke
	case now.Sub(w.checked) >= Interval(length)*5/4:
		return Read
	}
	return Wait
}
