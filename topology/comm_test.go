package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// wantMembers checks, by a collective, which ranks of world c has.
func wantMembers(ctx context.Context, world, c *topology.Comm, want ...int) error {
	got, err := collectives.AllGather(ctx, c, world.Rank())
	if err != nil {
		return err
	}
	for rank, inWorld := range want {
		if c.Translate(rank, world) != inWorld || world.Translate(inWorld, c) != rank {
			return fmt.Errorf("rank %d does not translate to %d and back", rank, inWorld)
		}
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("members %v, want %v", got, want)
	}
	return nil
}

func TestPartitionReadsOnlyRootsGroups(t *testing.T) {
	groups := [][]int{{4, 0}, {}, {1, 5, 2}}
	troupetest.Run(t, 6, func(ctx context.Context, world *topology.Comm) error {
		given := [][]int{{99}}
		if world.Rank() == 2 {
			given = groups
		}
		part, err := world.Partition(ctx, 2, given)
		if err != nil || world.Rank() == 3 && part == nil {
			return err
		}
		if part.Translate(0, nil) != topology.NoRank || world.Translate(3, part) != topology.NoRank {
			return errors.New("a rank that was left out translates")
		}
		return wantMembers(ctx, world, part, groups[slices.IndexFunc(groups, func(g []int) bool { return slices.Contains(g, world.Rank()) })]...)
	})
}

func TestSplitByNodeFollowsProcesses(t *testing.T) {
	troupetest.Run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		local, err := world.SplitByNode(ctx)
		if err != nil {
			return err
		}
		var want []int
		for rank := range world.Size() {
			if world.Node(rank) == world.Node(world.Rank()) {
				want = append(want, rank)
			}
		}
		return wantMembers(ctx, world, local, want...)
	})
}

func TestOnlyMembersCallCreate(t *testing.T) {
	troupetest.Run(t, 6, func(ctx context.Context, world *topology.Comm) error {
		for range 10 {
			for _, members := range [][]int{{4, 1, 2}, {2, 0}, {4, 1, 2}, {5}} {
				if !slices.Contains(members, world.Rank()) {
					continue
				}
				c, err := world.Create(ctx, members)
				if err == nil {
					err = wantMembers(ctx, world, c, members...)
				}
				if _, stray := world.Peek(topology.AnySource, topology.AnyTag); err != nil || stray {
					return fmt.Errorf("stray message: %t, error: %w", stray, err)
				}
			}
		}
		return nil
	})
}

func TestBadGroupsFailOnEveryRank(t *testing.T) {
	troupetest.Run(t, 5, func(ctx context.Context, world *topology.Comm) error {
		failure := func(_ *topology.Comm, err error) error { return err }
		freed, members := world.Dup(), []int{0, 1, 2, 3, 4}
		if world.Rank() == 3 {
			freed.Free()
			members = []int{0, 1, 2, 4, 3}
		}
		return errors.Join(
			wantFailure(failure(world.Dup().Split(ctx, 2-world.Rank(), 0)), nil, "rank 4: color -2"),
			wantFailure(failure(world.Dup().Partition(ctx, 1, [][]int{{0, 1}, {2, 1}})), nil, "groups 0 and 1 overlap", "rank 1"),
			wantFailure(failure(world.Dup().Partition(ctx, 1, [][]int{{5}})), nil, "rank 5 is out of range"),
			wantFailure(failure(world.Dup().Partition(ctx, 7, nil)), nil, "root 7"),
			wantFailure(failure(world.Dup().Create(ctx, []int{1, 1})), nil, "rank 1 is listed twice"),
			wantFailure(failure(world.Dup().Create(ctx, members)), topology.ErrMismatch, "0 and 3"),
			wantFailure(failure(freed.Split(ctx, 0, 0)), topology.ErrFreed),
			wantFailure(failure((*topology.Comm)(nil).Split(ctx, 0, 0)), nil, "nil communicator"),
			collectives.Barrier(ctx, world))
	})
}

func TestMessagesWaitForADupThatIsNotYetMade(t *testing.T) {
	const depth = 200
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 1 {
			if err := recvErr[bool](ctx, world, 0, 0); err != nil {
				return err
			}
		}
		c := world
		for i := range depth {
			c.Dup()
			c = c.Dup()
			if world.Rank() == 0 {
				if err := topology.Send(ctx, c, 1, 0, i); err != nil {
					return err
				}
			} else if got, _, err := topology.Recv[int](ctx, c, 0, 0); err != nil || got != i {
				return fmt.Errorf("at depth %d got %d: %w", i, got, err)
			}
		}
		return topology.Send(ctx, world, 1, 0, true)
	})
}

func TestRevokeReachesDescendantsOnly(t *testing.T) {
	troupetest.Run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		for revoker := range world.Size() {
			parent, sibling := world.Dup(), world.Dup()
			half, err := parent.Split(ctx, world.Rank()%2, 0)
			if err != nil {
				return err // even though another rank may have revoked by now
			}
			if world.Rank() == revoker {
				parent.Revoke()
			}
			if err := errors.Join(
				wantFailure(recvErr[int](ctx, half.Dup(), 0, 0), topology.ErrRevoked, fmt.Sprint("by rank ", revoker)),
				wantFailure(collectives.Barrier(ctx, parent), topology.ErrRevoked),
				wantFailure(topology.Send(ctx, parent, 0, 0, 1), topology.ErrRevoked),
				collectives.Barrier(ctx, sibling)); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestDupInheritsKeys(t *testing.T) {
	key, other := topology.NewKey[string](), topology.NewKey[string]()
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		key.Set(world, fmt.Sprint(world.Rank()))
		dup := world.Dup()
		key.Set(world, "changed")
		split, err := world.Split(ctx, 0, 0)
		_, inSplit := key.Get(split)
		_, underOther := other.Get(world)
		if got, ok := key.Get(dup); !ok || got != fmt.Sprint(world.Rank()) || inSplit || underOther {
			return fmt.Errorf("the dup has %q; the split has it: %t; another key has it: %t", got, inSplit, underOther)
		}
		return err
	})
}

func TestSplitsLeaveNothingBehind(t *testing.T) {
	splits := testkit.UnderRace(100, testkit.Full(1000, 100_000))
	onEachStage(t, func(t *testing.T, s stage) {
		var before, after int64
		s.mustRun(2, func(ctx context.Context, world *topology.Comm) error {
			for i := range splits {
				c, err := world.Split(ctx, 0, i)
				if err != nil {
					return err
				}
				if i%2 == 0 {
					c.Free()
				}
				if i == splits/10 && world.Rank() == 0 {
					before = liveHeap()
				}
			}
			if world.Rank() == 0 {
				after = liveHeap()
			}
			return collectives.Barrier(ctx, world)
		})
		if grown := after - before; grown > 2<<20 {
			t.Errorf("the heap grew by %d bytes over %d splits", grown, splits)
		}
	})
}

func TestManyLiveAndDeeplyNestedCommunicators(t *testing.T) {
	t.Parallel()
	troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
		chain := []*topology.Comm{world}
		for range testkit.Size(100, 10_000) {
			c, err := chain[len(chain)-1].Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			if err := topology.Send(ctx, c, 1-c.Rank(), 0, len(chain)); err != nil {
				return err
			}
			chain = append(chain, c)
		}
		for depth, c := range chain[1:] {
			if got, _, err := topology.Recv[int](ctx, c, topology.AnySource, 0); err != nil || got != depth+1 {
				return fmt.Errorf("at depth %d got %d: %w", depth+1, got, err)
			}
		}
		return nil
	})
}
