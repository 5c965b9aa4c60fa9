package comm

import (
	"sync"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/transport/mux"
)

// An outbound is a packet of a round while it is being sent. Its data stays where it is.
type outbound struct {
	head  []byte
	parts [][]byte // the head and its padding, and then the items' data
	loan  mux.Loan
}

var outbounds = sync.Pool{New: func() any { return &outbound{parts: make([][]byte, 2, 8)} }}

// release ends the use of the items' data.
func (o *outbound) release() {
	o.loan.End()
	clear(o.parts)
	o.parts = o.parts[:2]
	outbounds.Put(o)
}

// addData adds an item's data, to the last part if it follows that in memory.
func (o *outbound) addData(data []byte) {
	if len(data) == 0 {
		return
	}
	last := &o.parts[len(o.parts)-1]
	if n := len(*last); cap(*last)-n >= len(data) && &(*last)[:n+1][n] == &data[0] {
		*last = (*last)[:n+len(data)]
	} else {
		o.parts = append(o.parts, data)
	}
	if len(data)%alignment != 0 {
		o.parts = append(o.parts, padding(len(data)))
	}
}

// pack makes a packet of the verdict, if any, and the items that are wanted; nil wants all.
func (r *Round) pack(proc int, v *verdict, items []Item, wanted func(Item) bool) *outbound {
	g, to := r.leader.group, &r.leader.group.procs[proc]
	o := outbounds.Get().(*outbound)
	head := g.header(o.head[:0], packetRound, to.peer)
	head = wire.AppendInt(wire.AppendInt(head, to.ranks[0]), r.Proc())
	head = r.appendArrival(head, to.peer)
	if v != nil {
		head = v.append(head)
	}
	for _, item := range items {
		if wanted == nil || wanted(item) {
			head = wire.AppendInt(wire.AppendBool(head, true), item.From)
			head = wire.AppendLength(wire.AppendSigned(wire.AppendSigned(head, item.To), item.Mark), item.Data)
			o.addData(item.Data)
		}
	}
	o.head = wire.AppendBool(head, false)
	o.parts[0], o.parts[1] = o.head, padding(len(o.head))
	return o
}

// post sends a packet, as a request or not. With a loan, its data may stay in use until that ends.
func (r *Round) post(proc int, request bool, o *outbound, loan *mux.Loan) error {
	g, to := r.leader.group, &r.leader.group.procs[proc]
	replyTo := ""
	if request {
		replyTo = g.mailbox(r.Ranks()[0])
	}
	r.leader.self.waiter.Queued()
	if loan != nil {
		return to.peer.lend(g.mailbox(to.ranks[0]), replyTo, o.parts, loan)
	}
	return to.peer.post(g.mailbox(to.ranks[0]), replyTo, o.parts...)
}

// send packs and posts a packet, and is done with its items.
func (r *Round) send(proc int, request bool, v *verdict, items []Item, wanted func(Item) bool) error {
	o := r.pack(proc, v, items, wanted)
	defer o.release()
	return r.post(proc, request, o, nil)
}

// sendToAll sends the verdict and their items to all other processes, of which there are few. The caller is about
// to wait for them anyway. So it polls for the acknowledgement of a large packet, which spares the link a copy.
func (r *Round) sendToAll(items []Item) (err error) {
	sent := make([]*outbound, 0, fewProcs)
	for proc := 0; proc < r.Procs() && err == nil; proc++ {
		if proc != r.Proc() {
			o := r.pack(proc, &r.verdict, items, r.at(proc))
			// Requests that cross answer each other, which saves half of a round trip.
			sent, err = append(sent, o), r.post(proc, !r.heardFrom(proc), o, &o.loan)
		}
	}
	for _, o := range sent {
		if o.loan.Open() {
			if src := o.loan.Link().Source(); src != nil {
				r.leader.self.waiter.Poll(len(r.Ranks())-1, src, o.loan.Settled)
			}
		}
		o.release()
	}
	return err
}
