package grid

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// Copy copies between arrays of one shape and communicator, whatever their layouts. It copies the
// owned cells, and leaves the halo of dst alone. It is a call on dst.
func Copy[T any](ctx context.Context, dst, src *Array[T]) error {
	call := comm.Call{Kind: "grid copy"}
	if dst.isNil() {
		dst, src = src, dst // so that the other ranks are told
	}
	if err := dst.begin(call.Kind); err != nil {
		return err
	}
	defer dst.carrier.finish()
	c := dst.carrier.comm
	switch {
	case src.isNil():
		call.Problem = errNoArray
	case !slices.Equal(dst.layout.shape, src.layout.shape):
		call.Problem = fmt.Errorf("dst has the shape %v and src %v: they must be equal", dst.layout.shape, src.layout.shape)
	case !sameRanks(c, src.carrier.comm):
		call.Problem = errors.New("dst and src lie on different ranks: make both from one communicator")
	default:
		call.Terms = "a source on " + src.layout.tiling()
	}
	if err := c.Agreed(ctx, &call); err != nil || dst == src {
		return err
	}

	p := dst.newPlan(dst.held, src.held)
	p.keep(dst.tile.intersect(src.tile), dst.tile.intersect(src.tile))
	// Ranks begin with different peers, so that no mailbox gets all the first messages.
	for rank, size, by := c.Rank(), c.Size(), 1; by < size; by++ {
		to, from := (rank+by)%size, (rank+size-by)%size
		p.send(to, src.tile.intersect(dst.layout.tile(to)))
		p.receive(from, dst.tile.intersect(src.layout.tile(from)))
	}
	return dst.runOnce(ctx, call.Kind, p, dst.data, src.data)
}

func sameRanks(a, b *comm.Comm) bool {
	for rank := range a.Size() {
		if a.Translate(rank, b) != rank {
			return false
		}
	}
	return a.Size() == b.Size()
}

// Gather returns the whole array on the root, in row-major order, and nil on the other ranks.
func (a *Array[T]) Gather(ctx context.Context, root int) ([]T, error) {
	call := comm.Call{Kind: "grid gather", Root: root}
	if err := a.begin(call.Kind); err != nil {
		return nil, err
	}
	defer a.carrier.finish()
	c, all := a.carrier.comm, a.layout.whole()
	if call.Problem = c.CheckRank("root", root); all.cells() > maxBytes/codec.Of[T]().Size {
		call.Problem = fmt.Errorf("an array of the shape %v is too large for one rank", all.sides)
	}
	if err := c.Agreed(ctx, &call); err != nil {
		return nil, err
	}
	var whole []T
	if c.Rank() == root {
		whole = make([]T, all.cells())
	}
	if err := a.gather(ctx, call.Kind, root, rowMajor(all), whole); err != nil {
		return nil, err
	}
	return whole, nil
}

// Scatter is the reverse of [Array.Gather]. Only the root's whole is read. It leaves the halo alone.
func (a *Array[T]) Scatter(ctx context.Context, root int, whole []T) error {
	call := comm.Call{Kind: "grid scatter", Root: root}
	if err := a.begin(call.Kind); err != nil {
		return err
	}
	defer a.carrier.finish()
	c, all := a.carrier.comm, a.layout.whole()
	if call.Problem = c.CheckRank("root", root); c.Rank() == root {
		if len(whole) != all.cells() {
			call.Problem = fmt.Errorf("%s for the shape %v: pass %d", fault.Count(len(whole), "value"), all.sides, all.cells())
		} else if codec.Overlap(whole, a.data) {
			whole = slices.Clone(whole)
		}
	}
	if err := c.Agreed(ctx, &call); err != nil {
		return err
	}
	return a.scatter(ctx, call.Kind, root, rowMajor(all), whole)
}

// gather copies the cells of v to the root's cells, which v describes.
func (a *Array[T]) gather(ctx context.Context, kind string, root int, v view, cells []T) error {
	p := a.newPlan(v, a.held)
	a.planRoot(p, root, v.box, p.receive, p.send)
	return a.runOnce(ctx, kind, p, cells, a.data)
}

// scatter is the reverse of gather.
func (a *Array[T]) scatter(ctx context.Context, kind string, root int, v view, cells []T) error {
	p := a.newPlan(a.held, v)
	a.planRoot(p, root, v.box, p.send, p.receive)
	return a.runOnce(ctx, kind, p, a.data, cells)
}

// planRoot plans the traffic between a root that holds b and the owners of b's cells.
func (a *Array[T]) planRoot(p *plan, root int, b box, atRoot, atOwner func(peer int, boxes ...box)) {
	c, own := a.carrier.comm, a.tile.intersect(b)
	if c.Rank() != root {
		atOwner(root, own)
		return
	}
	p.keep(own, own)
	for rank := range c.Size() {
		if rank != root {
			atRoot(rank, a.layout.tile(rank).intersect(b))
		}
	}
}

func (a *Array[T]) newPlan(dst, src view) *plan {
	return &plan{dst: dst, src: src, limit: a.carrier.limit, tag: tagCopy}
}

func (a *Array[T]) runOnce(ctx context.Context, kind string, p *plan, dst, src []T) error {
	a.carrier.reserve(p)
	return a.carrier.run(ctx, kind, p, dst, src)
}
