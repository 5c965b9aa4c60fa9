package topology_test

import (
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/topology"
)

type interBody = func(ctx context.Context, world *topology.Comm, inter *topology.Inter) error

// link starts a job of three ranks that accepts, and one of two that connects.
func (f *fair) link(accepted, connected interBody) (accepter, connector func() error) {
	side := func(link func(*topology.Comm, context.Context, string) (*topology.Inter, error), body interBody) rankBody {
		return func(ctx context.Context, world *topology.Comm) error {
			inter, err := link(world, ctx, "fair")
			if err != nil {
				return err
			}
			return body(ctx, world, inter)
		}
	}
	return f.start(3, side((*topology.Comm).Accept, accepted)), f.start(2, side((*topology.Comm).Connect, connected))
}

func TestRemoteHasTheOtherGroupsRanks(t *testing.T) {
	t.Parallel()
	body := func(ctx context.Context, world *topology.Comm, inter *topology.Inter) error {
		remote, others := inter.Remote(), 5-world.Size()
		if err := cmp.Or(meetAll(ctx, remote.Dup(), world.Rank(), upTo(others)), topology.Send(ctx, remote, 1, 7, 0)); err != nil {
			return err
		}
		if world.Rank() == 1 {
			probed, err := remote.Probe(ctx, others-1, topology.AnyTag)
			peeked, _ := remote.Peek(others-1, 7)
			want := topology.Status{Source: others - 1, Tag: 7}
			if err := errors.Join(err, conforms("probed", probed, want), conforms("peeked", peeked, want)); err != nil {
				return err
			}
		}
		all, err := inter.Merge(ctx, world.Size() == 3)
		first := map[int]int{3: 0, 2: 2}[world.Size()] // the other group's place in all
		return errors.Join(err, conforms("rank and size", []int{remote.Rank(), remote.Size()}, []int{world.Rank(), others}),
			conforms("translations", []int{remote.Translate(1, all), all.Translate(first+1, remote), world.Translate(0, remote)},
				[]int{first + 1, 1, topology.NoRank}),
			conforms("node", remote.Node(1), all.Node(first+1)),
			wantFailure(topology.Send(ctx, remote, others, 0, 0), nil, "out of range"))
	}
	atEachFair(t, func(t *testing.T, f *fair) { f.succeed(f.link(body, body)) })
}

func second[T any](_ T, err error) error { return err }

func TestRemoteRefusesCollectivesAndStaysUsable(t *testing.T) {
	t.Parallel()
	body := func(ctx context.Context, world *topology.Comm, inter *topology.Inter) error {
		c := inter.Remote()
		each := make([]int, c.Size())
		for _, err := range []error{
			collectives.Barrier(ctx, c), second(c.Split(ctx, 0, 0)), second(c.SplitByNode(ctx)), second(c.Create(ctx, []int{0})),
			second(c.Admit(ctx, "x", 0)), second(topology.NewCart(ctx, c, []int{2}, []bool{true})), second(topology.NewGraph(ctx, c, nil)),
			second(collectives.AllReduce(ctx, c, 1, collectives.Sum)), second(collectives.AllToAll(ctx, c, each)),
			second(collectives.Scatter(ctx, c, 0, each)), second(collectives.ReduceScatter(ctx, c, nil, each, collectives.Sum[int])),
			collectives.AllGatherSlice(ctx, c, each), collectives.AllToAllSlice(ctx, c, each), second(window.New(ctx, c, each)),
			second(collectives.Scan(ctx, c, 1, collectives.Sum)), second(collectives.AllGather(ctx, c, 1)),
			second(starforest.New(ctx, c, 1, nil)), second(starforest.FromGlobal(ctx, c, 1, nil)),
			second(c.Shrink(ctx)), second(c.Agree(ctx, true)),
		} {
			if err := wantFailure(err, nil, "Merge the groups first"); err != nil {
				return err
			}
		}
		return meetAll(ctx, c, world.Rank(), upTo(c.Size()))
	}
	atEachFair(t, func(t *testing.T, f *fair) { f.succeed(f.link(body, body)) })
}

func TestMergeFailsIfAGroupDisagreesOnHigh(t *testing.T) {
	t.Parallel()
	body := func(ctx context.Context, world *topology.Comm, inter *topology.Inter) error {
		_, err := inter.Merge(ctx, world.Size() == 2 && world.Rank() == 1)
		return wantFailure(err, topology.ErrMismatch, "in the connecting group, rank 0 has high false, rank 1 has true")
	}
	atEachFair(t, func(t *testing.T, f *fair) { f.succeed(f.link(body, body)) })
}

func TestRemoteReportsTheOtherGroupsEndInItsNumbers(t *testing.T) {
	t.Parallel()
	errBoom := errors.New("boom")
	atEachFair(t, func(t *testing.T, f *fair) {
		f.succeed(f.link(func(ctx context.Context, _ *topology.Comm, inter *topology.Inter) error {
			return errors.Join(wantFailure(recvErr[int](ctx, inter.Remote(), 1, 0), topology.ErrFinished, "rank 1"),
				wantFailure(recvErr[int](ctx, inter.Remote(), topology.AnySource, 0), topology.ErrFinished))
		}, func(context.Context, *topology.Comm, *topology.Inter) error { return nil }))

		accepter, connector := f.link(func(ctx context.Context, _ *topology.Comm, inter *topology.Inter) error {
			_ = recvErr[int](ctx, inter.Remote(), 0, 0)
			return errors.Join(wantFailed(recvErr[int](ctx, inter.Remote(), 1, 0), 0, 1),
				wantFailed(recvErr[int](ctx, inter.Remote(), topology.AnySource, 0), 0, 1))
		}, func(context.Context, *topology.Comm, *topology.Inter) error { return errBoom })
		if f.succeed(accepter); !errors.Is(connector(), errBoom) {
			t.Errorf("the connecting job: got %v, want %v", connector(), errBoom)
		}
	})
}
