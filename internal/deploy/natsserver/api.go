package natsserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/background"
)

// The parts of JetStream's API that nats.go lacks.

const (
	requestTimeout = 2 * time.Second

	// chunkTimeout is how long each step of a copy may take. The last waits for the disk.
	chunkTimeout = 30 * time.Second

	// restoreWait is how long a server keeps a restore open without a chunk.
	restoreWait = 5 * time.Second
)

// A response is one of the server's types for the answers of its API.
type response interface{ ToError() error }

// call makes a request of JetStream's API. With a nil request the message is empty.
func call(ctx context.Context, conn *nats.Conn, subject string, request any, r response) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var data []byte
	if request != nil {
		data, _ = json.Marshal(request) // the server's own types cannot fail
	}
	return exchange(ctx, conn, subject, data, r)
}

// exchange leaves r alone if the answer is empty.
func exchange(ctx context.Context, conn *nats.Conn, subject string, data []byte, r response) error {
	ctx, cancel := context.WithTimeout(ctx, chunkTimeout)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, subject, data)
	if err != nil || len(reply.Data) == 0 {
		return err
	}
	if err := json.Unmarshal(reply.Data, r); err != nil {
		return err
	}
	return r.ToError()
}

// copyStream makes a stream in one JetStream from a snapshot of it in another. Its sequences are kept.
func copyStream(ctx context.Context, from, to *nats.Conn, name string, replicas int) error {
	chunks, err := from.SubscribeSync(from.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = chunks.Unsubscribe() }()
	var snapshot server.JSApiStreamSnapshotResponse
	if err := call(ctx, from, fmt.Sprintf(server.JSApiStreamSnapshotT, name), server.JSApiStreamSnapshotRequest{DeliverSubject: chunks.Subject}, &snapshot); err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	snapshot.Config.Replicas = replicas
	request, _ := json.Marshal(server.JSApiStreamRestoreRequest{Config: *snapshot.Config, State: *snapshot.State}) // cannot fail
	var restore server.JSApiStreamRestoreResponse
	if err = exchange(ctx, to, fmt.Sprintf(server.JSApiStreamRestoreT, name), request, &restore); err != nil {
		return fmt.Errorf("begin to restore: %w", err)
	}
	if err := relay(ctx, chunks, to, restore.DeliverSubject); err != nil {
		// A cluster keeps the name of a stream whose restore failed.
		cleanup := call(context.WithoutCancel(ctx), to, fmt.Sprintf(server.JSApiStreamDeleteT, name), nil, &server.ApiResponse{})
		return fmt.Errorf("restore: %w", errors.Join(err, cleanup))
	}
	return nil
}

// relay passes a snapshot's chunks on to a restore. An empty one is the last.
func relay(ctx context.Context, chunks *nats.Subscription, to *nats.Conn, subject string) error {
	for {
		chunk, err := chunks.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		if cause := chunk.Header.Get("Description"); cause != "" {
			return fmt.Errorf("the snapshot broke off: %s", cause)
		}
		if err := sendChunk(ctx, to, subject, chunk.Data); err != nil || len(chunk.Data) == 0 {
			return err
		}
		_ = chunk.Respond(nil) // the last chunks ask for no answer
	}
}

// sendChunk waits for a restore to listen. Its server's answer can come before word of its subscription does.
func sendChunk(ctx context.Context, to *nats.Conn, subject string, data []byte) error {
	for began := time.Now(); ; {
		err := exchange(ctx, to, subject, data, &server.ApiResponse{})
		if !errors.Is(err, nats.ErrNoResponders) || time.Since(began) > restoreWait || !background.Pause(ctx, 5*time.Millisecond) {
			return err
		}
	}
}
