package natsserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/store/stream"
)

const (
	// replaceAfter is the silence after which another server takes a replica's place.
	replaceAfter = 10 * time.Second

	checkInterval = time.Second
)

// A member does for a server in a cluster what an operator would. NATS never moves a replica by
// itself, so without it a stream would end with two of its three servers, however many others are up.
type member struct {
	server *server.Server
	conn   *nats.Conn
	log    *slog.Logger
	cancel context.CancelFunc
	done   chan struct{}

	carrier *carrier // nil unless the store has data from before its server had a name

	unheard map[replica]time.Time // since when this server has seen that a replica which it leads is silent
	mending map[string]bool       // streams for which it has asked for another replica
}

// A replica is one server's part in a stream.
type replica struct{ stream, peer string }

func startMember(s *Server, token string, routes int) (*member, error) {
	conn, err := natsconn.DialInProcess(context.Background(), s, s.log, nats.Name("troupe cluster member"), nats.Token(token))
	if err != nil {
		return nil, err
	}
	m := &member{server: s.nats, conn: conn, log: s.log, mending: map[string]bool{}, done: make(chan struct{})}
	if m.carrier, err = newCarrier(s, routes); err != nil {
		conn.Close()
		return nil, err
	}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	go m.run(ctx)
	_, progress := conn.Subscribe(progressSubject(s.nats.Name()), m.tellProgress)
	_, holdings := conn.Subscribe(holdingsSubject, m.tellHoldings)
	if err := errors.Join(progress, holdings); err != nil {
		m.stop()
		return nil, err
	}
	return m, nil
}

func (m *member) stop() {
	m.cancel()
	<-m.done
	m.conn.Close()
}

func (m *member) run(ctx context.Context) {
	defer close(m.done)
	if m.carrier != nil {
		m.carrier.run(ctx, m)
	}
	for tick := time.Tick(checkInterval); ; {
		select {
		case <-tick:
			m.checkStreams(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// streams returns those of which this server has a replica.
func (m *member) streams() []server.StreamDetail {
	account, err := m.server.JszAccount(&server.JSzOptions{Account: server.DEFAULT_GLOBAL_ACCOUNT, Streams: true, Config: true})
	if err != nil {
		return nil // JetStream is not running
	}
	return account.Streams
}

// checkStreams looks after the streams that this server leads. What fails is tried again the next time.
func (m *member) checkStreams(ctx context.Context) {
	before := m.unheard
	m.unheard = map[replica]time.Time{}
	for _, s := range m.streams() {
		if s.Cluster == nil || s.Config == nil || s.Cluster.Leader != m.server.Name() {
			continue
		}
		servers := m.server.NumRemotes() + 1
		if dead := m.deadReplica(ctx, s, before); dead != nil && servers > len(s.Cluster.Replicas) {
			if m.request(ctx, fmt.Sprintf(server.JSApiStreamRemovePeerT, s.Name), server.JSApiStreamRemovePeerRequest{Peer: dead.Peer}) {
				m.log.Info("troupe: another server takes the place of a replica that stays dead", "stream", s.Name, "dead", dead.Name)
				m.mending[s.Name] = true
			}
		} else if stream.IsTroupes(s.Name) && s.Config.Replicas < stream.Replicas && servers >= stream.Replicas {
			// It was made while servers were missing.
			s.Config.Replicas = stream.Replicas
			m.request(ctx, fmt.Sprintf(server.JSApiStreamUpdateT, s.Name), s.Config)
		} else if m.mending[s.Name] && isWhole(s) {
			delete(m.mending, s.Name)
			m.log.Info("troupe: a stream has all its replicas again", "stream", s.Name)
		}
	}
}

// isWhole reports whether a stream that this server leads has all its replicas, and each is up to date.
func isWhole(s server.StreamDetail) bool {
	lags := func(r *server.PeerInfo) bool { return !r.Current || r.Pending }
	return s.Cluster.Desired == nil && len(s.Cluster.Replicas)+1 == s.Config.Replicas && !slices.ContainsFunc(s.Cluster.Replicas, lags)
}

// deadReplica returns a replica that has been silent for too long, or nil. A leader has never heard the
// one that it replaced, and NATS takes minutes to call a killed server offline, so it counts that silence itself.
//
// A server that answers keeps its replica, which may be slow to join, or seem silent to a leader that was
// paused. It loses only one that has worked, and then stays silent for as long again.
func (m *member) deadReplica(ctx context.Context, s server.StreamDetail, before map[replica]time.Time) (dead *server.PeerInfo) {
	for _, r := range s.Cluster.Replicas {
		heard := r.Active > 0
		if heard && r.Active <= replaceAfter {
			continue
		}
		key := replica{s.Name, r.Peer}
		m.unheard[key] = cmp.Or(before[key], time.Now())
		lasting := time.Since(m.unheard[key]) > replaceAfter
		if heard && lasting || (heard || lasting) && m.ask(ctx, progressSubject(r.Name)) == nil {
			dead = r
		}
	}
	return dead
}

// request calls JetStream's API, and reports whether that succeeded.
func (m *member) request(ctx context.Context, subject string, request any) bool {
	err := call(ctx, m.conn, subject, request, &server.ApiResponse{})
	if err != nil {
		m.log.Debug("troupe: could not change a stream's replicas", "subject", subject, "error", err)
	}
	return err == nil
}
