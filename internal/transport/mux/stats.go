package mux

import "github.com/troupe/troupe/internal/transport/link"

// Stats is what a Mux has sent over its links.
type Stats struct {
	Traffic                        // over all links, lost ones too
	Resends uint64                 // times that a link went back to repeat what a path had dropped
	Links   map[link.Peer]Traffic  // over each link that lasts, by its peer
	Paths   map[link.Peer]LinkPath // of the same links
}

// A LinkPath says which way a link's messages take.
type LinkPath struct {
	Direct, TLS bool
	Reason      string // why it is not direct
}

// Traffic counts messages and their bytes.
type Traffic struct{ Messages, Bytes uint64 }

func (t *Traffic) count(size int) {
	t.Messages++
	t.Bytes += uint64(size)
}

// Stats returns the counters as they are now.
func (m *Mux) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := Stats{Traffic: m.sent, Resends: m.endpoint.Resends(), Links: map[link.Peer]Traffic{}, Paths: map[link.Peer]LinkPath{}}
	for state := range m.endpoint.Links() {
		l := m.linkOf(state)
		s.Links[l.peer], s.Paths[l.peer] = l.sent, m.pathOf(l)
	}
	return s
}
