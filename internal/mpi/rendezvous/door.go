package rendezvous

import (
	"fmt"
	"slices"
)

// rollCall is how many echoes, one after another, a door waits for before it trusts that it knows
// who is waiting. Counting round trips makes it patient where the network or the host is slow.
const rollCall = 4

// A Door is the state of a group that admits others.
type Door struct {
	side
	need   int
	echoes uint64
	offers uint64
	guests []*visitor // earliest first
}

// A visitor is what a door knows of a guest.
type visitor struct {
	Party
	offer uint64 // the one that stands, or 0
	group *Group // set while it is ready
}

// NewDoor returns a door that admits at least need ranks, or with a need of 0 all that are waiting.
func NewDoor(id ID, since int64, group Group, need int) *Door {
	return &Door{side: newSide(id, since, group), need: need}
}

// String says what the door is waiting for.
func (d *Door) String() string {
	ranks := 0
	for _, v := range d.guests {
		ranks += v.Size
	}
	if d.need == 1 && ranks == 0 {
		return "no rank has come"
	}
	return fmt.Sprintf("%d of %d ranks have come", ranks, d.need)
}

// Tick implements Side.
func (d *Door) Tick() {
	if !d.waiting() {
		return
	}
	d.broadcast(Message{Kind: Call})
	if d.echoes < rollCall {
		d.broadcast(Message{Kind: Echo, Serial: d.echoes})
	}
}

// Contacts implements Side.
func (d *Door) Contacts() []ID {
	ids := make([]ID, len(d.guests))
	for i, v := range d.guests {
		ids[i] = v.ID
	}
	return ids
}

// Lost implements Side.
func (d *Door) Lost(node uint64) {
	d.guests = slices.DeleteFunc(d.guests, func(v *visitor) bool { return v.ID.Node == node })
	d.advance()
}

// Leave implements Side.
func (d *Door) Leave() {
	if d.waiting() {
		d.release(d.guests)
		d.guests, d.outcome = nil, Outcome{End: Left}
	}
}

// Step implements Side.
func (d *Door) Step(m Message) {
	i := slices.IndexFunc(d.guests, func(v *visitor) bool { return v.ID == m.From.ID })
	switch {
	case !d.waiting():
		d.dismiss(m)
	case m.Kind == Echo:
		if m.From == d.self && m.Serial == d.echoes {
			d.echoes++
		}
	case m.Kind == Knock:
		// A door that does not wait must not be kept open by a stream of latecomers.
		if i < 0 && m.From.Size > 0 && (d.need > 0 || d.echoes < rollCall) {
			at, _ := slices.BinarySearchFunc(d.guests, m.From, (*visitor).compare)
			d.guests = slices.Insert(d.guests, at, &visitor{Party: m.From})
		}
	case i < 0 || m.Serial == 0 || m.Serial != d.guests[i].offer:
		d.dismiss(m)
	case m.Kind == Ready && len(m.Groups) == 1 && m.Groups[0].Valid() && len(m.Groups[0].World) == d.guests[i].Size:
		d.guests[i].group = &m.Groups[0]
	default:
		d.guests = slices.Delete(d.guests, i, i+1)
		d.dismiss(m)
	}
	d.advance()
}

func (d *Door) release(guests []*visitor) {
	for _, v := range guests {
		if v.offer != 0 {
			d.send(v.ID, Message{Kind: Release, Serial: v.offer})
			v.offer, v.group = 0, nil
		}
	}
}

// wanted returns how many of the earliest guests make up the need, if they can.
func (d *Door) wanted() (count int, enough bool) {
	if d.need == 0 {
		return len(d.guests), true
	}
	lacking := d.need
	for i, v := range d.guests {
		if lacking -= v.Size; lacking <= 0 {
			return i + 1, true
		}
	}
	return 0, false
}

// advance keeps offers open to exactly the guests that are wanted, and decides once all are ready.
func (d *Door) advance() {
	if !d.waiting() || d.echoes < rollCall {
		return
	}
	count, ready := d.wanted()
	d.release(d.guests[count:])
	for _, v := range d.guests[:count] {
		if v.offer == 0 {
			d.offers++
			v.offer = d.offers
			d.send(v.ID, Message{Kind: Offer, Serial: v.offer})
		}
		ready = ready && v.group != nil
	}
	if ready {
		d.decide(d.guests[:count])
	}
}

func (d *Door) decide(chosen []*visitor) {
	groups := []Group{d.group}
	for _, v := range chosen {
		groups = append(groups, *v.group)
	}
	if group, rank, found := Overlap(groups); found {
		v := chosen[group-1]
		d.send(v.ID, Message{Kind: Refuse, Serial: v.offer, Rank: rank})
		d.guests = slices.Delete(d.guests, group-1, group)
		d.advance()
		return
	}
	for _, v := range chosen {
		d.send(v.ID, Message{Kind: Welcome, Serial: v.offer, Groups: groups})
	}
	d.guests, d.outcome = nil, Outcome{End: Met, Groups: groups}
}
