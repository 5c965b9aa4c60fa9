package natsserver

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestAReplicaIsDeadOnlyOnGoodGrounds(t *testing.T) {
	t.Parallel()
	s := start(t, Config{ClusterListen: testkit.FreeAddress(t), Logger: slog.New(slog.DiscardHandler)})
	const long = 2 * replaceAfter
	living, gone := s.nats.Name(), "gone"
	for name, c := range map[string]struct {
		server          string
		silent, watched time.Duration // as NATS has it, and as the leader has counted it
		dead            bool
	}{
		"it was just heard":           {gone, time.Second, long, false},
		"its server has died":         {gone, long, 0, true},
		"the leader was paused":       {living, long, 0, false},
		"it has stopped working":      {living, 2 * long, long, true},
		"the leader is new":           {gone, 0, 0, false},
		"it was the leader, and died": {gone, 0, long, true},
		"it is slow to join":          {living, 0, long, false},
	} {
		m := &member{conn: s.member.conn, unheard: map[replica]time.Time{}}
		stream := server.StreamDetail{Name: "s", Cluster: &server.ClusterInfo{Replicas: []*server.PeerInfo{{Name: c.server, Peer: "p", Active: c.silent}}}}
		dead := m.deadReplica(t.Context(), stream, map[replica]time.Time{{"s", "p"}: time.Now().Add(-c.watched)})
		if (dead != nil) != c.dead {
			t.Errorf("%s: got %+v", name, dead)
		}
	}
}
