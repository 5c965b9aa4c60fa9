package rendezvous

import (
	"fmt"
	"slices"
)

// discoveryRounds is how many echoes, one after another, an acceptor waits for before it trusts that it knows
// who is waiting. Counting round trips makes it patient where the network or the host is slow.
const discoveryRounds = 4

// An Acceptor is the state of a group that admits others.
type Acceptor struct {
	side
	need    int
	echoes  uint64
	offers  uint64
	joiners []*candidate // earliest first
}

// A candidate is what an acceptor knows of a joiner.
type candidate struct {
	Party
	offer uint64 // the one that stands, or 0
	group *Group // set while it is ready
}

// NewAcceptor returns an acceptor that admits at least need ranks, or with a need of 0 all that are waiting.
func NewAcceptor(id ID, since int64, group Group, need int) *Acceptor {
	return &Acceptor{side: newSide(id, since, group), need: need}
}

// String says what the acceptor is waiting for.
func (a *Acceptor) String() string {
	ranks := 0
	for _, c := range a.joiners {
		ranks += c.Size
	}
	if a.need == 1 && ranks == 0 {
		return "no rank has come"
	}
	return fmt.Sprintf("%d of %d ranks have come", ranks, a.need)
}

// Tick implements Side.
func (a *Acceptor) Tick() {
	if !a.waiting() {
		return
	}
	a.broadcast(Message{Kind: Invite})
	if a.echoes < discoveryRounds {
		a.broadcast(Message{Kind: Echo, Serial: a.echoes})
	}
}

// Contacts implements Side.
func (a *Acceptor) Contacts() []ID {
	ids := make([]ID, len(a.joiners))
	for i, c := range a.joiners {
		ids[i] = c.ID
	}
	return ids
}

// Lost implements Side.
func (a *Acceptor) Lost(node uint64) {
	a.joiners = slices.DeleteFunc(a.joiners, func(c *candidate) bool { return c.ID.Node == node })
	a.advance()
}

// Leave implements Side.
func (a *Acceptor) Leave() {
	if a.waiting() {
		a.release(a.joiners)
		a.joiners, a.outcome = nil, Outcome{End: Left}
	}
}

// Step implements Side.
func (a *Acceptor) Step(m Message) {
	i := slices.IndexFunc(a.joiners, func(c *candidate) bool { return c.ID == m.From.ID })
	switch {
	case !a.waiting():
		a.decline(m)
	case m.Kind == Echo:
		if m.From == a.self && m.Serial == a.echoes {
			a.echoes++
		}
	case m.Kind == Available:
		// An acceptor that does not wait must not be kept open by a stream of latecomers.
		if i < 0 && m.From.Size > 0 && (a.need > 0 || a.echoes < discoveryRounds) {
			at, _ := slices.BinarySearchFunc(a.joiners, m.From, (*candidate).compare)
			a.joiners = slices.Insert(a.joiners, at, &candidate{Party: m.From})
		}
	case i < 0 || m.Serial == 0 || m.Serial != a.joiners[i].offer:
		a.decline(m)
	case m.Kind == Ready && len(m.Groups) == 1 && m.Groups[0].Valid() && len(m.Groups[0].World) == a.joiners[i].Size:
		a.joiners[i].group = &m.Groups[0]
	default:
		a.joiners = slices.Delete(a.joiners, i, i+1)
		a.decline(m)
	}
	a.advance()
}

func (a *Acceptor) release(joiners []*candidate) {
	for _, c := range joiners {
		if c.offer != 0 {
			a.send(c.ID, Message{Kind: Release, Serial: c.offer})
			c.offer, c.group = 0, nil
		}
	}
}

// wanted returns how many of the earliest joiners make up the need, if they can.
func (a *Acceptor) wanted() (count int, enough bool) {
	if a.need == 0 {
		return len(a.joiners), true
	}
	lacking := a.need
	for i, c := range a.joiners {
		if lacking -= c.Size; lacking <= 0 {
			return i + 1, true
		}
	}
	return 0, false
}

// advance keeps offers open to exactly the joiners that are wanted, and decides once all are ready.
func (a *Acceptor) advance() {
	if !a.waiting() || a.echoes < discoveryRounds {
		return
	}
	count, ready := a.wanted()
	a.release(a.joiners[count:])
	for _, c := range a.joiners[:count] {
		if c.offer == 0 {
			a.offers++
			c.offer = a.offers
			a.send(c.ID, Message{Kind: Offer, Serial: c.offer})
		}
		ready = ready && c.group != nil
	}
	if ready {
		a.decide(a.joiners[:count])
	}
}

func (a *Acceptor) decide(chosen []*candidate) {
	groups := []Group{a.group}
	for _, c := range chosen {
		groups = append(groups, *c.group)
	}
	if group, rank, found := Overlap(groups); found {
		c := chosen[group-1]
		a.send(c.ID, Message{Kind: Refuse, Serial: c.offer, Rank: rank})
		a.joiners = slices.Delete(a.joiners, group-1, group)
		a.advance()
		return
	}
	for _, c := range chosen {
		a.send(c.ID, Message{Kind: Commit, Serial: c.offer, Groups: groups})
	}
	a.joiners, a.outcome = nil, Outcome{End: Met, Groups: groups}
}
