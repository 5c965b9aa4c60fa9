package comm

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// An inbox holds the packets of rounds from one process. Both sides of each step know that it happens,
// and a link keeps order, so packets need no numbers.
type inbox struct {
	packets []roundPacket
	placed  int // how much of the packet under way is read into a roundPlacer's room
}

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
	lg := c.local
	lg.mu.Lock()
	in := lg.inbox(from)
	var sent, now time.Duration
	if g.job.profile != nil {
		sent, now = g.procs[from].peer.sentAt(stamp, max(pkt.size, in.placed))
	}
	in.packets, in.placed = append(in.packets, roundPacket{*pkt, sent, now - sent}), 0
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

func (r *Round) heardFrom(proc int) bool { return r.leader.local.heardFrom(proc) }

func (lg *localGroup) heardFrom(proc int) bool {
	lg.mu.Lock()
	defer lg.mu.Unlock()
	return len(lg.inbox(proc).packets) > 0
}

// receive waits for a process's next packet, merges its verdict into v, if any, and appends its items.
func (r *Round) receive(proc int, v *verdict, items []Item) ([]Item, error) {
	c := r.leader
	c.group.procs[proc].peer.follow()
	f, ok := c.local.next(proc)
	if !ok {
		if err := r.await(proc); err != nil {
			return nil, err
		}
		f, _ = c.local.next(proc)
	}
	if f.memory != nil {
		r.memory = append(r.memory, f.memory)
	}
	r.readArrival(&f, proc)
	if v != nil {
		v.merge(readVerdict(&f.body, v))
	}
	items = readItems(&f.packet, c.Size(), items, r.placer.room)
	return items, f.body.Err()
}

// await waits until a process's inbox has a packet. It leaves that there, which keeps a later one from being placed.
func (r *Round) await(proc int) error {
	c := r.leader
	if l := r.placer.expect(proc); l != nil {
		defer l.Retract(&r.placer)
	}
	for {
		err := c.Await(r.ctx, &c.local.arrival, Waiting{
			Idle:     len(r.Ranks()) - 1,
			From:     Origin{proc + 1},
			Doomed:   func() error { return c.doomedAt(proc) },
			Describe: func() Wait { return c.awaiting(proc) },
		})
		if r.heardFrom(proc) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Recycle says that nothing refers to the data of the items received so far. It is optional, and
// speeds up a run of large rounds.
func (r *Round) Recycle() { r.dropPackets(false) }

// dropPackets lets go of the packets received so far. kept says that their data may still be in use.
func (r *Round) dropPackets(kept bool) {
	for _, m := range r.memory {
		m.Recycle(kept)
	}
	clear(r.memory)
	r.memory = r.memory[:0]
}

// readItems reads the list of items, and then their data, which follows it unless it has been put in placed.
func readItems(pkt *packet, size int, items []Item, placed []byte) []Item {
	var room [8]int
	first := len(items)
	items, lengths := readItemList(&pkt.body, size, items, room[:0])
	for i, length := range lengths {
		switch pkt.skipPadding(); {
		case length < 0:
		case placed != nil && length == len(placed) && pkt.body.Len() == 0:
			items[first+i].Data = placed
		default:
			items[first+i].Data = pkt.body.Take(length)
		}
	}
	return items
}

// readItemList appends items without their data, and the length of that, or -1 if it is nil.
func readItemList(r *wire.Reader, size int, items []Item, lengths []int) ([]Item, []int) {
	for r.Bool() {
		item := Item{From: r.Below(size), To: r.Signed(), Mark: r.Signed()}
		if item.To < Everyone || item.To >= size {
			r.Reject()
		}
		items, lengths = append(items, item), append(lengths, r.Int()-1)
	}
	return items, lengths
}
