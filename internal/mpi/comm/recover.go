package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

const kindRecover = "recover"

// Recover runs body on a Dup of c, and again on the ranks that are left for as long as ranks fail.
// It returns those ranks, also with an error that body has returned.
func (c *Comm) Recover(ctx context.Context, body Body) (*Comm, error) {
	if c == nil {
		return nil, c.Fail(kindRecover, errNil)
	}
	if err := c.undecidable(); err != nil {
		return nil, c.Fail(kindRecover, err)
	}
	if j := c.group.job; c.rank == 0 && !j.spec.Survive && !j.isTurn() {
		j.fragile.Do(func() {
			j.node.log.Warn("troupe: a rank that fails will end this job, even inside Recover: run the job with the option topology.Survive", "job", j.spec.Name)
		})
	}
	for {
		// Agreeing on a Dup of its own leaves c unrevoked, and is safe from what body does with its Dup.
		control := c.Dup()
		own := c.Dup().attempt(ctx, body)
		left, cause, err := control.settle(ctx, own)
		switch {
		case err != nil && own.err != nil && !errors.Is(err, own.err):
			return nil, c.Fail(kindRecover, fmt.Errorf("%w; then %w", own.err, err))
		case err != nil:
			return nil, c.Fail(kindRecover, err)
		case left == nil:
			return c, cause
		case left.rank == 0:
			c.logRecovery(left)
		}
		c = left
	}
}

// An attempt is how a rank's run of a body has ended.
type attempt struct {
	err  error // a *fault.RankError, or nil
	rank int
	echo int // how likely err is to follow from another rank's: 0, 1 or 2
}

// compare puts first the attempt whose error is most likely the cause of the others.
func (a attempt) compare(b attempt) int { return cmp.Or(a.echo-b.echo, a.rank-b.rank) }

// attempt runs body, and revokes c unless that succeeds. A panic goes on to fail the rank.
func (c *Comm) attempt(ctx context.Context, body Body) attempt {
	returned := false
	defer func() {
		if !returned {
			c.Break(fmt.Errorf("rank %d has panicked or exited", c.rank))
		}
	}()
	err := body(ctx, c)
	if returned = true; err == nil {
		return attempt{}
	}
	a := attempt{err: &fault.RankError{Rank: c.rank, Node: c.Node(c.rank), Err: err}, rank: c.rank}
	if c.group.check().usable() != nil {
		if a.echo++; errors.Is(err, ErrRevoked) {
			a.echo++
		}
	}
	c.Break(a.err)
	return a
}

// settle decides, alike on every rank, what follows an attempt. It returns the ranks that are left if
// some are not, or else the cause if the attempt has failed anywhere. err is the failure to decide.
func (c *Comm) settle(ctx context.Context, own attempt) (left *Comm, cause, err error) {
	if done, err := c.Agree(ctx, own.err == nil); done || err != nil {
		return nil, nil, err
	}
	if left, err = c.Shrink(ctx); err != nil || left.Size() < c.Size() {
		return left, nil, err
	}
	cause, unshared := left.firstCause(ctx, own)
	if shared, err := left.Agree(ctx, unshared == nil); shared || err != nil {
		return nil, cause, err
	}
	if left, err = left.Shrink(ctx); err != nil || left.Size() < c.Size() {
		return left, nil, err
	}
	return nil, cmp.Or(cause, own.err, unshared), nil
}

// firstCause is a collective that returns the error of the first of the ranks' attempts.
func (c *Comm) firstCause(ctx context.Context, own attempt) (cause, err error) {
	err = c.Collect(ctx, &Call{Kind: kindRecover}, nil, &own, func(r *Round) error {
		var failed []attempt
		for pos := range r.Ranks() {
			if a := r.Value(pos).(*attempt); a.err != nil {
				failed = append(failed, *a)
			}
		}
		var items []Item
		if failed != nil {
			a := slices.MinFunc(failed, attempt.compare)
			items = append(items, Item{From: a.rank, To: Everyone, Mark: a.echo, Data: fault.Append(nil, a.err)})
		}
		items, err := r.Open(items, nil)
		if err != nil {
			return err
		}
		for _, item := range items {
			if _, here := r.Position(item.From); !here { // a local error keeps its type
				in := wire.Read(item.Data)
				if failed = append(failed, attempt{fault.Read(&in), item.From, item.Mark}); in.Err() != nil {
					return ErrGarbled
				}
			}
		}
		if failed == nil {
			return ErrGarbled
		}
		first := slices.MinFunc(failed, attempt.compare)
		for pos := range r.Ranks() {
			*r.Value(pos).(*attempt) = first
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return own.err, nil
}

func (c *Comm) logRecovery(left *Comm) {
	var lost []int
	for rank := range c.Size() {
		if c.Translate(rank, left) == NoRank {
			lost = append(lost, rank)
		}
	}
	j := c.group.job
	details := []any{"job", j.spec.Name, "comm", c.Name(), "lost", fault.Ranks(lost), "left", left.Size()}
	if cause := c.Lacks(lost[0]); cause != nil {
		details = append(details, "error", cause)
	}
	j.node.log.Warn("troupe: ranks have failed, and those that are left start again", details...)
}
