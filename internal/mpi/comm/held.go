package comm

import "container/list"

// A heldPacket is one for a group that may be about to be made.
type heldPacket struct {
	packet
	from   *peer
	serial uint64 // of the latest call that makes a group, when it came
	awaits uint64 // the id that its address starts with
}

// heldPackets keeps such packets until their group is made, or until all the calls that were under way
// when they came have ended. It gives each back once, however many groups are made meanwhile.
type heldPackets struct {
	calls  list.List // serial numbers of the calls under way that make a group, oldest first
	serial uint64    // of the latest

	all  list.List                  // of heldPacket, oldest first
	byID map[uint64][]*list.Element // in all, oldest first
	// Packets of kind packetCheckMerge are apart, since the failure of any call may be their answer.
	checks []heldPacket
}

// begin notes a call that makes a group.
func (p *heldPackets) begin() (call *list.Element) {
	p.serial++
	return p.calls.PushBack(p.serial)
}

// end notes that a call has ended, and returns the packets to offer again.
func (p *heldPackets) end(call *list.Element) []heldPacket {
	p.calls.Remove(call)
	due := p.checks
	p.checks = nil
	for p.all.Len() > 0 && !p.mayBeEarly(p.all.Front().Value.(heldPacket).serial) {
		h := p.all.Remove(p.all.Front()).(heldPacket)
		if p.byID[h.awaits] = p.byID[h.awaits][1:]; len(p.byID[h.awaits]) == 0 {
			delete(p.byID, h.awaits)
		}
		due = append(due, h)
	}
	if p.all.Len() == 0 {
		p.byID = nil // a map does not shrink
	}
	return due
}

// mayBeEarly reports whether a call that was under way when a packet came still is.
func (p *heldPackets) mayBeEarly(serial uint64) bool {
	return p.calls.Len() > 0 && p.calls.Front().Value.(uint64) <= serial
}

func (p *heldPackets) add(id uint64, h heldPacket) {
	if h.kind == packetCheckMerge {
		p.checks = append(p.checks, h)
		return
	}
	if p.byID == nil {
		p.byID = map[uint64][]*list.Element{}
	}
	h.awaits = id
	p.byID[id] = append(p.byID[id], p.all.PushBack(h))
}

// take returns the packets that await a group.
func (p *heldPackets) take(id uint64) (due []heldPacket) {
	for _, e := range p.byID[id] {
		due = append(due, p.all.Remove(e).(heldPacket))
	}
	delete(p.byID, id)
	return due
}
