package natsbus

// Stats is what a Bus has sent since it was opened. Heartbeats, acknowledgements and announcements
// do not count.
type Stats struct {
	Traffic                  // over all links, lost ones too
	Resends uint64           // times that a link went back to repeat what its path had dropped
	Links   map[Node]Traffic // over each link that lasts, by its peer
	Paths   map[Node]Path    // of the same links
}

// A Path says which way a link's messages take now.
type Path struct {
	Direct bool   // a TCP connection between the two nodes, and not NATS
	TLS    bool   // that connection is encrypted
	Reason string // why the link is not direct, for people to read
}

// Traffic counts messages and their bytes.
type Traffic struct{ Messages, Bytes uint64 }

// Stats returns the counters as they are now.
func (b *Bus) Stats() Stats {
	s := b.mux.Stats()
	links := make(map[Node]Traffic, len(s.Links))
	paths := make(map[Node]Path, len(s.Links))
	for peer, sent := range s.Links {
		links[Node(peer)], paths[Node(peer)] = Traffic(sent), Path(s.Paths[peer])
	}
	return Stats{Traffic: Traffic(s.Traffic), Resends: s.Resends, Links: links, Paths: paths}
}
