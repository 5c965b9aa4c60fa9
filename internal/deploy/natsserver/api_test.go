package natsserver

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
)

func TestAChunkWaitsForItsRestoreToListen(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Logger: slog.New(slog.DiscardHandler)})
	conn, err := nats.Connect("", nats.InProcessServer(s))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	sent := make(chan error, 1)
	go func() { sent <- sendChunk(t.Context(), conn, "restore", []byte("chunk")) }()
	natstest.Eventually(t, "word that nobody listens", func() bool { return conn.Stats().InMsgs > 0 })
	if _, err := conn.Subscribe("restore", func(m *nats.Msg) { _ = m.Respond(nil) }); err != nil {
		t.Fatal(err)
	}
	if err := <-sent; err != nil {
		t.Error(err)
	}
}
