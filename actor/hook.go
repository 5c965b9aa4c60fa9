package actor

// A moment is a point in the end of an actor at which something may need doing.
type moment uint8

const (
	lifeEnding moment = iota // before its children end and it is closed; timers stop
	lifeEnded                // after it is closed; deferred replies fail
	actorEnded               // for good; watchers are told
	moments
)

// A hook is called once, on the worker and without the lock, with the reason for the end.
type hook struct {
	cell *cell
	when moment
	call func(reason error)
}

// attach arranges for the call, or makes it at once if the actor has ended.
func (h *hook) attach() {
	c := h.cell
	c.mu.Lock()
	r := c.extra()
	if r.finished {
		reason := r.reason
		c.mu.Unlock()
		h.call(reason)
		return
	}
	if r.hooks[h.when] == nil {
		r.hooks[h.when] = make(map[*hook]struct{})
	}
	r.hooks[h.when][h] = struct{}{}
	c.mu.Unlock()
}

func (h *hook) detach() {
	h.cell.mu.Lock()
	defer h.cell.mu.Unlock()
	delete(h.cell.extra().hooks[h.when], h)
}

// runHooks calls the hooks of a moment. The last one takes all that are left.
func (c *cell) runHooks(when moment, reason error) {
	var due [moments]map[*hook]struct{}
	c.mu.Lock()
	switch r := c.rare; {
	case r == nil:
	case when == actorEnded:
		due, r.hooks = r.hooks, due
	default:
		due[when], r.hooks[when] = r.hooks[when], nil
	}
	c.mu.Unlock()
	for _, hooks := range due {
		for h := range hooks {
			h.call(reason)
		}
	}
}
