package natsbus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// recordVersion is the first byte of every stored value. A random number for the write follows, by
// which a writer that got no answer knows its own record, and then the caller's bytes.
const recordVersion = 1

// A record is what a key holds. That of an unused key is zero.
type record struct {
	revision uint64
	write    uint64
	value    []byte // nil only if the key holds nothing
}

// Decide proposes a value for a key, and returns the first proposal that any node of the namespace
// stored there. A key is any text. If Decide fails, the proposal may yet have been stored, and it is
// safe to call it again.
//
// The calls that take a key use the arbiter, a JetStream key-value bucket that is made on first use.
// They wait out elections and reconnects, and fail with [ErrNoJetStream] if the server has none.
func (b *Bus) Decide(ctx context.Context, key string, proposal []byte) ([]byte, error) {
	mine, data := newRecord(proposal)
	var revision uint64
	winner, err := b.consult(ctx, "decide", key, func(ctx context.Context, s shelf) (record, error) {
		_, err := s.put(ctx, revision, data)
		if !lostRace(err) {
			return mine, err
		}
		// The write that won may still be in flight, and may yet fail.
		stored, readErr := s.get(ctx)
		if readErr != nil || stored.value != nil {
			return stored, readErr
		}
		revision = stored.revision
		return record{}, err
	})
	return winner.value, err
}

// Forget removes a key, after which it can be decided anew. Forgetting an unused key is harmless.
func (b *Bus) Forget(ctx context.Context, key string) error {
	_, err := b.consult(ctx, "forget", key, func(ctx context.Context, s shelf) (record, error) {
		// Unlike a deletion, a purge of the stream leaves no marker behind.
		return record{}, s.stream.Purge(ctx, jetstream.WithPurgeSubject(s.subject))
	})
	return err
}

// CompareAndForget is [Bus.Forget], but leaves the key alone if it has been written since that revision.
func (b *Bus) CompareAndForget(ctx context.Context, key string, revision uint64) error {
	_, err := b.consult(ctx, "forget", key, func(ctx context.Context, s shelf) (record, error) {
		if revision == 0 {
			return record{}, nil
		}
		return record{}, s.stream.Purge(ctx, jetstream.WithPurgeSubject(s.subject), jetstream.WithPurgeSequence(revision+1))
	})
	return err
}

// Load reads a key from the arbiter's leader. If the key holds nothing, the value is nil. Either way
// the revision is the one to give to [Bus.CompareAndSwap].
func (b *Bus) Load(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	stored, err := b.consult(ctx, "load", key, func(ctx context.Context, s shelf) (record, error) {
		return s.get(ctx)
	})
	return stored.value, stored.revision, err
}

// CompareAndSwap stores a value if the key is still at a revision, which is 0 for an unused key, and
// returns the new, higher one. It fails with [ErrConflict] if the key holds another's write; that may
// have replaced this one. After any other error the value may be stored, or come to be.
func (b *Bus) CompareAndSwap(ctx context.Context, key string, revision uint64, value []byte) (uint64, error) {
	mine, data := newRecord(value)
	stored, err := b.consult(ctx, "swap", key, func(ctx context.Context, s shelf) (record, error) {
		next, err := s.put(ctx, revision, data)
		if !lostRace(err) {
			return record{revision: next}, err
		}
		stored, readErr := s.get(ctx)
		switch {
		case readErr != nil, stored.write == mine.write: // an earlier attempt, whose answer was lost
			return stored, readErr
		case stored.revision == revision: // the write that won is in flight, and may yet fail
			return record{}, err
		}
		return record{}, final{fmt.Errorf("%w: it is at revision %d, not %d", ErrConflict, stored.revision, revision)}
	})
	return stored.revision, err
}

// newRecord returns a record with a copy of value, and its stored form.
func newRecord(value []byte) (record, []byte) {
	r := record{write: rand.Uint64() | 1, value: append([]byte{}, value...)}
	return r, append(wire.AppendID([]byte{recordVersion}, r.write), value...)
}

// A shelf is one key's place in the bucket.
type shelf struct {
	bucket
	subject string
}

func (s shelf) put(ctx context.Context, revision uint64, data []byte) (uint64, error) {
	ack, err := s.js.Publish(ctx, s.subject, data, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0))
	if errors.Is(err, nats.ErrMaxPayload) {
		return 0, final{fmt.Errorf("%w: %d bytes: raise the NATS server's max_payload", ErrTooLarge, len(data))}
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

func (s shelf) get(ctx context.Context) (record, error) {
	m, err := s.stream.GetLastMsgForSubject(ctx, s.subject)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return record{}, nil
	case err != nil:
		return record{}, err
	case m.Header.Get("KV-Operation") != "": // deleted with a tool
		return record{revision: m.Sequence}, nil
	}
	r := wire.Read(m.Data)
	version, write, value := r.Byte(), r.ID(), r.Rest()
	if r.Err() != nil || version != recordVersion {
		return record{}, final{fmt.Errorf("the stored value has format %d, and this node reads %d: build every node with the same release", version, recordVersion)}
	}
	return record{revision: m.Sequence, write: write, value: bytes.Clone(value)}, nil
}

func lostRace(err error) bool {
	code := errorCode(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}

func errorCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}
