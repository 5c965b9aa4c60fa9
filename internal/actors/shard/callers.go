package shard

import (
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// A Caller is the far end of one request. It must be comparable, and its methods must not block.
type Caller interface {
	// Respond answers a request that is not tracked.
	Respond(Response)

	// Track has cancel called if the request is abandoned, or its link ends.
	Track(cancel func(expired bool))

	// Conclude answers a tracked request, unless it was cancelled.
	Conclude(Response)

	// Local reports whether the request is from this node.
	Local() bool
}

// callers is a member's side of its sessions: who attends, and what they are owed.
type callers struct {
	member *Member
	paid   background.Wakeup // owed has come to 0

	mu        sync.Mutex
	attending map[Caller]struct{} // nil once they have been answered
	withheld  []func()            // replies that wait for the lease
	owed      int                 // answers to requests that it has taken on
}

// attend keeps the request that starts a session, for dismiss to answer.
func (c *callers) attend(from Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attending == nil {
		from.Respond(refusal(ErrMoved))
		return
	}
	c.attending[from] = struct{}{}
	from.Track(func(bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.attending, from)
	})
}

// dismiss ends all sessions. Without a cause, that says that every call which ran has been answered.
func (c *callers) dismiss(cause error) {
	var remote, local Response
	if cause != nil { // only as text: it is not the caller that was evicted or has stopped
		err := fmt.Errorf("%w: %v dropped its ranks: %s", natsbus.ErrNodeLost, c.member.client.cfg.Self, cause.Error())
		remote, local = Response{Status: Lost, Err: err}, Response{Status: Lost, Err: fault.Also(err, cause)}
	}
	c.mu.Lock()
	attending := c.attending
	c.attending, c.withheld = nil, nil
	c.mu.Unlock()
	for caller := range attending {
		if caller.Local() {
			caller.Conclude(local)
		} else {
			caller.Conclude(remote)
		}
	}
}

// owe counts requests that the member must answer before it leaves.
func (c *callers) owe(answers int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owed += answers; c.owed == 0 {
		c.paid.Raise()
	}
}

func (c *callers) reply(to Caller, r Response) {
	if r.Status != NotRun && c.withhold(to, r) {
		return
	}
	to.Conclude(r)
	c.owe(-1)
}

// withhold keeps a reply for resume, unless the member holds its lease.
func (c *callers) withhold(to Caller, r Response) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.member.lease.mayAct() {
		return false
	}
	c.withheld = append(c.withheld, func() { c.reply(to, r) })
	return true
}

func (c *callers) resume() {
	c.mu.Lock()
	withheld := c.withheld
	c.withheld = nil
	c.mu.Unlock()
	for _, reply := range withheld {
		reply()
	}
}

func (c *callers) awaitAnswers() error {
	for {
		c.mu.Lock()
		owed := c.owed
		c.mu.Unlock()
		if owed == 0 {
			return nil
		}
		if err := background.Await(c.member.ctx, c.paid); err != nil {
			return err
		}
	}
}
