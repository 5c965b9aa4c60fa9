package collectives

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// AllToAllInto sends the first counts[0] elements of src to rank 0, the next counts[1] to rank 1, and
// so on. The counts add up to len(src).
//
// Like the other Into forms, it puts the pieces that come in *dst, in rank order, reusing its capacity.
// It puts the length of each rank's piece in received, unless that is nil. src may share memory with
// *dst, which costs a copy, and counts with received.
func AllToAllInto[T any](ctx context.Context, c *topology.Comm, dst *[]T, src []T, counts, received []int) error {
	k := newCall[T](c, "alltoallinto", comm.AnyLength)
	k.object(checkCounts(counts, c.Size(), len(src)))
	k.needRoom(dst != nil, received)
	return movePieces(ctx, &k, dst, src, route{counts: counts, received: received})
}

// AllGatherInto gives every rank the src of all, as [AllToAllInto] describes.
func AllGatherInto[T any](ctx context.Context, c *topology.Comm, dst *[]T, src []T, received []int) error {
	k := newCall[T](c, "allgatherinto", comm.AnyLength)
	k.needRoom(dst != nil, received)
	return movePieces(ctx, &k, dst, src, route{to: comm.Everyone, received: received})
}

// GatherInto gives the root the src of all, as [AllToAllInto] describes. Only the root's dst and
// received are used.
func GatherInto[T any](ctx context.Context, c *topology.Comm, root int, dst *[]T, src []T, received []int) error {
	k := newCall[T](c, "gatherinto", comm.AnyLength)
	if k.setRoot(root); k.isRoot() {
		k.needRoom(dst != nil, received)
	} else {
		dst, received = nil, nil
	}
	return movePieces(ctx, &k, dst, src, route{to: root, received: received})
}

// ScatterInto gives each rank its piece of the root's src, which counts divides as for [AllToAllInto].
// Only the root's src and counts are read.
func ScatterInto[T any](ctx context.Context, c *topology.Comm, root int, dst *[]T, src []T, counts []int) error {
	k := newCall[T](c, "scatterinto", comm.AnyLength)
	if k.setRoot(root); k.isRoot() {
		k.object(checkCounts(counts, c.Size(), len(src)))
	} else {
		src, counts = nil, nil
	}
	k.needRoom(dst != nil, nil)
	return movePieces(ctx, &k, dst, src, route{counts: counts})
}

var errNoDst = errors.New("dst is nil: pass the address of a slice, which may be empty")

func (k *call) needRoom(hasDst bool, received []int) {
	if !hasDst {
		k.object(errNoDst)
	}
	if size := k.c.Size(); received != nil && len(received) != size {
		k.object(fmt.Errorf("received has %s for %s: pass one for each rank, or nil", fault.Count(len(received), "value"), fault.Count(size, "rank")))
	}
}

// A route says where a rank's elements go, and where to note how many have come.
type route struct {
	counts   []int // by rank, or nil if all go to the same place
	to       int   // that place: a rank, or comm.Everyone
	received []int
}

// pieces yields the receiver and the bounds of each piece of so many elements, unless it is empty.
func (r *route) pieces(length int, yield func(to, lo, hi int)) {
	if r.counts == nil && length > 0 {
		yield(r.to, 0, length)
	}
	lo := 0
	for to, count := range r.counts {
		if count > 0 {
			yield(to, lo, lo+count)
			lo += count
		}
	}
}

func movePieces[T any](ctx context.Context, k *call, dst *[]T, src []T, r route) error {
	switch {
	case k.Problem != nil || k.c == nil:
		return k.refuse(ctx)
	case !k.isPlain():
		return movePacked(ctx, k, dst, src, r)
	}
	p := transfers.Get().(*transfer)
	defer p.release()
	p.route, p.unit, p.src = r, k.Type.Size, codec.Bytes(src)
	r.pieces(len(src), func(_, lo, hi int) { k.object(k.c.CheckSize((hi - lo) * p.unit)) })
	if dst != nil {
		p.dst = codec.Bytes((*dst)[:cap(*dst)])
	}
	if codec.Overlap(p.src, p.dst) {
		p.copied = append(p.copied[:0], p.src...)
		p.src = p.copied
	}
	if k.c.Timed() {
		r.pieces(len(src), func(to, lo, hi int) { k.c.Carry(k.c.Rank(), to, (hi-lo)*p.unit) })
	}
	err := k.c.Collect(ctx, &k.Call, nil, p, func(r *comm.Round) error { return leaderOf(r).movePieces() })
	if err == nil && dst != nil {
		*dst = codec.View[T](p.dst)[:p.filled/p.unit]
	}
	return err
}

func movePacked[T any](ctx context.Context, k *call, dst *[]T, src []T, r route) error {
	var out []comm.Item
	r.pieces(len(src), func(to, lo, hi int) { out = address(k, out, to, new(src[lo:hi])) })
	var got []T
	if dst != nil {
		got = (*dst)[:0]
	}
	clear(r.received)
	received := r.received
	err := k.c.Route(ctx, &k.Call, out, func(item comm.Item) error {
		var piece []T
		err := codec.Decode(codec.Of[[]T](), item.Data, &piece)
		if got = append(got, piece...); received != nil {
			received[item.From] = len(piece)
		}
		return err
	})
	if err == nil && dst != nil {
		*dst = got
	}
	return err
}

// A transfer is one rank's part in an Into call on plain values. It has bytes, since ranks may call
// one type by different names.
type transfer struct {
	route
	unit     int // bytes of an element
	src, dst []byte
	filled   int         // bytes of dst
	in       []comm.Item // for this rank alone, in order of sender
	copied   []byte      // room for a src that dst overlaps
}

var transfers = sync.Pool{New: func() any { return new(transfer) }}

func (p *transfer) release() {
	clear(p.in)
	*p = transfer{in: p.in[:0], copied: p.copied}
	transfers.Put(p)
}

// movePieces copies each piece once within the process, straight from its sender's src.
func (l *leader) movePieces() error {
	defer l.forget()
	r, items := l.r, l.items
	for pos, from := range r.Ranks() {
		p := r.Value(pos).(*transfer)
		p.pieces(len(p.src)/p.unit, func(to, lo, hi int) {
			items = append(items, comm.Item{From: from, To: to, Data: p.src[lo*p.unit : hi*p.unit]})
		})
	}
	items, err := l.open(items, nil)
	if err != nil {
		return err
	}
	if r.Procs() > 1 {
		slices.SortFunc(items, func(a, b comm.Item) int { return a.From - b.From })
	}
	bytes := 0
	for _, item := range items {
		if item.To == comm.Everyone {
			bytes += len(item.Data) * len(r.Ranks())
		} else if pos, here := r.Position(item.To); here {
			p := r.Value(pos).(*transfer)
			p.in, bytes = append(p.in, item), bytes+len(item.Data)
		}
	}
	return r.ShareByRank(filler{l}, bytes)
}

// A filler copies to each rank of a process the pieces that are for it.
type filler struct{ l *leader }

func (f filler) Do(pos int) error {
	p := f.l.r.Value(pos).(*transfer)
	in := p.in
	if p.to == comm.Everyone {
		in = f.l.items
	}
	total := 0
	for _, item := range in {
		if total += len(item.Data); len(item.Data)%p.unit != 0 {
			return comm.ErrGarbled
		}
	}
	if total > len(p.dst) {
		// Words are aligned for any plain type. A slice that has grown once is likely to again.
		p.dst = codec.Bytes(make([]uint64, (max(total, len(p.dst)+len(p.dst)/4)+7)/8))
	}
	clear(p.received)
	for _, item := range in {
		if p.filled += copy(p.dst[p.filled:], item.Data); p.received != nil {
			p.received[item.From] = len(item.Data) / p.unit
		}
	}
	return nil
}
