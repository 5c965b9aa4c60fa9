package natsserver

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// leaveTimeout is how long a member stays for the others' sake.
	leaveTimeout = 10 * time.Second

	// answerTimeout is how long it waits for one of them to answer. None comes from a server that has
	// just stopped, or if someone merely watches the subject.
	answerTimeout = time.Second

	// leavingSubject is answered by the members whose nodes are shutting down.
	leavingSubject = "_TROUPE.leaving"
)

// progressSubject is where a member tells the last sequence of each stream that it has a replica of.
func progressSubject(server string) string {
	return string(natspath.AppendEscaped([]byte("_TROUPE.progress."), server, '%'))
}

func (m *member) tellProgress(question *nats.Msg) {
	progress := map[string]uint64{}
	for _, s := range m.streams() {
		progress[s.Name] = s.State.LastSeq
	}
	answer, _ := json.Marshal(progress) // cannot fail
	_ = question.Respond(answer)        // the asker waits only briefly
}

// Leave runs the shutdown of the node that the server belongs to. In a cluster it then waits, briefly,
// until the others can do without the server.
//
// Nodes that are shutting down too need a majority to record that they have left their pools. And a
// member that has just been restarted may not have caught up, so that this one has the only whole copy.
func (s *Server) Leave(ctx context.Context, shutdown func()) {
	s.routes.stop()
	m := s.member
	if m == nil {
		shutdown()
		return
	}
	// An error means that the server is closed, and then nobody can wait for it.
	sub, _ := m.conn.Subscribe(leavingSubject, func(question *nats.Msg) { _ = question.Respond([]byte("yes")) })
	shutdown()
	_ = sub.Unsubscribe()

	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	for m.ask(ctx, leavingSubject) != nil {
		time.Sleep(10 * time.Millisecond)
	}
	for _, own := range m.streams() {
		if own.Cluster == nil {
			continue
		}
		for _, replica := range own.Cluster.Replicas {
			for m.isBehind(ctx, replica.Name, own.Name, own.State.LastSeq) {
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
}

// isBehind reports whether a server answers, and has less of a stream than up to that sequence.
func (m *member) isBehind(ctx context.Context, server, stream string, sequence uint64) bool {
	var progress map[string]uint64
	return json.Unmarshal(m.ask(ctx, progressSubject(server)), &progress) == nil && progress[stream] < sequence
}

// ask returns another member's answer, or nil if none comes.
func (m *member) ask(ctx context.Context, subject string) []byte {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := m.conn.RequestWithContext(ctx, subject, nil)
	if err != nil {
		return nil
	}
	return answer.Data
}
