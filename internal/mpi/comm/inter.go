package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// An Inter is one rank's handle on two groups that are linked. Both of its communicators have the
// accepting group's ranks and then the connecting one's. The roster of remote is divided there, and
// its handles show each rank only the other side, numbered from 0.
type Inter mergeResult

var errRemote = errors.New("the remote group of an Inter is for Send and Recv only: Merge the groups first")

// Accept links c to the earliest group that calls Connect.
func (c *Comm) Accept(ctx context.Context, name string) (*Inter, error) {
	return c.link(ctx, &mergeCall{call: "accept", counterpart: "connect", admits: true, apart: true, name: name, need: 1})
}

// Connect links c to a group that calls Accept.
func (c *Comm) Connect(ctx context.Context, name string) (*Inter, error) {
	return c.link(ctx, &mergeCall{call: "connect", counterpart: "accept", apart: true, name: name})
}

func (c *Comm) link(ctx context.Context, m *mergeCall) (*Inter, error) {
	a, err := c.merge(ctx, m)
	if err != nil {
		return nil, err
	}
	return (*Inter)(&a), nil
}

// Remote returns the handle whose ranks are the other group's.
func (i *Inter) Remote() *Comm {
	if i == nil {
		return nil
	}
	return i.remote
}

// Merge is a split in which the group that passes high has the higher key.
func (i *Inter) Merge(ctx context.Context, high bool) (*Comm, error) {
	if i == nil || i.all == nil {
		return nil, errors.New("merge: nil Inter: it comes from an Accept or Connect that succeeded")
	}
	c, wish := i.all, choice{rank: i.all.rank}
	if high {
		wish.key = 1
	}
	return c.divide(ctx, &Call{Kind: kindMerge}, &splitter{choice: wish}, func(r *Round, choices []choice) ([]choice, error) {
		choices, err := r.openChoices([]Item{{From: r.leader.rank, To: Everyone, Data: appendChoices(nil, choices)}}, choices)
		if err != nil {
			return nil, err
		}
		return choices, i.remote.group.checkSides(choices)
	})
}

// checkSides returns an error unless the ranks of each side have one key.
func (r *roster) checkSides(choices []choice) error {
	slices.SortFunc(choices, func(a, b choice) int { return a.rank - b.rank })
	for i := 1; i < len(choices); i++ {
		if a, b := choices[i-1], choices[i]; a.key != b.key && b.rank != r.divide {
			side := "accepting"
			if b.rank > r.divide {
				side = "connecting"
			}
			return fmt.Errorf("%w: in the %s group, rank %d has high %t, rank %d has %t",
				ErrMismatch, side, r.shown(a.rank), a.key == 1, r.shown(b.rank), b.key == 1)
		}
	}
	return nil
}

// shown returns the number by which users know a member. It leaves NoRank and AnySource alone.
func (r *roster) shown(member int) int {
	if member >= r.divide {
		return member - r.divide
	}
	return member
}

// span returns the members that c's user can name, from lo up to hi.
func (c *Comm) span() (lo, hi int) {
	switch r := c.group.roster; {
	case r.divide == 0:
		return 0, len(r.members)
	case c.rank < r.divide:
		return r.divide, len(r.members)
	default:
		return 0, r.divide
	}
}

// member is the reverse of shown.
func (c *Comm) member(rank int) int {
	if divide := c.group.divide; c.rank < divide && rank >= 0 {
		return rank + divide
	}
	return rank
}

// Whole returns an error if c is not for calls that involve all its ranks. Its Rank may then be past
// its Size.
func (c *Comm) Whole() error {
	if c != nil && c.group.divide > 0 {
		return errRemote
	}
	return nil
}

// doomedAcross returns why waiting for any rank of the other side is in vain.
func (c *Comm) doomedAcross() error {
	if c.group.job.news.calm() {
		return nil
	}
	finished := true
	for member, hi := c.span(); member < hi; member++ {
		err := c.Lacks(member)
		if _, failed := errors.AsType[*fault.FailedError](err); failed {
			return err
		}
		finished = finished && err != nil
	}
	if finished {
		return errAllFinished
	}
	return nil
}

// renumber has an error's failed ranks be those of the other side.
func (c *Comm) renumber(err error) error {
	failed, ok := errors.AsType[*fault.FailedError](err)
	if !ok {
		return err
	}
	lo, hi := c.span()
	var across []int
	for _, member := range failed.Ranks {
		if lo <= member && member < hi {
			across = append(across, member-lo)
		}
	}
	if across == nil {
		return err
	}
	j, first := c.group.job, c.group.identity(lo+across[0])
	j.mu.Lock()
	defer j.mu.Unlock()
	_, cause := first.peer.fate(first.world)
	return fault.Also(failedError(across, cause), err)
}
