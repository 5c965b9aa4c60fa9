package natsserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/store/stream"
)

const (
	// holdingsSubject is where every member tells its holdings.
	holdingsSubject = "_TROUPE.holdings"

	// stragglerWait is how long a cluster that has a leader waits for its other members, one of which
	// may have the latest replica.
	stragglerWait = 10 * time.Second
)

// Holdings are the streams that a member has yet to carry over, with the last sequence of each.
type holdings struct {
	Server  string
	Streams map[string]uint64
}

// isAhead reports whether h's server rather than other's is to carry a stream over.
func (h holdings) isAhead(other holdings, name string) bool {
	last, held := h.Streams[name]
	return held && cmp.Or(cmp.Compare(last, other.Streams[name]), cmp.Compare(h.Server, other.Server)) > 0
}

// A carrier brings the streams of a store whose name was not kept into the cluster that its server has
// joined under a new one. Of the members that have a stream, the one with the latest replica does it.
type carrier struct {
	store   *store
	old     *Server // serves the old data alone
	conn    *nats.Conn
	members int // how many the routes suggest
	streams map[string]oldStream

	mu      sync.Mutex
	pending map[string]uint64 // nil once every member is done
}

// An oldStream is a replica in the old data.
type oldStream struct {
	config server.StreamConfig
	last   uint64 // sequence
}

// newCarrier returns nil if the store has nothing to carry over.
func newCarrier(s *Server, routes int) (*carrier, error) {
	dir, found := s.store.unnamed()
	if !found {
		return nil, nil
	}
	old, err := Start(Config{StoreDir: dir, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, fmt.Errorf("read the data in %s: %w", dir, err)
	}
	conn, err := nats.Connect("", nats.InProcessServer(old), nats.Timeout(time.Minute))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read the data in %s: %w", dir, err), old.Close())
	}
	c := &carrier{store: s.store, old: old, conn: conn, members: max(routes, stream.Replicas), streams: map[string]oldStream{}, pending: map[string]uint64{}}
	for _, folder := range old.store.streams() {
		if o, err := c.open(folder); err != nil {
			s.log.Error("troupe: a stream of the old store is not copied from this member", "folder", folder, "error", err)
		} else {
			c.streams[o.config.Name], c.pending[o.config.Name] = o, o.last
		}
	}
	return c, nil
}

// open has the old data's server serve the stream in a folder. A single server passes over a stream with
// replicas as it starts, but takes up its messages if the stream is then made with one.
func (c *carrier) open(folder string) (o oldStream, err error) {
	text, err := os.ReadFile(filepath.Join(folder, server.JetStreamMetaFile))
	if err == nil {
		err = json.Unmarshal(text, &o.config)
	}
	if err != nil {
		return o, err
	}
	if o.config.Replicas > 1 && o.config.Retention != server.LimitsPolicy {
		return o, errors.New("its messages depend on its consumers, which cannot be read")
	}
	single := o.config
	single.Replicas = 1
	var made server.JSApiStreamCreateResponse
	data, _ := json.Marshal(single) // it has just been read
	if err := exchange(context.Background(), c.conn, fmt.Sprintf(server.JSApiStreamCreateT, single.Name), data, &made); err != nil {
		return o, err
	}
	o.last = made.State.LastSeq
	return o, nil
}

// held returns nil if there is no carrier, or its work is over.
func (c *carrier) held() map[string]uint64 {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.pending)
}

// run returns once no member has anything left to carry over, or ctx has ended.
func (c *carrier) run(ctx context.Context, m *member) {
	done := c.carryAll(ctx, m)
	c.conn.Close()
	err := c.old.Close()
	if !done {
		return // the next start goes on
	}
	kept, keepErr := c.store.retireUnnamed()
	m.log.Info("troupe: the cluster has taken over the old stores; this member's copy may be deleted", "old_store", kept)
	if err := errors.Join(err, keepErr); err != nil {
		m.log.Warn("troupe: could not put the old store away", "error", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = nil
}

func (c *carrier) carryAll(ctx context.Context, m *member) (done bool) {
	leaderless, warned := time.Now(), time.Now()
	for background.Pause(ctx, 100*time.Millisecond) {
		if !m.server.JetStreamIsCurrent() {
			leaderless = time.Now()
			continue
		}
		all := m.allHoldings(ctx)
		if len(all) < max(c.members, m.server.NumRemotes()+1) && time.Since(leaderless) < stragglerWait {
			continue
		}
		own := holdings{m.server.Name(), c.held()}
		if len(own.Streams) == 0 && !slices.ContainsFunc(all, func(h holdings) bool { return len(h.Streams) > 0 }) {
			return true
		}
		for name := range own.Streams {
			if slices.ContainsFunc(all, func(h holdings) bool { return h.isAhead(own, name) }) {
				continue
			}
			if err := c.carry(ctx, m, c.streams[name]); err == nil {
				c.mu.Lock()
				delete(c.pending, name)
				c.mu.Unlock()
			} else if time.Since(warned) > stragglerWait && ctx.Err() == nil {
				dir, _ := c.store.unnamed()
				m.log.Warn("troupe: the cluster has not taken a stream over yet; to do without it, move the old store away and restart", "stream", name, "old_store", dir, "error", err)
				warned = time.Now()
			}
		}
	}
	return false
}

// carry restores a stream in the cluster, unless that has it.
func (c *carrier) carry(ctx context.Context, m *member, old oldStream) error {
	var found server.JSApiStreamInfoResponse
	err := call(ctx, m.conn, fmt.Sprintf(server.JSApiStreamInfoT, old.config.Name), nil, &found)
	switch {
	case server.IsNatsErr(err, server.JSStreamNotFoundErr):
		return copyStream(ctx, c.conn, m.conn, old.config.Name, min(old.config.Replicas, m.server.NumRemotes()+1))
	case err != nil:
		return err
	case found.State.LastSeq < old.last, found.Config.Description != old.config.Description:
		m.log.Warn("troupe: the cluster went on without this member's replica of a stream, so its last writes are only in the old store, and pools' epochs may repeat", "stream", old.config.Name)
	}
	return nil
}

func (m *member) tellHoldings(question *nats.Msg) {
	answer, _ := json.Marshal(holdings{m.server.Name(), m.carrier.held()}) // cannot fail
	_ = question.Respond(answer)                                           // the asker asks again
}

// allHoldings returns those of the members that answer in time, this one included.
func (m *member) allHoldings(ctx context.Context) (all []holdings) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answers, err := m.conn.SubscribeSync(m.conn.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = answers.Unsubscribe() }()
	err = m.conn.PublishRequest(holdingsSubject, answers.Subject, nil)
	for err == nil && len(all) <= m.server.NumRemotes() {
		var answer *nats.Msg
		var h holdings
		if answer, err = answers.NextMsgWithContext(ctx); err == nil && json.Unmarshal(answer.Data, &h) == nil {
			all = append(all, h)
		}
	}
	return all
}
