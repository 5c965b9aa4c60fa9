package comm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
)

// Create makes a communicator of members, who alone take part. The others get nil.
//
// Each tells the lowest member whom it has listed, and that one checks the lists and picks the
// communicator's id. They use messages with tags of troupe's own, since a round needs all ranks.
func (c *Comm) Create(ctx context.Context, members []int) (*Comm, error) {
	if c == nil {
		return nil, c.Fail(kindCreate, errNil)
	}
	if err := c.Whole(); err != nil {
		return nil, c.Fail(kindCreate, err)
	}
	if err := c.checkDisjoint(members); err != nil {
		return nil, c.Fail(kindCreate, c.broke(fmt.Errorf("rank %d: %w", c.rank, WithLine(err))))
	}
	if err := c.Err(); err != nil {
		return nil, c.Fail(kindCreate, err)
	}
	rank := slices.Index(members, c.rank)
	if rank < 0 {
		return nil, nil
	}

	parent := c.group
	defer parent.job.expect()()
	id, err := c.agreeOnMembers(ctx, members)
	if err != nil {
		return nil, c.Fail(kindCreate, c.giveUpCreate(err))
	}
	l := &lineage{id: id, parent: parent.lineage, kind: kindCreate}
	return parent.job.assemble(l, 1, func() *roster { return parent.subset(members) }).handle(rank), nil
}

func (c *Comm) giveUpCreate(err error) error {
	if c.Err() != nil {
		return err
	}
	return c.broke(err)
}

func (c *Comm) agreeOnMembers(ctx context.Context, members []int) (id uint64, err error) {
	var digest uint64
	for _, rank := range members {
		digest = mix(digest, uint64(rank))
	}
	leader := slices.Min(members)
	if c.rank != leader {
		if err = send(ctx, c, leader, tagCreate, &digest, false); err == nil {
			_, err = recv(ctx, c, leader, tagCreated, &id)
		}
		return id, waitingFor(leader, err)
	}

	others := deleteFirst(slices.Clone(members), leader)
	for _, rank := range others {
		var theirs uint64
		if _, err := recv(ctx, c, rank, tagCreate, &theirs); err != nil {
			return 0, waitingFor(rank, err)
		}
		if theirs != digest {
			return 0, WithLine(fmt.Errorf("%w: ranks %d and %d list different members", ErrMismatch, leader, rank))
		}
	}
	id = rand.Uint64()
	for _, rank := range others {
		if err := send(ctx, c, rank, tagCreated, &id, false); err != nil {
			return 0, err
		}
	}
	return id, nil
}

// waitingFor adds to a context's error the rank that had not answered.
func waitingFor(rank int, err error) error {
	if err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // only the context's own errors
		return fmt.Errorf("waiting for rank %d: %w", rank, err)
	}
	return err
}
