package actor

import (
	"context"
	"encoding"
	"errors"
	"fmt"
)

// A tenure is a named pool's rank during one epoch, which it spends in one cell.
type tenure struct {
	host  *host
	id    uint64 // the cell's
	epoch uint64
	inner creator

	vacating chan struct{} // closed when it starts to empty its mailbox for a move

	// state is what the rank was handed, until it is restored, and then what it hands on; nil if there
	// is none. It is the worker's until the cell has ended.
	state []byte
}

func (t *tenure) create(ctx context.Context) (any, error) {
	value, err := t.inner.create(ctx)
	restorer, ok := value.(encoding.BinaryUnmarshaler)
	if err != nil || !ok || t.state == nil {
		return value, err
	}
	state := t.state
	t.state = nil // a restart begins from create alone
	if err := contain(func() error { return restorer.UnmarshalBinary(state) }); err != nil {
		// The value may be half restored.
		c := cellOf(ctx)
		c.node.log.Error("a rank that moved starts without its state", c.logAttrs(errors.Join(err, closeValue(value)))...)
		return t.inner.create(ctx)
	}
	return value, nil
}

// pack saves the state of a rank that has emptied its mailbox in order to move.
func (t *tenure) pack(c *actorCell) {
	saver, ok := c.incarnation.value.(encoding.BinaryMarshaler)
	if !ok || !errors.Is(c.reason(), errMoved) {
		return
	}
	c.incarnation.seat.Take()
	var state []byte
	err := contain(func() (err error) {
		state, err = saver.MarshalBinary()
		return err
	})
	if err == nil {
		err = c.node.bus.CheckSize(int64(len(state)))
	}
	if err != nil {
		c.node.log.Error("a rank moves without its state", c.logAttrs(fmt.Errorf("MarshalBinary: %w", err))...)
		return
	}
	t.state = append([]byte{}, state...) // not nil, and not the actor's, which is about to be closed
}

// vacate makes the cell refuse new messages as moved, empty its mailbox, and end.
func (c *actorCell) vacate() {
	c.mu.Lock()
	if !c.closed {
		c.ensureCold().reason = errMoved
		c.closeMailbox()
		close(c.tenure.vacating)
	}
	c.unlockAndWake()
}

// vacating returns the channel of that name if ctx belongs to a tenure, and otherwise nil.
func vacating(ctx context.Context) <-chan struct{} {
	if t := tenureOf(ctx); t != nil {
		return t.vacating
	}
	return nil
}

// tenureOf finds the rank that ctx belongs to, or whose descendant it belongs to.
func tenureOf(ctx context.Context) *tenure {
	for c := cellOf(ctx); c != nil; c = c.parent {
		if c.tenure != nil {
			return c.tenure
		}
	}
	return nil
}

// address returns the way to the actor. That of a named pool's rank follows it when it moves.
func (c *actorCell) address() address {
	if c.tenure != nil {
		return namedRank{c.pool.view, int(c.rank)}
	}
	return c
}
