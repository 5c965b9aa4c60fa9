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

// Stats returns the counters as they are now.
func (b *Bus) Stats() Stats {
	s := b.mux.Stats()
	links := make(map[Node]Traffic, len(s.Links))
	for peer, sent := range s.Links {
		links[Node(peer)] = Traffic(sent)
	}
	return Stats{Traffic: Traffic(s.Traffic), Resends: s.Resends, Links: links}
}
