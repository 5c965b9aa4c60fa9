package comm

import "fmt"

// maxFailedMerges is how many failed merges a job remembers. A job that counts on one says so as soon as
// it has merged, so only the latest matter.
const maxFailedMerges = 1024

// failedMerges are merges that have failed, though other jobs may have been told that they succeeded.
type failedMerges struct {
	causes  map[uint64]error // by ticket
	tickets []uint64         // oldest first
}

func (j *Job) noteFailedMerge(ticket uint64, cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failedMerges.add(ticket, cause)
}

func (m *failedMerges) add(ticket uint64, cause error) {
	if m.causes == nil {
		m.causes = map[uint64]error{}
	}
	if _, known := m.causes[ticket]; !known { // each local process of the call tells of it
		m.tickets = append(m.tickets, ticket)
	}
	if m.causes[ticket] = cause; len(m.tickets) > maxFailedMerges {
		delete(m.causes, m.tickets[0])
		m.tickets = m.tickets[1:]
	}
}

// rejectMerge parts from a foreign peer if the call that it counts on was missed, and reports whether so.
func (p *peer) rejectMerge(ticket uint64) bool {
	j := p.job
	j.mu.Lock()
	defer j.unlock()
	cause := j.failedMerges.causes[ticket]
	if cause == nil || !p.Foreign() {
		return false
	}
	// Only the text: the ranks in the cause are numbered as in another communicator.
	cause = fmt.Errorf("the call on %v failed as the groups were merging: %s", j.self.node, cause.Error())
	j.view.RejectMerge(&p.Peer, cause)
	return true
}
