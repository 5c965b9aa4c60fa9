package comm

// A planned round is not opened. Each process knows its neighbours, tells each of them once and then
// hears each once, and no other process takes part. So neighbours check each other's calls, and no process
// leaves a round before its neighbours have entered it.
//
// Processes come to no common verdict. One that finds fault revokes the communicator, which ends this
// round wherever it is still awaited, and all later ones. Earlier rounds finish, however far behind
// a distant process is.

// Tell copies items and this process's call to a neighbour, which must Hear them.
func (r *Round) Tell(proc int, items []Item) error {
	return r.send(proc, !r.heardFrom(proc), &r.verdict, items, nil)
}

// Hear appends what a neighbour has told next. It fails if that process makes another call.
func (r *Round) Hear(proc int, items []Item) ([]Item, error) {
	items, err := r.receive(proc, &r.verdict, items)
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
	err := r.verdict.err()
	r.leader.noteRefusal(r.leader.coll.call.Kind, err)
	return r.leader.broke(err)
}
