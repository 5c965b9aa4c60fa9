package kv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var errTwoLeaders = errors.New("two servers answered as the bucket's leader, and they differ")

// last returns the key's message.
//
// A leader that is cut off from most replicas answers reads for ten seconds, from what it last knew. When the
// cut heals it still does for a moment, beside the new leader, and its answer may be the first. So in a cluster
// a read lies between two confirmations, and all answers that have come by the second must agree.
func (k keyRef) last(ctx context.Context) (*jetstream.RawStreamMsg, error) {
	if !k.clustered {
		return k.stream.GetLastMsgForSubject(ctx, k.subject)
	}
	if err := k.confirmLeader(ctx); err != nil {
		return nil, err
	}
	nc := k.js.Conn()
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Unsubscribe() }() // fails only with the connection

	request, err := json.Marshal(map[string]string{"last_by_subj": k.subject})
	if err == nil {
		err = nc.PublishRequest(k.store.cfg.Streams.APIPrefix()+"STREAM.MSG.GET.KV_"+k.store.name, answers.Subject, request)
	}
	if err == nil {
		err = k.confirmLeader(ctx)
	}
	if err != nil {
		return nil, err
	}
	answer, err := agreedAnswer(ctx, answers)
	if err != nil {
		return nil, err
	}
	return parseMessage(answer)
}

// confirmLeader returns once the bucket's leader has heard from most replicas. A purge goes through their log
// as a write does, and one of a subject that no key has stores nothing, so it also works in a full account.
func (k keyRef) confirmLeader(ctx context.Context) error {
	if !k.clustered {
		return nil
	}
	return k.stream.Purge(ctx, jetstream.WithPurgeSubject("$KV."+k.store.name+".="))
}

// agreedAnswer waits for an answer, and compares it with any others that have come.
func agreedAnswer(ctx context.Context, answers *nats.Subscription) ([]byte, error) {
	var agreed []byte
	for pending := 1; pending > 0; {
		m, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			return nil, err
		}
		if agreed != nil && !bytes.Equal(m.Data, agreed) {
			return nil, errTwoLeaders
		}
		agreed = m.Data
		if pending, _, err = answers.Pending(); err != nil {
			return nil, err
		}
	}
	return agreed, nil
}

// parseMessage reads JetStream's answer to a request for a message.
func parseMessage(answer []byte) (*jetstream.RawStreamMsg, error) {
	var parsed struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Sequence uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Data     []byte `json:"data"`
		} `json:"message"`
	}
	err := json.Unmarshal(answer, &parsed)
	switch {
	case parsed.Error != nil:
		return nil, parsed.Error
	case err != nil || parsed.Message.Sequence == 0:
		return nil, jetstream.ErrInvalidJetStreamResponse
	}
	m := &jetstream.RawStreamMsg{Sequence: parsed.Message.Sequence, Data: parsed.Message.Data}
	if len(parsed.Message.Header) > 0 {
		m.Header, err = nats.DecodeHeadersMsg(parsed.Message.Header)
	}
	return m, err
}
