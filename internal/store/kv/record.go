package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/store/stream"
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

// newRecord returns a record with a copy of value, and its stored form.
func newRecord(value []byte) (record, []byte) {
	r := record{write: rand.Uint64() | 1, value: append([]byte{}, value...)}
	return r, append(wire.AppendID([]byte{recordVersion}, r.write), value...)
}

// A keyRef is one key's place in the bucket.
type keyRef struct {
	*bucket
	store   *Store
	subject string
}

func (k keyRef) put(ctx context.Context, revision uint64, data []byte) (uint64, error) {
	ack, err := k.js.Publish(ctx, k.store.cfg.Streams.PublishSubject(k.subject), data, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0))
	if errors.Is(err, nats.ErrMaxPayload) {
		return 0, fmt.Errorf("a value of %d bytes: %w", len(data), stream.Explain(err))
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

func (k keyRef) get(ctx context.Context) (record, error) {
	m, err := k.last(ctx)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return record{}, nil
	case err != nil:
		return record{}, err
	case m.Header.Get(operationHeader) != "":
		return record{revision: m.Sequence}, nil
	}
	r := wire.Read(m.Data)
	version, write, value := r.Byte(), r.ID(), r.Rest()
	if r.Err() != nil || version != recordVersion {
		return record{}, stream.Permanent(fmt.Errorf("the stored value has format %d, and this node reads %d: build every node with the same release", version, recordVersion))
	}
	return record{revision: m.Sequence, write: write, value: bytes.Clone(value)}, nil
}
