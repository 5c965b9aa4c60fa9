package rendezvous

import "slices"

// A Guest is the state of a group that wants to be admitted.
type Guest struct {
	side
	offers  []Message // the one that it is bound by, and then those of older doors, oldest first
	leaving bool
	started bool
}

// NewGuest returns a guest that knows no door.
func NewGuest(id ID, since int64, group Group) *Guest {
	return &Guest{side: newSide(id, since, group)}
}

// Tick implements Side. A guest repeats nothing, since doors repeat their calls.
func (g *Guest) Tick() {
	if !g.started {
		g.started = true
		g.knock()
	}
}

// Contacts implements Side.
func (g *Guest) Contacts() []ID {
	if !g.bound() {
		return nil
	}
	return []ID{g.offers[0].From.ID}
}

// Lost implements Side.
func (g *Guest) Lost(node uint64) {
	doubt := g.bound() && g.offers[0].From.ID.Node == node
	g.offers = slices.DeleteFunc(g.offers, func(m Message) bool { return m.From.ID.Node == node })
	if doubt {
		g.end(Outcome{End: InDoubt})
	}
}

// Leave implements Side.
func (g *Guest) Leave() {
	switch {
	case !g.waiting() || g.leaving:
	case g.bound():
		g.leaving = true
		g.answer(g.offers[0], Message{Kind: Withdraw})
	default:
		g.end(Outcome{End: Left})
	}
}

// Step implements Side.
func (g *Guest) Step(m Message) {
	i := slices.IndexFunc(g.offers, func(offer Message) bool { return offer.From.ID == m.From.ID && offer.Serial == m.Serial })
	switch {
	case !g.waiting():
		g.dismiss(m)
	case m.Kind == Call:
		g.knock()
	case m.Kind == Offer:
		g.consider(m)
	case i < 0:
	case m.Kind == Release:
		if g.offers = slices.Delete(g.offers, i, i+1); i == 0 {
			g.released()
		}
	case m.Kind == Refuse && i == 0:
		g.offers = g.offers[1:]
		g.end(Outcome{End: Refused, Rank: m.Rank})
	case m.Kind == Welcome && i == 0:
		g.offers = g.offers[1:]
		g.end(Outcome{End: Met, Groups: m.Groups})
	}
}

func (g *Guest) bound() bool { return len(g.offers) > 0 }

func (g *Guest) knock() {
	if g.waiting() && !g.bound() {
		g.broadcast(Message{Kind: Knock})
	}
}

func (g *Guest) answer(offer, m Message) {
	m.Serial = offer.Serial
	g.send(offer.From.ID, m)
}

func (g *Guest) consider(offer Message) {
	switch {
	case !g.bound():
		g.offers = []Message{offer}
		g.answer(offer, Message{Kind: Ready, Groups: []Group{g.group}})
	case offer.From.compare(g.offers[0].From) < 0:
		g.offers = append(g.offers, offer)
		slices.SortFunc(g.offers[1:], func(a, b Message) int { return a.From.compare(b.From) })
	default:
		g.dismiss(offer)
	}
}

// released turns to the oldest door that was kept waiting.
func (g *Guest) released() {
	if g.leaving {
		g.end(Outcome{End: Left})
		return
	}
	kept := g.offers
	g.offers = nil
	for _, offer := range kept {
		g.consider(offer)
	}
	g.knock()
}

func (g *Guest) end(outcome Outcome) {
	for _, offer := range g.offers {
		g.dismiss(offer)
	}
	g.offers, g.outcome = nil, outcome
}
