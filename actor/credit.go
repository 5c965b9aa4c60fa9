package actor

import (
	"context"
	"sync"
)

const (
	// droppingShare is the share of a mailbox that never blocks, and so settles tells as they arrive.
	droppingShare = 4096

	// mostHeld bounds the bytes of the tells that a sender keeps for one actor, but for one of any size.
	mostHeld = 8 << 20
)

// A credit counts this node's tells to one actor that the actor's node has not settled, and holds
// senders back at their share. A tell is settled when the actor gets to it, or when it is dropped or
// refused. A peer has a credit for each plain actor, and a route has one for its rank. Its owner's
// lock guards it.
type credit struct {
	owed int
	held int           // bytes of those tells that are kept here, to be sent again if a rank moves
	room chan struct{} // if not nil, closed when senders should look again
}

// shareOf is how many tells a node may have unsettled. It is as large as the mailbox, so that a single
// sender finds that as roomy as a local one would.
func shareOf(to *location) int {
	if to.whenFull == Block {
		return to.size
	}
	return droppingShare
}

// borrow takes the credit for one tell, of which held bytes are kept, and waits for it if need be.
// The caller holds mu, which borrow lets go of while it waits. So find is called each time round, for
// the credit or for why the actor takes no messages.
//
// A sender goes beyond its share if it holds the actor up, or once excused, which may be nil, is closed.
func borrow(ctx context.Context, mu *sync.Mutex, to *location, held int, excused <-chan struct{}, find func() (*credit, error)) error {
	for overdraw := false; ; {
		c, err := find()
		switch {
		case err != nil:
			return err
		case c.owed < shareOf(to) && c.held < mostHeld || overdraw || holdsUp(ctx, to.identity()):
			c.owed, c.held = c.owed+1, c.held+held
			return nil
		case ctx.Err() != nil:
			return fullUntil(ctx)
		case c.room == nil:
			c.room = make(chan struct{})
		}
		room := c.room
		mu.Unlock()
		select {
		case <-room:
		case <-excused:
			overdraw = true
		case <-ctx.Done():
		}
		mu.Lock()
	}
}

// settle gives back what borrow took for a number of tells.
func (c *credit) settle(tells, held int) {
	c.owed, c.held = c.owed-tells, c.held-held
	c.wakeSenders()
}

func (c *credit) wakeSenders() {
	if c.room != nil {
		close(c.room)
		c.room = nil
	}
}
