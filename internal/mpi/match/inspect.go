package match

// Peek returns the envelope of the oldest matching message, if there is one.
func (b *Mailbox) Peek(from, tag int) (Envelope, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drain()
	if m := b.backlog.find(from, tag); m != nil {
		return m.Envelope, true
	}
	return Envelope{}, false
}

// A Summary tells a receive that waits in vain what its mailbox holds instead.
type Summary struct {
	Count      int
	Example    Envelope // the oldest message from the receive's source, or else the oldest of all
	FromSource bool     // Example is from that source
	Oldest     bool     // Example is the oldest of all
}

// Summarize describes the queued messages for a receive from a rank, or from AnySource.
func (b *Mailbox) Summarize(from int) Summary {
	b.mu.Lock()
	defer b.mu.Unlock()
	oldest := b.backlog.all.oldest
	if oldest == nil {
		return Summary{}
	}
	s := Summary{Count: b.backlog.count(), Example: oldest.Envelope, Oldest: true}
	if m := b.backlog.find(from, AnyTag); m != nil {
		s.Example, s.FromSource, s.Oldest = m.Envelope, true, m == oldest
	}
	return s
}

// Inspect returns how many messages wait, and tells traffic what each sender has ever delivered.
// traffic runs with the mailbox locked.
func (b *Mailbox) Inspect(traffic func(source int, messages, bytes uint64)) (waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drain()
	for _, f := range b.backlog.flows {
		if f.arrived > 0 {
			traffic(f.rank, f.arrived, f.arrivedBytes)
		}
	}
	return b.backlog.count()
}

// A Run is messages in a row that have the same envelope.
type Run struct {
	Envelope
	Count int
}

// Unreceived lists the users' messages that wait, oldest first.
func (b *Mailbox) Unreceived() (runs []Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drain()
	for m := b.backlog.all.oldest; m != nil; m = m.next[byArrival] {
		if n := len(runs); n > 0 && runs[n-1].Envelope == m.Envelope {
			runs[n-1].Count++
		} else if m.Tag >= 0 {
			runs = append(runs, Run{m.Envelope, 1})
		}
	}
	return runs
}
