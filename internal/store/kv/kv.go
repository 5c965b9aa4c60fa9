// Package kv is compare-and-swap on a JetStream key-value bucket, which it makes on first use.
//
// It owns the bucket's name, settings and identity, the stored form of keys and values, and the retries
// that wait out elections and reconnects. It may import stream, the transport and the layers below that.
package kv

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/link"
)

// ErrConflict means that [Store.CompareAndSwap] found another revision than it was given.
var ErrConflict = fault.Conflict.New("the key has changed")

// Config is what a Store needs from its node. Every field must be set.
type Config struct {
	Conn      func() *nats.Conn // the node's present connection
	Streams   *stream.Client
	Topics    Topics
	Self      uint64        // the node's ID
	Namespace string        // as a token of a subject
	Timeout   time.Duration // how long one call goes on trying

	// SelfLink returns the node's link to itself. A call watches it, and gives up once it is lost.
	SelfLink func() Link

	// Closed is closed when the node has ended, and its links with it.
	Closed <-chan struct{}

	// Warn is told of trouble that no call returns.
	Warn func(message string, args ...any)
}

// Topics are a node's announcements, as package natspath has them.
type Topics interface {
	Announce(topic string, data []byte) error
	SubscribeAndWait(topic string, f func(from link.Peer, data []byte)) (stop func(), err error)
	HasSubscribers(topic string, wait time.Duration) bool
}

// A Link tells whether NATS still carries a node's messages, for as long as it is watched.
type Link interface {
	Watch() (stop func())
	Err() error
}

// A Store is one node's client of its namespace's bucket. A key is any text. It is safe for concurrent use.
type Store struct {
	cfg  Config
	name string // the bucket's

	opened   atomic.Pointer[bucket]
	doubting atomic.Bool // it is being asked whether the bucket still exists
	guard    guard
	used     atomic.Bool // a write has been seen in the bucket, so an empty one is another
}

// New returns a Store. It does no I/O, so a node that never calls the Store needs no JetStream.
func New(cfg Config) *Store {
	s := &Store{cfg: cfg, name: bucketName(cfg.Namespace)}
	s.guard = guard{store: s, admitted: make(chan struct{})}
	return s
}

// Bucket returns the name of the bucket.
func (s *Store) Bucket() string { return s.name }

// Decide stores a proposal unless the key holds a value, and returns what the key then holds. If it
// fails, the proposal may yet have been stored, and it is safe to call it again.
func (s *Store) Decide(ctx context.Context, key string, proposal []byte) ([]byte, error) {
	mine, data := newRecord(proposal)
	var revision uint64
	winner, err := s.withRetry(ctx, "decide", key, func(ctx context.Context, k keyRef) (record, error) {
		_, err := k.put(ctx, revision, data)
		if !stream.LostRace(err) {
			return mine, err
		}
		// The write that won may still be in flight, and may yet fail.
		stored, readErr := k.get(ctx)
		if readErr != nil || stored.value != nil {
			return stored, readErr
		}
		revision = stored.revision
		return record{}, err
	})
	return winner.value, err
}

// Load reads a key from a leader that most replicas follow. If the key holds nothing, the value is nil.
// Either way the revision is the one to give to [Store.CompareAndSwap].
func (s *Store) Load(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	stored, err := s.withRetry(ctx, "load", key, func(ctx context.Context, k keyRef) (record, error) {
		return k.get(ctx)
	})
	return stored.value, stored.revision, err
}

// CompareAndSwap stores a value if the key is still at a revision, which is 0 for an unused key, and
// returns the new, higher one. It fails with [ErrConflict] if the key holds another's write; that may
// have replaced this one. After any other error the value may be stored, or come to be.
func (s *Store) CompareAndSwap(ctx context.Context, key string, revision uint64, value []byte) (uint64, error) {
	mine, data := newRecord(value)
	stored, err := s.withRetry(ctx, "swap", key, func(ctx context.Context, k keyRef) (record, error) {
		next, err := k.put(ctx, revision, data)
		if !stream.LostRace(err) {
			return record{revision: next}, err
		}
		stored, readErr := k.get(ctx)
		switch {
		case readErr != nil, stored.write == mine.write: // an earlier attempt, whose answer was lost
			return stored, readErr
		case stored.revision == revision: // the write that won is in flight, and may yet fail
			return record{}, err
		}
		return record{}, stream.Permanent(fmt.Errorf("%w: it is at revision %d, not %d", ErrConflict, stored.revision, revision))
	})
	return stored.revision, err
}
