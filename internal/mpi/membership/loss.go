package membership

// WatchRing watches three nodes that are not lost: the next, and those a third and two thirds of the
// way round. Nodes in a row tend to fail together, and must not be each other's only watchers.
// A view that does not call it watches the nodes that it follows.
func (v *View[T]) WatchRing() {
	const watchers = 3
	v.ring = true
	n, step := len(v.config.Nodes), 0
	for third := range watchers {
		for step = max(step, third*n/watchers) + 1; step <= n; step++ {
			if p := v.config.Nodes[(v.self.index+step)%n]; p.lost == nil {
				v.Watch(p)
				break
			}
		}
	}
}

// Watch has the owner notice if a peer falls silent.
func (v *View[T]) Watch(p *Peer[T]) {
	known := !p.Foreign() || v.foreign[p.address] == p // else Close would not find it to unwatch it
	if known && !p.watched && !v.closed && v.remote(p) && p.lost == nil && !p.gone {
		p.watched = true
		v.doTo(Watch, p)
	}
}

func (v *View[T]) unwatch(p *Peer[T]) {
	if p.watched {
		p.watched = false
		v.doTo(Unwatch, p)
	}
}

// Lose goes on without a peer that this node has seen fail, or fails the job. It tells the run's other nodes.
func (v *View[T]) Lose(p *Peer[T], cause error) { v.lose(p, cause, true) }

// tooLate reports whether it is too late to lose a peer.
func (v *View[T]) tooLate(p *Peer[T]) bool { return p.lost != nil || p.gone || v.ended }

func (v *View[T]) lose(p *Peer[T], cause error, firstHand bool) {
	if v.tooLate(p) {
		return
	}
	if !p.Foreign() && firstHand {
		v.tellLost(p, cause)
	}
	// Once this node has reported its ranks done, the other may have left because the run is over. Only the
	// coordinator can tell. It hears of the loss from whoever saw it, and answers all with the end or an abort.
	if !p.Foreign() && v.reported != nil && v.reported != v.self && v.reported != p && !v.config.Survive {
		return
	}
	p.lost, p.unsettled = cause, v.window.since
	p.silenced.Store(true)
	v.do(NoteFault)
	v.do(Prompt)
	switch {
	case p.Foreign():
		v.unlist(p)
	case v.config.Survive && p != v.self:
		v.WatchRing()
	default:
		v.Abort(v.config.Errors.Lost(p.owner, cause))
	}
}

func (v *View[T]) tellLost(p *Peer[T], cause error) {
	body := numberAndCause(p.index, cause)
	for _, other := range v.config.Nodes {
		if other != v.self && other != p {
			v.send(other, Lost, body)
		}
	}
}
