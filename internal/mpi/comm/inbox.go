package comm

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// An inbox holds the packets of rounds from one process. Both sides of each step know that it happens,
// and a link keeps order, so packets need no numbers.
type inbox struct{ packets []roundPacket }

// A roundPacket has, for a profile, when it was sent and how long it took.
type roundPacket struct {
	packet
	sent, took time.Duration
}

func (g *group) receiveRound(pkt *packet) {
	c, from, stamp := g.readLocal(&pkt.body), pkt.body.Below(len(g.procs)), pkt.body.Uint()
	if pkt.body.Err() != nil {
		return
	}
	var sent, now time.Duration
	if g.job.profile != nil {
		sent, now = g.procs[from].peer.sentAt(stamp, pkt.size)
	}
	lg := c.local
	lg.mu.Lock()
	in := lg.inbox(from)
	in.packets = append(in.packets, roundPacket{*pkt, sent, now - sent})
	lg.mu.Unlock()
	lg.arrival.Fire()
}

// inbox returns a process's inbox. The caller holds st.mu.
func (lg *localGroup) inbox(proc int) *inbox {
	in := lg.inboxes[proc]
	if in == nil {
		if lg.inboxes == nil {
			lg.inboxes = map[int]*inbox{}
		}
		in = new(inbox)
		lg.inboxes[proc] = in
	}
	return in
}

func (lg *localGroup) next(proc int) (pkt roundPacket, ok bool) {
	lg.mu.Lock()
	defer lg.mu.Unlock()
	in := lg.inbox(proc)
	if ok = len(in.packets) > 0; ok {
		pkt = in.packets[0]
		in.packets = slices.Delete(in.packets, 0, 1)
	}
	return pkt, ok
}

func (r *Round) heardFrom(proc int) bool {
	lg := r.leader.local
	lg.mu.Lock()
	defer lg.mu.Unlock()
	return len(lg.inbox(proc).packets) > 0
}

// send posts a packet of the verdict, if any, and the items that are wanted; nil wants all.
func (r *Round) send(proc int, request bool, v *verdict, items []Item, wanted func(Item) bool) error {
	g, to := r.leader.group, &r.leader.group.procs[proc]
	var (
		headRoom  [256]byte
		partsRoom [8][]byte
	)
	head := g.header(headRoom[:0], packetRound, to.peer)
	head = wire.AppendInt(wire.AppendInt(head, to.ranks[0]), r.Proc())
	head = r.appendArrival(head, to.peer)
	if v != nil {
		head = v.append(head)
	}
	parts := partsRoom[:2]
	for _, item := range items {
		if wanted == nil || wanted(item) {
			head = wire.AppendInt(wire.AppendBool(head, true), item.From)
			head = wire.AppendLength(wire.AppendSigned(wire.AppendSigned(head, item.To), item.Mark), item.Data)
			if parts = append(parts, item.Data); len(item.Data)%alignment != 0 {
				parts = append(parts, padding(len(item.Data)))
			}
		}
	}
	parts[0] = wire.AppendBool(head, false)
	parts[1] = padding(len(parts[0]))

	replyTo := ""
	if request {
		replyTo = g.mailbox(r.Ranks()[0])
	}
	r.leader.self.waiter.Queued()
	return to.peer.post(g.mailbox(to.ranks[0]), replyTo, parts...)
}

// receive waits for a process's next packet, merges its verdict into v, if any, and appends its items.
func (r *Round) receive(proc int, v *verdict, items []Item) ([]Item, error) {
	c := r.leader
	c.group.procs[proc].peer.follow()
	f, ok := c.local.next(proc)
	for !ok {
		err := c.Await(r.ctx, &c.local.arrival, Waiting{
			Idle:     len(r.Ranks()) - 1,
			From:     Origin{proc + 1},
			Doomed:   func() error { return c.doomedAt(proc) },
			Describe: func() Wait { return c.awaiting(proc) },
		})
		if f, ok = c.local.next(proc); !ok && err != nil {
			return nil, err
		}
	}
	if f.large != nil {
		r.large = append(r.large, f.large)
	}
	r.readArrival(&f, proc)
	if v != nil {
		v.merge(readVerdict(&f.body, v))
	}
	items = readItems(&f.packet, c.Size(), items)
	return items, f.body.Err()
}

// Recycle says that nothing refers to the data of the items received so far. It is optional, and
// speeds up a run of large rounds.
func (r *Round) Recycle() {
	for _, m := range r.large {
		m.Recycle(false)
	}
	r.large = nil
}

// readItems reads the list of items, and then their data, which follows it.
func readItems(pkt *packet, size int, items []Item) []Item {
	var room [8]int
	r, first, lengths := &pkt.body, len(items), room[:0]
	for r.Bool() {
		item := Item{From: r.Below(size), To: r.Signed(), Mark: r.Signed()}
		if item.To < Everyone || item.To >= size {
			r.Reject()
		}
		items, lengths = append(items, item), append(lengths, r.Int())
	}
	for i, length := range lengths {
		if pkt.skipPadding(); length > 0 {
			items[first+i].Data = r.Take(length - 1)
		}
	}
	return items
}
