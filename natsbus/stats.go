package natsbus

// Stats is what a Bus has sent since it was opened. Heartbeats, acknowledgements and announcements
// do not count.
type Stats struct {
	Traffic                  // over all links, lost ones too
	Resends uint64           // times that a link went back to repeat what NATS had dropped
	Links   map[Node]Traffic // over each link that lasts, by its peer
}

// Traffic counts messages and their bytes.
type Traffic struct{ Messages, Bytes uint64 }

func (t *Traffic) count(size int) {
	t.Messages++
	t.Bytes += uint64(size)
}

// Stats returns the counters as they are now.
func (b *Bus) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Stats{Traffic: b.sent, Resends: b.endpoint.Resends(), Links: map[Node]Traffic{}}
	for state := range b.endpoint.Links() {
		l := b.linkOf(state)
		s.Links[l.peer] = l.sent
	}
	return s
}
