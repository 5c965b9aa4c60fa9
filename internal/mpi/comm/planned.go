package comm

// A planned round is not opened. Each site knows its neighbours, tells each of them once and then
// hears each once, and no other site takes part. So neighbours check each other's calls, and no site
// leaves a round before its neighbours have entered it.
//
// Sites come to no common verdict. One that finds fault revokes the communicator, which ends this
// round wherever it is still awaited, and all later ones. Earlier rounds finish, however far behind
// a distant site is.

// Tell copies items and this site's call to a neighbour, which must Hear them.
func (r *Round) Tell(site int, items []Item) error {
	return r.send(site, !r.heardFrom(site), &r.verdict, items, nil)
}

// Hear appends what a neighbour has told next. It fails if that site makes another call.
func (r *Round) Hear(site int, items []Item) ([]Item, error) {
	items, err := r.receive(site, &r.verdict, items)
	if err != nil {
		return nil, err
	}
	return items, r.judge()
}

// judge revokes the communicator if the calls seen so far are not sound.
func (r *Round) judge() error {
	if r.verdict.sound() {
		return nil
	}
	return r.leader.broke(r.verdict.err())
}
