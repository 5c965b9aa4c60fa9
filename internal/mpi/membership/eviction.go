package membership

import "slices"

// A node that others have given up may be running all the same: it was paused, or cut off. To it,
// it is they who have gone. What is here tells it the truth, and keeps it from blaming them.

// Expel loses a peer on the word of another, and tells it so. Its own link to this node may be sound,
// so nothing else would.
func (v *View[T]) Expel(p *Peer[T], cause error) {
	if p.lost == nil {
		if v.lose(p, cause, false); v.OwesNotice(p) {
			v.doTo(NotifyEvicted, p)
		}
	}
}

// OwesNotice reports whether a peer is to be told that it has been given up. The owner asks when a
// silenced peer sends anything, and answers with Evicted once on each link: the first notice may have
// been lost with its link, and the peer may come back on a fresh one.
func (v *View[T]) OwesNotice(p *Peer[T]) bool {
	return p != v.self && p.lost != nil && !p.blameless && (v.config.Survive || p.Foreign())
}

// Dropped says that a peer has given this node up.
func (v *View[T]) Dropped(by *Peer[T]) { v.CutOff(by, v.config.Errors.Evicted(by.owner)) }

// CutOff says that this node cannot reach a peer, which is not at fault.
func (v *View[T]) CutOff(p *Peer[T], cause error) {
	switch {
	case v.tooLate(p):
	case p.Foreign():
		p.blameless = true
		v.lose(p, cause, false)
	case v.config.Survive:
		v.withdraw(cause)
	default:
		v.lose(p, cause, true)
	}
}

// Evicted acts on a decision of some peers against this process. Its job ends if other nodes of it were
// party to that, and otherwise only loses those of the other jobs.
func (v *View[T]) Evicted(parties []*Peer[T], cause error) {
	if slices.ContainsFunc(parties, func(p *Peer[T]) bool { return !p.Foreign() && p != v.self }) {
		v.withdraw(cause)
		return
	}
	for _, p := range parties {
		if p != v.self {
			v.CutOff(p, cause)
		}
	}
}

// withdraw ends this process's share of the job. If its ranks have all returned, that is no failure.
func (v *View[T]) withdraw(cause error) {
	if v.local.running > 0 || !v.config.Survive {
		v.Quit(cause)
		return
	}
	v.leave(cause)
	v.do(Prompt)
}
