package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/store/stream"
)

// reserve is the bucket's size where an account demands one. A pool's keys take some hundred bytes a host.
const reserve = 8 << 20

// A bucket is used through its stream, since the key-value client reads from followers.
type bucket struct {
	js        jetstream.JetStream
	stream    jetstream.Stream
	identity  identity
	clustered bool // its leader may have been replaced without knowing it
}

// bucketName shows the namespace if that is safe as the name of a folder on any system, and else its hash.
func bucketName(ns string) string {
	if len(ns) <= 64 && ns == strings.ToLower(ns) && !strings.Contains(ns, "%") {
		return "troupe-" + ns
	}
	return "troupe_" + digest(ns)
}

// opener returns what finds or makes the bucket, over the attempts of one call.
func (s *Store) opener() *stream.Opener {
	return s.cfg.Streams.Opener(jetstream.StreamConfig{
		Name:              "KV_" + s.name,
		Description:       fmt.Sprintf(description, rand.Uint64()),
		Subjects:          []string{"$KV." + s.name + ".>"},
		Storage:           jetstream.FileStorage,
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		AllowRollup:       true,
		DenyDelete:        true,
	}, reserve)
}

// open returns the bucket, which it looks for unless it is known.
func (s *Store) open(ctx context.Context, opener *stream.Opener, timeout time.Duration) (*bucket, error) {
	if b := s.opened.Load(); b != nil && b.js.Conn() == s.cfg.Conn() {
		return b, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	js, err := s.cfg.Streams.JetStream()
	if err != nil {
		return nil, stream.Permanent(err)
	}
	// Read before asking: another call of this node may make the bucket while this one finds none.
	used := s.used.Load()
	found, missing, err := opener.Open(ctx, js)
	if err != nil {
		return nil, err
	}
	info := found.CachedInfo()
	// A cluster may deny a stream that it has, so only an empty one is surely another.
	if missing && used && info.State.LastSeq == 0 {
		s.cfg.Warn("the arbiter's bucket had vanished, and earlier decisions with it", "bucket", s.name)
	}
	if cfg := info.Config; cfg.AllowDirect || cfg.Storage != jetstream.FileStorage || cfg.MaxAge != 0 {
		return nil, stream.Permanent(fmt.Errorf("the bucket %s could forget a decision or read a stale one: give it file storage, no TTL and no direct gets, or delete it", s.name))
	}
	b := &bucket{js, found, identityOf(info), info.Config.Replicas > 1 || info.Cluster != nil && info.Cluster.Name != ""}
	s.opened.Store(b)
	return b, nil
}

// attempt tries op once, on a bucket that the other nodes use too.
func (s *Store) attempt(ctx context.Context, opener *stream.Opener, timeout time.Duration, subject string, op operation) (record, error) {
	b, err := s.open(ctx, opener, timeout)
	if err == nil {
		err = s.guard.admit(ctx, b.identity)
	}
	if err != nil {
		return record{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r, err := op(ctx, keyRef{b, s, subject})
	if err == nil && (r.revision > 0 || r.value != nil) {
		s.used.Store(true)
	}
	unanswered := errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, context.DeadlineExceeded)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		s.opened.CompareAndSwap(b, nil)
	} else if unanswered && !s.doubting.Swap(true) {
		go s.doubt(b)
	}
	return r, stream.Explain(err)
}

// doubt asks whether a bucket that does not answer is gone or replaced, which looks like an election.
// Calls go on meanwhile, since the bucket may take writes again before JetStream's API answers.
func (s *Store) doubt(b *bucket) {
	defer s.doubting.Store(false)
	if now, err := s.identify(); errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && now.id != b.identity.id {
		s.opened.CompareAndSwap(b, nil)
	}
}
