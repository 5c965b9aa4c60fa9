package collectives

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/mpi/kernel"
	"github.com/troupe/troupe/topology"
)

// BroadcastSlice copies root's buf into every rank's.
//
// It replaces the elements, and does not write through them. So the rows of a [][]float64 become new
// slices, and a flat slice that they were cut from stays as it was: broadcast that flat slice instead.
// The other Slice forms do the same.
func BroadcastSlice[T any](ctx context.Context, c *topology.Comm, root int, buf []T) error {
	k := newCall[T](c, "broadcast", len(buf))
	k.setRoot(root)
	if k.isPlain() {
		return broadcastBytes(ctx, &k, codec.Bytes(buf))
	}
	got, err := broadcastValue(ctx, &k, buf)
	if !k.isRoot() {
		copy(buf, got)
	}
	return err
}

// AllGatherSlice treats buf as Size equal blocks, and copies block r of each rank r to all.
func AllGatherSlice[T any](ctx context.Context, c *topology.Comm, buf []T) error {
	k := newCall[T](c, "allgather", len(buf))
	switch {
	case !k.needBlocks():
		return k.refuse(ctx)
	case k.isPlain():
		return allGatherBytes(ctx, &k, codec.Bytes(buf))
	default:
		return moveBlocks(ctx, &k, address(&k, nil, comm.Everyone, new(block(buf, c.Size(), c.Rank()))), buf)
	}
}

// AllToAllSlice treats buf as Size equal blocks, and replaces block r with the one that rank r has
// for this rank.
func AllToAllSlice[T any](ctx context.Context, c *topology.Comm, buf []T) error {
	k := newCall[T](c, "alltoall", len(buf))
	switch {
	case !k.needBlocks():
		return k.refuse(ctx)
	case k.isPlain():
		return allToAllBytes(ctx, &k, codec.Bytes(buf))
	}
	blocks := make([][]T, c.Size())
	for rank := range blocks {
		blocks[rank] = block(buf, c.Size(), rank)
	}
	return moveBlocks(ctx, &k, addressEach(&k, blocks), buf)
}

func (k *call) needBlocks() bool {
	if size := k.c.Size(); size == 0 || k.Length%size != 0 {
		k.object(fmt.Errorf("a slice of length %d is not %d equal blocks, one for each rank", k.Length, size))
	}
	return k.Problem == nil
}

func block[T any](buf []T, blocks, i int) []T {
	length := len(buf) / blocks
	return buf[i*length : (i+1)*length]
}

func moveBlocks[T any](ctx context.Context, k *call, out []comm.Item, buf []T) error {
	got := make([][]T, k.c.Size())
	if err := move(ctx, k, out, got); err != nil {
		return err
	}
	for rank, values := range got {
		copy(block(buf, len(got), rank), values)
	}
	return nil
}

func broadcastBytes(ctx context.Context, k *call, buf []byte) error {
	k.object(k.c.CheckSize(len(buf)))
	return k.c.Collect(ctx, &k.Call, buf, nil, func(r *comm.Round) error {
		l := leaderOf(r)
		defer l.forget()
		return l.inStripes(len(buf), 1, 1, func() error {
			var err error
			if pos, here := r.Position(k.Root); here {
				l.items, err = r.Open(append(l.items, comm.Item{From: k.Root, To: comm.Everyone, Data: l.stripe.of(r.Data(pos))}), nil)
			} else {
				l.items, err = r.OpenInto(l.items, l.stripe.of(r.Data(0)))
			}
			if err != nil {
				return err
			}
			if len(l.items) != 1 || len(l.items[0].Data) != len(l.stripe.of(buf)) {
				return comm.ErrGarbled
			}
			return l.spread(l.items[0].Data)
		})
	})
}

// allGatherBytes completes the first position's buffer, and copies that to the others.
func allGatherBytes(ctx context.Context, k *call, buf []byte) error {
	k.object(k.c.CheckSize(len(buf) / k.c.Size()))
	return k.c.Collect(ctx, &k.Call, buf, nil, func(r *comm.Round) error {
		l := leaderOf(r)
		defer l.forget()
		if err := l.inStripes(len(buf)/r.Size(), r.Size(), 1, l.gatherStripe); err != nil {
			return err
		}
		l.stripe = stripe{0, len(buf)}
		return l.spread(r.Data(0))
	})
}

func (l *leader) gatherStripe() error {
	r, items := l.r, l.items
	for pos, rank := range r.Ranks() {
		items = append(items, comm.Item{From: rank, To: comm.Everyone, Data: l.block(pos, rank)})
	}
	items, err := l.open(items, nil)
	if err != nil {
		return err
	}
	for _, item := range items {
		copy(l.block(0, item.From), item.Data)
	}
	return nil
}

// block returns the stripe of one block of a position's buffer.
func (l *leader) block(pos, i int) []byte { return l.stripe.of(block(l.r.Data(pos), l.r.Size(), i)) }

// allToAllBytes needs no second buffer: blocks for other processes have been copied out by the time
// that theirs come in, and ranks of one process swap blocks.
func allToAllBytes(ctx context.Context, k *call, buf []byte) error {
	k.object(k.c.CheckSize(len(buf) / max(k.c.Size(), 1)))
	if k.c.Timed() {
		for to := range k.c.Size() {
			k.c.Carry(k.c.Rank(), to, len(buf)/k.c.Size())
		}
	}
	return k.c.Collect(ctx, &k.Call, buf, nil, func(r *comm.Round) error {
		if r.Procs() > 1 {
			if err := leaderOf(r).swapWithProcs(); err != nil {
				return err
			}
		}
		size := len(r.Ranks())
		return r.Share(swapper{r}, size, size*size*(len(buf)/r.Size()))
	})
}

func (l *leader) swapWithProcs() error {
	defer l.forget()
	r, most := l.r, 0
	for proc := range r.Procs() {
		most = max(most, len(r.RanksAt(proc)))
	}
	return l.inStripes(len(r.Data(0))/r.Size(), most*r.Size(), 1, l.swapStripe)
}

func (l *leader) swapStripe() error {
	r, items := l.r, l.items
	for pos, from := range r.Ranks() { // in the order of memory, so that neighbouring blocks leave as one
		for to := range r.Size() {
			if _, here := r.Position(to); !here && len(r.Data(0)) > 0 {
				items = append(items, comm.Item{From: from, To: to, Data: l.block(pos, to)})
			}
		}
	}
	items, err := l.open(items, nil)
	if err != nil {
		return err
	}
	for _, item := range items {
		if item.To == comm.Everyone {
			return comm.ErrGarbled
		}
		pos, _ := r.Position(item.To)
		copy(l.block(pos, item.From), item.Data)
	}
	return nil
}

// A swapper swaps the blocks that the ranks of a process have for each other.
type swapper struct{ r *comm.Round }

// Do pairs a position with the half of the others that follow it round the ring, so that parts are equal.
func (s swapper) Do(pos int) error {
	ranks, own := s.r.Ranks(), s.r.Data(pos)
	length := len(own) / s.r.Size()
	partners := (len(ranks) - 1) / 2
	if len(ranks)%2 == 0 && pos < len(ranks)/2 {
		partners++ // the position opposite
	}
	for other := pos; partners > 0; partners-- {
		if other++; other == len(ranks) {
			other = 0
		}
		kernel.Swap(own[ranks[other]*length:][:length], s.r.Data(other)[ranks[pos]*length:])
	}
	return nil
}
