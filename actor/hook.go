package actor

// An endPhase is a point in the end of an actor at which something may need doing.
type endPhase uint8

const (
	incarnationEnding endPhase = iota // before its children end and it is closed; timers stop
	incarnationEnded                  // after it is closed; deferred replies fail
	actorEnded                        // for good; watchers are told
	endPhases
)

// A hook is called once, on the worker and without the lock, with the reason for the end.
type hook struct {
	cell *actorCell
	when endPhase
	call func(reason error)
}

// attach arranges for the call, or makes it at once if the actor has ended.
func (h *hook) attach() {
	c := h.cell
	c.mu.Lock()
	r := c.ensureCold()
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
	r := h.cell.ensureCold()
	if delete(r.hooks[h.when], h); r.replied != nil && len(r.hooks[incarnationEnded]) == 0 {
		close(r.replied)
		r.replied = nil
	}
}

// runHooks calls the hooks of a phase. The last one takes all that are left.
func (c *actorCell) runHooks(when endPhase, reason error) {
	var due [endPhases]map[*hook]struct{}
	c.mu.Lock()
	switch r := c.cold; {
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
