package natsbus_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func TestMain(m *testing.M) {
	testkit.Parallel(testkit.UnderRace(3, 10)) // the parallel tests wait for elections and timeouts
	goleak.VerifyTestMain(m, natstest.ClusterLeaks()...)
}

// A node is a Bus that records what it receives, loses and logs.
type node struct {
	*natsbus.Bus
	messages chan natsbus.Message
	losses   chan error

	mu  sync.Mutex
	log strings.Builder
}

func (n *node) Receive(m natsbus.Message)       { n.messages <- m }
func (n *node) Lost(_ *natsbus.Link, err error) { n.losses <- err }

func (n *node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *node) logged(text string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Contains(n.log.String(), text)
}

type server interface{ ClientURL() string }

func start(t testing.TB, s server, cfg natsbus.Config, options ...nats.Option) *node {
	t.Helper()
	n := &node{messages: make(chan natsbus.Message, 4096), losses: make(chan error, 256)}
	cfg.Logger = slog.New(slog.NewTextHandler(n, nil))
	n.Bus = open(t, natstest.Connect(t, s, options...), cfg)
	must(n.Listen("", n))
	return n
}

func open(t testing.TB, nc *nats.Conn, cfg natsbus.Config) *natsbus.Bus {
	t.Helper()
	b, err := natsbus.Open(t.Context(), nc, cfg)
	check(t, err)
	t.Cleanup(func() { _ = b.Close(t.Context()) }) // the context has ended, so this does not wait
	return b
}

// receiver is a Handler that ignores losses.
type receiver func(natsbus.Message)

func (f receiver) Receive(m natsbus.Message) { f(m) }
func (receiver) Lost(*natsbus.Link, error)   {}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func next[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(30 * time.Second):
		t.Fatalf("gave up waiting for a %T", v)
	}
	return v
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// exchange sends a message from a to b and waits for it.
func exchange(t testing.TB, a, b *node) natsbus.Message {
	t.Helper()
	check(t, a.Link(b.Self()).Post("box", []byte("hello")))
	m := next(t, b.messages)
	if string(m.Data) != "hello" || m.Link.Peer() != a.Self() {
		t.Fatalf("got %q from %v", m.Data, m.Link.Peer())
	}
	return m
}

func wantLoss(t testing.TB, err error, of natsbus.Node, why natsbus.Reason) {
	t.Helper()
	lost, ok := errors.AsType[*natsbus.LostError](err)
	if !ok || !errors.Is(err, natsbus.ErrNodeLost) || lost.Node != of || lost.Reason != why || !strings.Contains(err.Error(), of.Name) {
		t.Fatalf("got %v, want the loss of %v because %v", err, of, why)
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}
