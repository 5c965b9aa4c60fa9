// Package keystore keeps the records and hints of one set of durable actors, in a JetStream stream.
//
// It owns the stream's name, settings and subjects, which are a stored format:
//
//	<namespace>.state.<set>.key.<x>.<y>.<key>
//	<namespace>.state.<set>.hint.<x>.<y>.<hour>.<due>.<id>.<key>
//	<namespace>.state.<set>.scan
//
// x and y are the first hexadecimal digits of the key's hash. It may import package stream, the transport
// and the layers below that.
package keystore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// reserve is the stream's max_bytes in an account that demands one.
	reserve = 1 << 30

	// headerRoom is what a write's headers take of max_payload.
	headerRoom = 256

	// format numbers the subjects, in the stream's metadata. A server before 2.10 keeps none, so none means 1.
	formatKey = "troupe.format"
	format    = "1"
)

// ErrNoSet means that a set has no stream.
var ErrNoSet = errors.New("nothing is stored for the set")

// Config is what a Store needs from its node.
type Config struct {
	stream.Config
	Namespace string
	Patience  time.Duration // for which a call that takes a context goes on trying
}

// A Store is one node's client of a set's stream. It is safe for concurrent use.
type Store struct {
	cfg    Config
	client *stream.Client
	set    string
	name   string // the stream's
	prefix string // of its subjects, with the last dot

	pipe pipe
}

// New returns a Store. It does no I/O. [Store.Close] must follow if any method that takes a func is called.
func New(cfg Config, set string) *Store {
	s := &Store{cfg: cfg, client: stream.NewClient(cfg.Config), set: set, name: streamName(cfg.Namespace, set)}
	s.prefix = root(cfg.Namespace) + token(set) + "."
	s.pipe.store = s
	return s
}

func token(s string) string        { return string(natspath.AppendEscaped(nil, s, '%')) }
func root(namespace string) string { return token(namespace) + ".state." }

func isPlain(name string) bool {
	return name != "" && len(name) <= 48 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// streamName shows the names if they are safe in that of a folder on any system, and else their hash.
func streamName(namespace, set string) string {
	if isPlain(namespace) && isPlain(set) {
		return "troupe-" + namespace + "_" + set
	}
	sum := sha256.Sum256([]byte(token(namespace) + "." + token(set)))
	return fmt.Sprintf("troupe_%x", sum[:16])
}

// Stream returns the name of the set's stream.
func (s *Store) Stream() string { return s.name }

// RecordSize returns the most bytes that a record can have.
func (s *Store) RecordSize() int { return int(s.cfg.Conn().MaxPayload()) - headerRoom }

const hexDigits = "0123456789abcdef"

func (s *Store) appendGroup(b []byte, kind, key string) []byte {
	h := record.Hash(key)
	return append(append(append(b, s.prefix...), kind...), '.', hexDigits[h>>28], '.', hexDigits[h>>24&15], '.')
}

// Subject returns that of a key's record.
func (s *Store) Subject(key string) string {
	return string(natspath.AppendEscaped(s.appendGroup(make([]byte, 0, 128), "key", key), key, '%'))
}

func (s *Store) hintSubject(key string, h record.Hint) string {
	b := strconv.AppendInt(s.appendGroup(make([]byte, 0, 128), "hint", key), HourOf(h.Due), 10)
	b = strconv.AppendInt(append(b, '.'), int64(h.Due), 10)
	b = strconv.AppendUint(append(b, '.'), h.ID, 16)
	return string(natspath.AppendEscaped(append(b, '.'), key, '%'))
}

// insist repeats an attempt until it succeeds or fails for good. A request that meets an election is
// never answered, so the attempts start short. They grow by only a second, or one such request could
// take half of the patience. The last may take that long, for an answer that is merely slow.
func (cfg *Config) insist(ctx context.Context, attempt func(context.Context) error) error {
	giveUp := time.Now().Add(cfg.Patience)
	for timeout := time.Second; ; {
		if timeout >= time.Until(giveUp) {
			timeout = max(timeout, cfg.Patience/2)
		}
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := stream.Explain(attempt(limited))
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			timeout += time.Second
			if _, refusal := natspath.Refusal(cfg.Conn(), nil); refusal != nil {
				err = fmt.Errorf("%w: see that this user has the permissions in docs/servers.md", refusal)
			}
		}
		switch {
		case err == nil || stream.IsPermanent(err) || errors.Is(err, nats.ErrConnectionClosed):
			return err
		case time.Now().After(giveUp):
			return fmt.Errorf("JetStream was unavailable for %v: check that most of its servers are up, or all if the cluster is new: %w", cfg.Patience, err)
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w (last attempt: %s)", ctx.Err(), err.Error())
		}
	}
}

// Open finds or makes the stream.
func (s *Store) Open(ctx context.Context) error {
	if stream.Temporary(s.cfg.Conn()) {
		return errors.New("this node's own store is temporary, and would lose the actors' state: set StoreDir (TROUPE_STORE) to a folder")
	}
	if s.cfg.Domain == "" && strings.HasPrefix(s.cfg.Conn().ConnectedServerName(), stream.TemporaryPrefix) {
		s.cfg.Warn("the NATS server's store is temporary, so durable actors lose their state when it ends: start it with StoreDir (TROUPE_STORE)", "set", s.set)
	}
	opener := s.client.Opener(jetstream.StreamConfig{
		Name:              s.name,
		Description:       "troupe's durable actors",
		Metadata:          map[string]string{formatKey: format},
		Subjects:          []string{s.prefix + ">"},
		Storage:           jetstream.FileStorage,
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,

		AllowAtomicPublish: true, // which a server before 2.12 ignores
	}, reserve)
	return s.cfg.insist(ctx, func(ctx context.Context) error {
		js, err := s.client.JetStream()
		if err != nil {
			return stream.Permanent(err)
		}
		found, _, err := opener.Open(ctx, js)
		if err != nil {
			return err
		}
		info := found.CachedInfo()
		c := info.Config
		if stored, ok := c.Metadata[formatKey]; ok && stored != format {
			return stream.Permanent(fmt.Errorf("the stream %s has format %.20q, and this release reads format %s: run a later one", s.name, stored, format))
		}
		if c.Storage != jetstream.FileStorage || c.MaxAge != 0 || c.Retention != jetstream.LimitsPolicy || c.MaxMsgsPerSubject != 1 ||
			c.Discard != jetstream.DiscardNew || c.DiscardNewPerSubject {
			return stream.Permanent(fmt.Errorf("the stream %s could forget a record: give it file storage, no max age, "+
				"one message for each subject, and the discard policy new", s.name))
		}
		s.pipe.allowBatches(c.AllowAtomicPublish && c.Replicas == 1)
		return nil
	})
}

func (s *Store) noSet() error {
	return stream.Permanent(fmt.Errorf("%w %.80q: there is no stream %s: restore it, or spawn the set again to start empty", ErrNoSet, s.set, s.name))
}

// withJetStream is insist for a call of the API that needs the stream.
func (s *Store) withJetStream(ctx context.Context, f func(context.Context, jetstream.JetStream) error) error {
	return s.cfg.insist(ctx, func(ctx context.Context) error {
		js, err := s.client.JetStream()
		if err == nil {
			err = f(ctx, js)
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return s.noSet()
		}
		return err
	})
}

// Exists returns nil if the set has a stream, and [ErrNoSet] if it has none.
func (s *Store) Exists(ctx context.Context) error {
	return s.withJetStream(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.Stream(ctx, s.name)
		return err
	})
}

// Delete removes the stream, and so all that is stored for the set.
func (s *Store) Delete(ctx context.Context) error {
	return s.withJetStream(ctx, func(ctx context.Context, js jetstream.JetStream) error { return js.DeleteStream(ctx, s.name) })
}
