package comm

import "context"

// Private returns the same ranks in a communicator for the sole use of a Service, named after kind.
// Unlike Dup it is collective, so ranks that disagree on call are told so, and it takes none of the
// numbers of the program's own Dups and Splits.
func (c *Comm) Private(ctx context.Context, call *Call, kind string) (*Comm, error) {
	var own *Comm
	err := c.Collect(ctx, call, nil, &own, func(r *Round) error {
		handles, err := r.OpenPrivate(kind)
		for pos, handle := range handles {
			*r.Value(pos).(**Comm) = handle
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return own, nil
}

// OpenPrivate is Open for a call that has more to do than Private. It returns the handles by position.
func (r *Round) OpenPrivate(kind string) ([]*Comm, error) {
	lg, parent := r.leader.local, r.leader.group
	if r.Procs() > 1 {
		defer parent.job.expect()()
	}
	if _, err := r.Open(nil, nil); err != nil {
		return nil, err
	}
	lg.privates++
	g := parent.job.assemble(parent.child(kind, lg.privates, NoColor), len(lg.comms), func() *roster { return parent.roster })
	handles := make([]*Comm, len(lg.comms))
	for pos, rank := range r.Ranks() {
		handles[pos] = g.handle(rank)
	}
	return handles, nil
}

// Watch keeps the port served until Close, even if the process's ranks drop their handles. It has
// departures called, on any goroutine, soon after a rank that is followed has failed or finished.
func (p *Port) Watch(departures func()) {
	j := p.local.group.job
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.news.watchers == nil {
		j.news.watchers = map[*Port]func(){}
	}
	j.news.watchers[p] = departures
}

// Close undoes Watch. It is harmless twice.
func (p *Port) Close() {
	j := p.local.group.job
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.news.watchers, p)
}

// Follow asks for news of a rank's departure.
func (p *Port) Follow(rank int) { p.local.comms[0].Follow(rank) }

// Departed reports whether a rank that is followed is known to have failed or finished.
func (p *Port) Departed(rank int) bool { return p.local.comms[0].Lacks(rank) != nil }

// Returned reports whether a rank of the port's own process has returned. Departed may lag behind it.
func (p *Port) Returned(rank int) bool { return p.local.group.handle(rank).self.returned.Load() }

// Reply is Send for items that answer a request of that process, and so expect no answer themselves.
func (r *Round) Reply(proc int, items []Item) error { return r.send(proc, false, nil, items, nil) }
