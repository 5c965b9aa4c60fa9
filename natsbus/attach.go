package natsbus

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// minPayload is the least max_payload that holds every frame without a body.
	minPayload = 512

	// farewell is how long a closing Bus waits for the server to take its goodbyes.
	farewell = 2 * time.Second

	// grace is how long it waits for that although its context has ended.
	grace = 100 * time.Millisecond
)

// attach subscribes, and waits for proof that the connection carries the namespace's subjects.
func (b *Bus) attach(ctx context.Context) error {
	result := make(chan error, 1)
	if err := b.assign(func() { result <- b.greet() }); err != nil {
		return err
	}
	patience := max(link.Patience*b.cfg.DeadAfter, 10*time.Second)
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		return fmt.Errorf("no answer from the NATS server for %v", patience)
	case <-ctx.Done():
		return fmt.Errorf("waiting for the NATS server: %w", ctx.Err())
	}
}

// greet is the writer's part of attach.
func (b *Bus) greet() error {
	_, b.writer.refusal = natspath.Refusal(b.nc, nil)
	sub, err := b.subscribe(b.inbox+">", b.receive)
	if err != nil {
		return err
	}
	sub.SetClosedHandler(func(string) {
		if !b.done.isSet() {
			b.end(link.CutOff, b.connClosed())
		}
	})
	// The links' budget bounds what is pending, and the connection's own limits may be lower.
	if err := sub.SetPendingLimits(-1, 4*link.Budget); err != nil {
		return err
	}
	topic := fmt.Sprintf("%s.all.%s.%016x", b.namespace, linkMailbox, b.self.ID)
	trial, err := b.subscribe(topic, func(*nats.Msg) {})
	if err != nil {
		return err
	}
	defer b.unsubscribe(trial)

	// The server answers in order, so any refusal is known by the time the echo is back.
	echo := frame.Append(nil, &frame.Header{Kind: frame.Echo, Node: b.self.ID}, b.self.Name)
	for wait, back := 10*time.Millisecond, false; !back; wait = min(2*wait, time.Second) {
		b.publish(topic, "", nil)
		b.publish(b.inbox+linkMailbox, "", echo)
		select {
		case <-b.attached.c:
			back = true
		case <-b.done.c:
			return b.connClosed()
		case <-time.After(wait):
		}
		if subject, err := natspath.Refusal(b.nc, b.writer.refusal); strings.HasPrefix(subject, b.namespace+".") {
			return b.needsPermission(err)
		}
		if n := b.nc.MaxPayload(); n > 0 && n < minPayload {
			return fmt.Errorf("the NATS server's max_payload is %d bytes: raise it to %d or more", n, minPayload)
		}
	}
	b.maxPayload.Store(b.nc.MaxPayload())
	return nil
}

func (b *Bus) connClosed() error {
	if err := b.nc.LastError(); err != nil {
		return fmt.Errorf("%w with its NATS connection, whose last error was: %w", ErrClosed, err)
	}
	return fmt.Errorf("%w with its NATS connection", ErrClosed)
}

func (b *Bus) needsPermission(err error) error {
	return fmt.Errorf("%w: allow this user to publish and subscribe to %q", err, b.namespace+".>")
}

// Close waits until what was sent is acknowledged or its link is lost, tells the other nodes, and
// detaches. From its start, sending fails with [ErrClosed]. If ctx ends first, Close drops what is
// left, detaches all the same, and returns the context's error. It must not be called by a Handler.
// Closing twice is harmless.
func (b *Bus) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closing = true
	b.endpoint.Flush()
	b.unlock()

	var err error
	select {
	case <-b.drained.c:
	case <-ctx.Done():
		if !b.drained.isSet() {
			err = fmt.Errorf("close bus: messages are still unacknowledged: %w", ctx.Err())
		}
	}
	b.end(link.Closed, ErrClosed)
	b.awaitStop(ctx)
	return err
}

// end loses every link and stops the Bus's goroutines, unless that has been done.
func (b *Bus) end(why link.Reason, err error) {
	b.mu.Lock()
	defer b.unlock()
	if b.ended == nil {
		b.ended = err
		b.endpoint.LoseAll(why)
		b.collectLosses(err)
		b.done.set()
	}
}

// awaitStop waits for the Bus's goroutines, but not for a writer that is stuck in the connection.
func (b *Bus) awaitStop(ctx context.Context) {
	select {
	case <-b.stopped.c:
	case <-time.After(farewell + grace):
	case <-ctx.Done():
		select {
		case <-b.stopped.c:
		case <-time.After(grace):
		}
	}
}
