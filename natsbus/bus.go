package natsbus

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// The least times that a Bus waits for NATS, however short DeadAfter is.
const (
	minAttachTimeout  = 10 * time.Second
	minArbiterTimeout = 30 * time.Second // outlasts several elections
)

// A Bus is one process's attachment to NATS: a node. It is safe for concurrent use.
type Bus struct {
	cfg       Config
	self      Node
	namespace string // as a token
	log       throttledLog

	mux     *mux.Mux
	path    *natspath.Path
	arbiter *kv.Store
}

// Open attaches to nc, and returns once a message to itself has come back. It fails if the connection's
// permissions or its NoEcho option prevent that. The connection stays the caller's: its handlers and
// options are left as they are, and Close leaves it open.
func Open(ctx context.Context, nc *nats.Conn, cfg Config) (*Bus, error) {
	if nc == nil {
		return nil, errors.New("open bus: the NATS connection is nil")
	}
	if nc.Opts.NoEcho {
		return nil, errors.New("open bus: a node must hear its own heartbeats: connect without nats.NoEcho")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("open bus: %w", err)
	}
	b := newBus(nc, cfg)
	b.mux.Start(b.path)
	err := b.path.Attach(ctx)
	if err == nil && cfg.Direct {
		err = b.listenDirect(ctx)
	}
	if err != nil {
		_ = b.mux.Close(ctx) // nothing was sent, so nothing is unacknowledged
		return nil, fmt.Errorf("open bus: %w", err)
	}
	return b, nil
}

func newBus(nc *nats.Conn, cfg Config) *Bus {
	b := &Bus{
		cfg:       cfg,
		self:      Node{cfg.Node, rand.Uint64() | 1},
		namespace: string(natspath.AppendEscaped(nil, cfg.Namespace, '%')),
		log:       throttledLog{logger: cfg.Logger.With("node", cfg.Node), interval: cfg.DeadAfter},
	}
	b.mux = mux.New(mux.Config{
		Self:      link.Peer(b.self),
		DeadAfter: cfg.DeadAfter,
		Logger:    b.log.logger,
		Warn:      b.log.warn,
		CheckSize: b.CheckSize,
		LossError: b.lossError,
	})
	b.path = natspath.New(nc, b.mux, natspath.Config{
		Namespace:     b.namespace,
		AttachTimeout: max(link.Patience*cfg.DeadAfter, minAttachTimeout),
		Warn:          b.log.warn,
	})
	b.arbiter = kv.New(kv.Config{
		Conn:      b.Conn,
		Streams:   stream.NewClient(stream.Config{Conn: b.Conn, Domain: cfg.JetStreamDomain, Warn: b.log.warn}),
		Topics:    b.path,
		Self:      b.self.ID,
		Namespace: b.namespace,
		Timeout:   max(link.Patience*cfg.DeadAfter, minArbiterTimeout),
		SelfLink:  func() kv.Link { return b.Link(b.self) },
		Closed:    b.mux.Done(),
		Warn:      b.log.warn,
	})
	return b
}

// Self returns this node.
func (b *Bus) Self() Node { return b.self }

// Config returns the configuration, with its defaults filled in.
func (b *Bus) Config() Config { return b.cfg }

// Conn returns the connection that was given to [Open]. If the server has closed that because its
// max_payload was lowered, Conn returns the one that the Bus has made in its place, and will close.
func (b *Bus) Conn() *nats.Conn { return b.path.Conn() }

// Close waits until what was sent is acknowledged or its link is lost, tells the other nodes, and
// detaches. From its start, sending fails with [ErrClosed]. If ctx ends first, Close drops what is
// left, detaches all the same, and returns the context's error. It must not be called by a Handler.
// Closing twice is harmless.
func (b *Bus) Close(ctx context.Context) error { return b.mux.Close(ctx) }
