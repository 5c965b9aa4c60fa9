package rendezvous

import "slices"

// A Joiner is the state of a group that wants to be admitted.
type Joiner struct {
	side
	offers  []Message // the one that it is bound by, and then those of older acceptors, oldest first
	leaving bool
	started bool
}

// NewJoiner returns a joiner that knows no acceptor.
func NewJoiner(id ID, since int64, group Group) *Joiner {
	return &Joiner{side: newSide(id, since, group)}
}

// Tick implements Side. A joiner repeats nothing, since acceptors repeat their invitations.
func (j *Joiner) Tick() {
	if !j.started {
		j.started = true
		j.advertise()
	}
}

// Contacts implements Side.
func (j *Joiner) Contacts() []ID {
	if !j.bound() {
		return nil
	}
	return []ID{j.offers[0].From.ID}
}

// Lost implements Side.
func (j *Joiner) Lost(node uint64) {
	doubt := j.bound() && j.offers[0].From.ID.Node == node
	j.offers = slices.DeleteFunc(j.offers, func(m Message) bool { return m.From.ID.Node == node })
	if doubt {
		j.end(Outcome{End: InDoubt})
	}
}

// Leave implements Side.
func (j *Joiner) Leave() {
	switch {
	case !j.waiting() || j.leaving:
	case j.bound():
		j.leaving = true
		j.answer(j.offers[0], Message{Kind: Withdraw})
	default:
		j.end(Outcome{End: Left})
	}
}

// Step implements Side.
func (j *Joiner) Step(m Message) {
	i := slices.IndexFunc(j.offers, func(offer Message) bool { return offer.From.ID == m.From.ID && offer.Serial == m.Serial })
	switch {
	case !j.waiting():
		j.decline(m)
	case m.Kind == Invite:
		j.advertise()
	case m.Kind == Offer:
		j.consider(m)
	case i < 0:
	case m.Kind == Release:
		if j.offers = slices.Delete(j.offers, i, i+1); i == 0 {
			j.released()
		}
	case m.Kind == Refuse && i == 0:
		j.offers = j.offers[1:]
		j.end(Outcome{End: Refused, Rank: m.Rank})
	case m.Kind == Commit && i == 0:
		j.offers = j.offers[1:]
		j.end(Outcome{End: Met, Groups: m.Groups})
	}
}

func (j *Joiner) bound() bool { return len(j.offers) > 0 }

func (j *Joiner) advertise() {
	if j.waiting() && !j.bound() {
		j.broadcast(Message{Kind: Available})
	}
}

func (j *Joiner) answer(offer, m Message) {
	m.Serial = offer.Serial
	j.send(offer.From.ID, m)
}

func (j *Joiner) consider(offer Message) {
	switch {
	case !j.bound():
		j.offers = []Message{offer}
		j.answer(offer, Message{Kind: Ready, Groups: []Group{j.group}})
	case offer.From.compare(j.offers[0].From) < 0:
		j.offers = append(j.offers, offer)
		slices.SortFunc(j.offers[1:], func(a, b Message) int { return a.From.compare(b.From) })
	default:
		j.decline(offer)
	}
}

// released turns to the oldest acceptor that was kept waiting.
func (j *Joiner) released() {
	if j.leaving {
		j.end(Outcome{End: Left})
		return
	}
	kept := j.offers
	j.offers = nil
	for _, offer := range kept {
		j.consider(offer)
	}
	j.advertise()
}

func (j *Joiner) end(outcome Outcome) {
	for _, offer := range j.offers {
		j.decline(offer)
	}
	j.offers, j.outcome = nil, outcome
}
