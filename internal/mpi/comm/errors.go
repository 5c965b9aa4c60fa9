package comm

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/rt/callsite"
)

// Package topology exports and documents these.
var (
	ErrFinished = fault.Finished.New("rank has finished")
	ErrRevoked  = fault.Revoked.New("communicator revoked")
	ErrFreed    = fault.Freed.New("communicator freed")
	ErrStalled  = fault.Stalled.New("ranks wait for each other")
	ErrType     = fault.WrongType.New("message has another type")
	ErrMismatch = fault.Mismatch.New("ranks disagree")
)

var (
	errNil         = errors.New("nil communicator: a rank that was left out of one cannot use it")
	errOverlap     = errors.New("another collective call is under way on this communicator: give each goroutine a Dup")
	errJobEnded    = fmt.Errorf("its job is over: %w", ErrFinished)
	errNodeClosed  = errors.New("the actor system was shut down")
	errAllFinished = fmt.Errorf("waiting for any rank: every other %w", ErrFinished)
	errGoexit      = errors.New("its goroutine exited without returning")
)

func finishedError(rank int) error { return fmt.Errorf("waiting for rank %d: %w", rank, ErrFinished) }

// Fail returns err as the failure of a call on c, which may be nil.
func (c *Comm) Fail(call string, err error) error {
	if c == nil {
		return fmt.Errorf("%s: %w", call, err)
	}
	if c.Whole() != nil {
		err = c.renumber(err)
	}
	where := c.Name()
	if errors.Is(err, ErrFinished) || errors.Is(err, ErrType) || errors.Is(err, context.DeadlineExceeded) {
		// These are often faults of the program, and nothing else says which of its calls is meant.
		if line, _ := callsite.Here(""); line != "" {
			where += " (" + line + ")"
		}
	}
	return fmt.Errorf("%s on %s: %w", call, where, err)
}

// WithLine adds the line of the user's program that has made the call under way to err, which may be nil.
func WithLine(err error) error {
	if err == nil {
		return nil
	}
	line, _ := callsite.Here("")
	return fmt.Errorf("%w%s", err, bracketed(line))
}

// CheckRank returns an error unless rank is one of c's. role says what the caller calls it.
func (c *Comm) CheckRank(role string, rank int) error {
	if size := c.Size(); rank < 0 || rank >= size {
		return fmt.Errorf("%s %d is out of range: the ranks are 0 to %d", role, rank, size-1)
	}
	return nil
}
