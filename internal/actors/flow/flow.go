// Package flow holds back a node's tells to an actor on another node, so that they cannot outrun its
// mailbox. It imports only fault.
package flow

import (
	"container/list"
	"context"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// ErrFull is the error of a sender whose context ended while it waited for credit.
var ErrFull = fault.Full.New("mailbox full")

// mostHeld bounds the bytes of the tells that a sender keeps for one actor, but for one of any size.
const mostHeld = 8 << 20

// A Credit counts this node's tells to one actor that the actor's node has not settled, and holds
// senders back at their share. A tell is settled when the actor gets to it, or when it is dropped or
// refused. A peer has a credit for each plain actor, and a route has one for its rank. Its owner's
// lock guards it.
type Credit struct {
	owed    int
	held    int       // bytes of those tells that are kept here, to be sent again if a rank moves
	waiting list.List // a channel for each sender, which wakes the next as it leaves
}

// A Limit says when a sender waits for credit.
type Limit struct {
	Share int // how many tells the node may have unsettled

	// A sender goes beyond the share if HoldsUp reports that the actor is waiting for it, or once
	// Excused, which may be nil, is closed.
	HoldsUp func() bool
	Excused <-chan struct{}
}

// Borrow takes the credit for one tell, of which held bytes are kept, and waits for it if need be.
// The caller holds mu, which Borrow lets go of while it waits. So find is called each time round, for
// the credit or for why the actor takes no messages.
func Borrow(ctx context.Context, mu *sync.Mutex, limit Limit, held int, find func() (*Credit, error)) error {
	var line place
	defer line.leave()
	for overdraw := false; ; {
		c, err := find()
		switch {
		case err != nil:
			return err
		case c.owed < limit.Share && c.held < mostHeld || overdraw || limit.HoldsUp():
			c.owed, c.held = c.owed+1, c.held+held
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ErrFull, ctx.Err())
		}
		woken := line.join(c)
		mu.Unlock()
		select {
		case <-woken:
		case <-limit.Excused:
			overdraw = true
		case <-ctx.Done():
		}
		mu.Lock()
	}
}

// A place is where a sender stands among those that wait for a credit.
type place struct {
	credit  *Credit
	element *list.Element
}

// join keeps the sender's place if it has one at c, and returns the channel that wakes it.
func (p *place) join(c *Credit) <-chan struct{} {
	if p.credit != c {
		p.leave()
		p.credit, p.element = c, c.waiting.PushBack(make(chan struct{}, 1))
	}
	return p.element.Value.(chan struct{})
}

func (p *place) leave() {
	if p.credit != nil {
		p.credit.waiting.Remove(p.element)
		p.credit.WakeSenders()
	}
}

// Idle reports whether nothing is owed and no sender waits.
func (c *Credit) Idle() bool { return c.owed <= 0 && c.waiting.Len() == 0 }

// Owed is the number of tells that are not settled.
func (c *Credit) Owed() int { return c.owed }

// Settle gives back what Borrow took for a number of tells.
func (c *Credit) Settle(tells, held int) {
	c.owed, c.held = c.owed-tells, c.held-held
	c.WakeSenders()
}

// WakeSenders has those who wait in Borrow call find again, in turn, until one must go on waiting.
func (c *Credit) WakeSenders() {
	if first := c.waiting.Front(); first != nil {
		select {
		case first.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
