package comm

import (
	"context"
	"slices"
)

// A routeCall is one rank's part in Route.
type routeCall struct {
	out  []Item
	take func(Item) error
	in   []Item
}

// Route is a collective call that moves items between ranks. It sets the From of each item of out,
// and calls take with each that is for this rank or for Everyone, in order of sender and then as
// sent. take may run on another rank's goroutine, and must copy what it keeps.
func (c *Comm) Route(ctx context.Context, call *Call, out []Item, take func(Item) error) error {
	for i := range out {
		if out[i].From = c.Rank(); call.Problem == nil {
			call.Problem = c.CheckSize(len(out[i].Data))
		}
	}
	if c.Timed() {
		for _, item := range out {
			c.Carry(item.From, item.To, len(item.Data))
		}
	}
	return c.Collect(ctx, call, nil, &routeCall{out: out, take: take}, route)
}

// A delivery hands each rank of a process its items.
type delivery struct {
	calls  []*routeCall
	common []Item // for Everyone
}

func route(r *Round) error {
	d := &delivery{calls: make([]*routeCall, len(r.Ranks()))}
	count := 0
	for pos := range d.calls {
		d.calls[pos] = r.Value(pos).(*routeCall)
		count += len(d.calls[pos].out)
	}
	items := make([]Item, 0, count)
	for _, c := range d.calls {
		items = append(items, c.out...)
	}
	items, err := r.Open(items, nil)
	if err != nil {
		return err
	}
	if r.Procs() > 1 {
		slices.SortStableFunc(items, func(a, b Item) int { return a.From - b.From })
	}

	const itemBytes = 256 // what decoding an item costs, at the least, in bytes copied
	bytes := 0
	for _, item := range items {
		if item.To == Everyone {
			d.common = append(d.common, item)
			bytes += (itemBytes + len(item.Data)) * len(d.calls)
		} else if pos, here := r.Position(item.To); here {
			d.calls[pos].in = append(d.calls[pos].in, item)
			bytes += itemBytes + len(item.Data)
		}
	}
	defer r.Recycle()
	return r.Share(d, len(d.calls), bytes)
}

// Do merges the items for all with those for one position.
func (d *delivery) Do(pos int) error {
	c := d.calls[pos]
	for common, own := d.common, c.in; len(common)+len(own) > 0; {
		next := &own
		if len(own) == 0 || len(common) > 0 && common[0].From <= own[0].From {
			next = &common
		}
		if err := c.take((*next)[0]); err != nil {
			return err
		}
		*next = (*next)[1:]
	}
	return nil
}
