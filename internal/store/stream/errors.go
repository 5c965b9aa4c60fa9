package stream

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// ErrNoJetStream means that the server or the account has no JetStream.
var ErrNoJetStream = fault.NoJetStream.New("the NATS server has no JetStream")

// JetStream's error codes that nats.go does not name.
const (
	codeAccountFull    jetstream.ErrorCode = 10002
	codeNoPeers        jetstream.ErrorCode = 10005
	codeNoResources    jetstream.ErrorCode = 10023
	codeMaxStreams     jetstream.ErrorCode = 10027
	codeNoStorage      jetstream.ErrorCode = 10047
	codeMessageSize    jetstream.ErrorCode = 10054
	codeSubjectOverlap jetstream.ErrorCode = 10065
	codeNotClustered   jetstream.ErrorCode = 10074
	codeStoreFailed    jetstream.ErrorCode = 10077
	codeNeedMaxBytes   jetstream.ErrorCode = 10113
	codeNoTier         jetstream.ErrorCode = 10120
	codeMaxStreamBytes jetstream.ErrorCode = 10122
)

func errorCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error as one that another attempt would not cure.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err has the mark of [Permanent].
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// LostRace reports whether a conditional write met another revision than it expected, or another
// write that is still in flight and may yet fail.
func LostRace(err error) bool {
	code := errorCode(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}

// Explain adds the cure to an error that waiting will not end, and marks it [Permanent]. It returns any
// other as it is: an election or a reconnect may be the cause.
func Explain(err error) error {
	if err == nil || IsPermanent(err) {
		return err
	}
	var cure string
	switch code := errorCode(err); {
	case errors.Is(err, nats.ErrMaxPayload):
		return Permanent(fmt.Errorf("%w: raise the NATS server's max_payload", natspath.ErrTooLarge))
	case code == codeMessageSize:
		return Permanent(fmt.Errorf("%w: %w: raise the stream's max_msg_size", natspath.ErrTooLarge, err))
	case code == codeAccountFull:
		cure = "the account's JetStream storage is full: remove data, or raise the account's limits"
	case code == codeNoResources:
		cure = "the server's JetStream storage is full: remove data, or raise its max_file_store"
	case code == codeStoreFailed && strings.Contains(err.Error(), "maximum bytes"):
		cure = "the stream is full: remove data, or raise its max_bytes"
	case code == codeMaxStreams, code == codeNoTier, lacksStorage(err):
		cure = "raise the account's JetStream limits, or the servers'"
	case code == codeSubjectOverlap:
		cure = "narrow the other stream's subjects, or use another namespace"
	default:
		return err
	}
	return Permanent(fmt.Errorf("%w: %s", err, cure))
}

// lacksStorage reports whether a stream was refused for the bytes that it would reserve.
func lacksStorage(err error) bool {
	code := errorCode(err)
	return code == codeNoStorage || code == codeMaxStreamBytes
}
