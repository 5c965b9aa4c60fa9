package match

// A backlog holds the messages that no receive has taken yet, and finds the oldest that matches.
type backlog struct {
	all    queue
	recent *flow
	flows  map[int]*flow
	spare  *entry // a list, by next[byArrival]
	spares int
	index  *tagIndex // nil unless it has an entry
}

const mostSpares = 128

func (b *backlog) flow(rank int) *flow {
	if b.recent != nil && b.recent.rank == rank {
		return b.recent
	}
	f := b.flows[rank]
	if f == nil {
		if b.flows == nil {
			b.flows = map[int]*flow{}
		}
		f = &flow{rank: rank}
		b.flows[rank] = f
	}
	b.recent = f
	return f
}

// add returns a new entry at the end of the queues, for the caller to fill.
func (b *backlog) add(f *flow) *entry {
	m := b.spare
	if m != nil {
		b.spare = m.next[byArrival]
		b.spares--
	} else {
		m = new(entry)
	}
	m.flow = f
	b.all.push(m, byArrival)
	f.queue.push(m, bySource)
	return m
}

// find returns the oldest matching entry, or nil.
func (b *backlog) find(from, tag int) *entry {
	m, by := b.all.oldest, byArrival
	if m != nil && from != AnySource {
		m, by = b.flow(from).queue.oldest, bySource
	}
	for passed := 0; m != nil && !m.matches(from, tag); passed++ {
		if passed == mostPassed && tag != AnyTag { // which passes over only troupe's own few messages
			return b.lookUp(from, tag)
		}
		m = m.next[by]
	}
	return m
}

// lookUp is find for one tag. It indexes the entries that have come before the one it returns.
func (b *backlog) lookUp(from, tag int) *entry {
	m := b.all.oldest
	if b.index == nil {
		b.index = newTagIndex()
	} else if known := b.index.find(from, tag); known != nil {
		return known
	} else {
		m = b.index.last.next[byArrival]
	}
	for ; m != nil && !m.matches(from, tag); m = m.next[byArrival] {
		b.index.add(m)
	}
	return m
}

// remove takes out an entry that is the oldest of its source and tag. It must not be used afterwards.
func (b *backlog) remove(m *entry) {
	if b.index != nil {
		if b.index.remove(m); b.index.last == nil {
			b.index = nil
		}
	}
	b.all.remove(m, byArrival)
	m.flow.queue.remove(m, bySource)
	if b.spares < mostSpares {
		m.data, m.recycle, m.prev, m.next = nil, nil, [2]*entry{}, [2]*entry{byArrival: b.spare}
		b.spare = m
		b.spares++
	}
}

// count walks the queue, since only those who watch ask.
func (b *backlog) count() (n int) {
	for m := b.all.oldest; m != nil; m = m.next[byArrival] {
		n++
	}
	return n
}
