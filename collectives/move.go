package collectives

import (
	"context"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// Broadcast returns root's v on every rank.
func Broadcast[T any](ctx context.Context, c *topology.Comm, root int, v T) (T, error) {
	k := newCall[T](c, "broadcast", comm.OneValue)
	k.setRoot(root)
	if k.isPlain() {
		buf := scratch(&k, v)
		return first(buf, broadcastBytes(ctx, &k, codec.Bytes(buf)))
	}
	return broadcastValue(ctx, &k, v)
}

func broadcastValue[T any](ctx context.Context, k *call, v T) (T, error) {
	var out []comm.Item
	if k.isRoot() {
		out = address(k, out, comm.Everyone, &v)
	}
	got := make([]T, 1)
	return first(got, move(ctx, k, out, got))
}

// Gather returns every rank's v, in rank order, on root, and nil on the others.
func Gather[T any](ctx context.Context, c *topology.Comm, root int, v T) ([]T, error) {
	k := newCall[T](c, "gather", comm.OneValue)
	k.setRoot(root)
	var got []T
	if k.isRoot() {
		got = make([]T, c.Size())
	}
	return all(got, move(ctx, &k, address(&k, nil, root, &v), got))
}

// Scatter returns root's each[r] on rank r. Only root's each is read.
func Scatter[T any](ctx context.Context, c *topology.Comm, root int, each []T) (T, error) {
	k := newCall[T](c, "scatter", comm.OneValue)
	k.setRoot(root)
	var out []comm.Item
	if k.isRoot() {
		out = addressEach(&k, each)
	}
	got := make([]T, 1)
	return first(got, move(ctx, &k, out, got))
}

// AllGather returns every rank's v, in rank order, on every rank.
func AllGather[T any](ctx context.Context, c *topology.Comm, v T) ([]T, error) {
	k := newCall[T](c, "allgather", comm.OneValue)
	got := make([]T, c.Size())
	if k.isPlain() && c != nil && k.Problem == nil {
		got[c.Rank()] = v
		return all(got, allGatherBytes(ctx, &k, codec.Bytes(got)))
	}
	return all(got, move(ctx, &k, address(&k, nil, comm.Everyone, &v), got))
}

// AllToAll sends each[r] to rank r, and returns what each rank sent to this one.
func AllToAll[T any](ctx context.Context, c *topology.Comm, each []T) ([]T, error) {
	k := newCall[T](c, "alltoall", comm.OneValue)
	got := make([]T, c.Size())
	if k.isPlain() {
		k.needOneEach(len(each))
		copy(got, each)
		return all(got, allToAllBytes(ctx, &k, codec.Bytes(got)))
	}
	return all(got, move(ctx, &k, addressEach(&k, each), got))
}

// Exchange sends out[r] to each rank r, and returns what came, by sender. No rank need know who
// sends to it.
func Exchange[T any](ctx context.Context, c *topology.Comm, out map[int]T) (map[int]T, error) {
	k := newCall[T](c, "exchange", comm.OneValue)
	items := make([]comm.Item, 0, len(out))
	for _, to := range slices.Sorted(maps.Keys(out)) {
		k.object(k.c.CheckRank("rank", to))
		items = address(&k, items, to, new(out[to]))
	}
	t, got := k.Type, map[int]T{}
	err := k.c.Route(ctx, &k.Call, items, func(item comm.Item) error {
		var v T
		err := codec.Decode(t, item.Data, &v)
		got[item.From] = v
		return err
	})
	if err != nil {
		return nil, err
	}
	return got, nil
}

// address appends an item of *v for a rank, or for comm.Everyone.
func address[T any](k *call, out []comm.Item, to int, v *T) []comm.Item {
	if k.Problem != nil {
		return nil
	}
	data, err := codec.EncodeWithin(codec.Of[T](), v, k.c.MaxMessage())
	k.object(err)
	return append(out, comm.Item{To: to, Data: data})
}

func addressEach[T any](k *call, each []T) []comm.Item {
	k.needOneEach(len(each))
	out := make([]comm.Item, 0, len(each))
	for to := range each {
		out = address(k, out, to, &each[to])
	}
	return out
}

// move sends out, and fills got with what comes, in order of sender.
func move[T any](ctx context.Context, k *call, out []comm.Item, got []T) error {
	t := codec.Of[T]()
	return k.c.Route(ctx, &k.Call, out, func(item comm.Item) error {
		if len(got) == 0 {
			return comm.ErrGarbled
		}
		next := &got[0]
		got = got[1:]
		return codec.Decode(t, item.Data, next)
	})
}

func first[T any](results []T, err error) (T, error) {
	if err != nil {
		var zero T
		return zero, err
	}
	return results[0], nil
}

func all[T any](results []T, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	return results, nil
}
