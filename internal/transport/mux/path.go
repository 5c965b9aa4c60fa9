package mux

import (
	"time"

	"github.com/troupe/troupe/internal/transport/link"
)

// PathCloseTimeout is how long [Path.Close] may take.
const PathCloseTimeout = 2 * time.Second

// A Path is a network that carries frames between nodes. It may lose and repeat them, but should keep
// their order, which is how a probe tells a lost frame from a late one.
//
// A path gives the frames that arrive to [Mux.Deliver], and reports failures with [Mux.Lose] and [Mux.End].
type Path interface {
	// To returns the carrier of frames to a node. It must not block or call the Mux.
	To(peer link.Peer) Carrier

	// MaxFrame returns the size of the largest frame that the path takes now. It must not block or call the Mux.
	MaxFrame() int

	// Close is the writer's last call, after the frames that tell the peers of the end.
	Close()
}

// A Carrier takes frames to one node over one path.
type Carrier interface {
	// Check returns an error if no message could take the route. It is safe for concurrent use.
	Check(r link.Route) error

	// Send sends a frame or loses it, and keeps no part of out. Only the writer calls it. It may block.
	Send(out *link.Outgoing)
}

// Do has the writer run a task, after those given before and ahead of the frames of any message that is
// queued later. It never blocks, and fails only if the Mux has ended.
func (m *Mux) Do(task func()) error {
	m.mu.Lock()
	defer m.unlock()
	if m.ended == nil {
		m.tasks = append(m.tasks, task)
	}
	return m.ended
}

// write is the writer: the one goroutine that makes the calls on the relay that may block, never with mu held.
func (m *Mux) write() {
	defer m.relay.Close()
	out := new(link.Outgoing)
	for {
		m.mu.Lock()
		out.Release()
		for len(m.tasks) == 0 && !m.endpoint.Ready() {
			if m.ended != nil {
				m.mu.Unlock()
				return
			}
			m.work.Wait()
		}
		tasks := m.tasks
		m.tasks = nil
		var carrier Carrier
		if m.endpoint.Next(out, min(m.relay.MaxFrame(), link.MaxFrame)) {
			carrier = m.carrierFor(out)
		}
		m.mu.Unlock()

		for _, task := range tasks {
			task()
		}
		if carrier != nil {
			carrier.Send(out)
		}
	}
}

// carrierFor returns the relay's carrier for a frame. The caller holds mu.
func (m *Mux) carrierFor(out *link.Outgoing) Carrier {
	if state := m.endpoint.Find(out.To.ID); state != nil {
		return m.linkOf(state).relay
	}
	return m.relay.To(out.To)
}

// Lose ends the link to the node with that ID, if there is one.
func (m *Mux) Lose(id uint64, why link.Reason, cause error) {
	m.mu.Lock()
	defer m.unlock()
	if state := m.endpoint.Find(id); state != nil {
		m.endpoint.Lose(state, why)
		m.collectLosses(cause)
	}
}
