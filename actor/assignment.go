package actor

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// An assignment is a named pool's rank during one epoch, which it spends in one cell. It is a shard.Rank.
type assignment struct {
	member *poolMember
	id     uint64 // the cell's
	epoch  uint64
	inner  creator
	public gateway.Quota

	cell     *actorCell  // not for its worker, which may start before this is set
	creation *creation   // until SpawnPool has waited for it, if it does
	created  func() bool // stops the watch on its host's start, if creation is set

	phase   atomic.Int32
	failure atomic.Pointer[createFailure] // nil unless the latest call of create failed

	vacating chan struct{} // closed when it starts to empty its mailbox for a move

	// state is what the rank was handed, until it is restored, and then what it hands on; nil if there
	// is none. It is the worker's until the cell has ended.
	state []byte
}

// pack saves the state of a rank that has emptied its mailbox in order to move.
func (a *assignment) pack(c *actorCell) {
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
	a.state = append([]byte{}, state...) // not nil, and not the actor's, which is about to be closed
}

func (a *assignment) AwaitCreation(ctx context.Context) error {
	creating := a.creation
	a.creation = nil
	if err := creating.wait(ctx); err != nil {
		return err
	}
	a.created()
	return nil
}

func (a *assignment) Resume() {
	a.cell.mu.Lock()
	a.cell.unlockAndWake()
	if s := a.cell.keyShard(); s != nil {
		s.resume()
	}
}

func (a *assignment) Vacate() {
	c := a.cell
	c.mu.Lock()
	if !c.closed {
		c.ensureCold().reason = errMoved
		c.closeMailbox()
		close(a.vacating)
	}
	c.unlockAndWake()
}

func (a *assignment) Kill(cause error)       { a.cell.kill(fault.Also(stoppedBy(cause), errMoved)) }
func (a *assignment) Closed() bool           { return a.cell.refusal() != nil }
func (a *assignment) Ended() <-chan struct{} { return a.cell.ended() }
func (a *assignment) Forget()                { a.member.node.named.cells.Delete(a.id) }

func (a *assignment) OnEnd(f func()) {
	(&hook{cell: a.cell, when: actorEnded, call: func(error) { f() }}).attach()
}

func (a *assignment) TakeState() (state []byte) {
	state, a.state = a.state, nil
	return state
}

// vacating returns the channel of that name if ctx belongs to an assignment, and otherwise nil. A rank
// on trial counts as vacating, since what it tells another such is not answered before that is created.
func vacating(ctx context.Context) <-chan struct{} {
	switch a := assignmentOf(ctx); {
	case a == nil:
		return nil
	case a.phase.Load() == onTrial:
		return alreadyDone
	default:
		return a.vacating
	}
}

// assignmentOf finds the rank that ctx belongs to, or whose descendant it belongs to.
func assignmentOf(ctx context.Context) *assignment {
	for c := cellOf(ctx); c != nil; c = c.parent {
		if c.assignment != nil {
			return c.assignment
		}
	}
	return nil
}

// address returns the way to the actor. That of a named pool's rank follows it when it moves.
func (c *actorCell) address() address {
	if c.assignment != nil {
		return namedRank{c.pool.client, int(c.rank)}
	}
	if c.key != nil {
		return c.key.address()
	}
	return c
}
