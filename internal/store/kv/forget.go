package kv

import (
	"context"
	"errors"
	"math"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/store/stream"
)

// operationHeader marks a message that stands for no value, as NATS's tools write to delete a key.
const operationHeader = "KV-Operation"

// Forget removes a key, after which it can be decided anew. Forgetting an unused key is harmless.
func (s *Store) Forget(ctx context.Context, key string) error {
	return s.CompareAndForget(ctx, key, math.MaxUint64)
}

// CompareAndForget is [Store.Forget], but leaves the key alone if it has been written since that revision.
func (s *Store) CompareAndForget(ctx context.Context, key string, revision uint64) error {
	_, err := s.withRetry(ctx, "forget", key, func(ctx context.Context, k keyRef) (record, error) {
		if revision == 0 {
			return record{}, nil
		}
		last, err := k.cover(ctx, revision)
		if err != nil {
			return record{}, err
		}
		// Unlike a deletion, a purge of the stream leaves no marker behind.
		options := []jetstream.StreamPurgeOpt{jetstream.WithPurgeSubject(k.subject)}
		if last < math.MaxUint64 {
			options = append(options, jetstream.WithPurgeSequence(last+1))
		}
		return record{}, k.stream.Purge(ctx, options...)
	})
	return err
}

// cover prepares the purge of a key that is at most at a revision, and returns the revision to purge up to.
//
// A server notes on disk that a message was purged, but not that one was replaced. After a crash a purged
// key therefore holds its last value but one, such as a lease that was then revoked. So a key that has had
// several values gets two markers first, and all that can come back is a marker.
func (k keyRef) cover(ctx context.Context, revision uint64) (uint64, error) {
	m, err := k.stream.GetLastMsgForSubject(ctx, k.subject)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return revision, nil
	case err != nil:
		return 0, err
	case m.Header.Get(operationHeader) != "": // perhaps that of an earlier attempt
	case m.Sequence > revision, m.Header.Get(jetstream.ExpectedLastSubjSeqHeader) == "0":
		return revision, nil
	}
	last := m.Sequence
	for range 2 {
		marker := &nats.Msg{Subject: k.store.cfg.Streams.PublishSubject(k.subject), Header: nats.Header{operationHeader: {"DEL"}}}
		ack, err := k.js.PublishMsg(ctx, marker, jetstream.WithExpectLastSequencePerSubject(last), jetstream.WithRetryAttempts(0))
		if stream.IsPermanent(stream.Explain(err)) {
			break // the store is full, and the purge is the cure
		}
		if err != nil {
			return 0, err
		}
		last = ack.Sequence
	}
	return max(last, revision), nil
}
