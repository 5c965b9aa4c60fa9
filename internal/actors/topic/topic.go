// Package topic sends and receives the NATS messages of "<namespace>.topic.<name>". It owns the subjects and
// the subscriptions, and knows nothing of bodies or actors. It may import natsbus, the layers below
// that, and package background.
package topic

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/natspath"
	"github.com/troupe/troupe/natsbus"
)

// A Client is one node's way to all topics.
type Client struct {
	bus        *natsbus.Bus
	publishing chan struct{} // holds an element while a message is given to the connection
	ctx        context.Context
	cancel     context.CancelFunc
}

// NewClient does no I/O.
func NewClient(bus *natsbus.Bus) *Client {
	c := &Client{bus: bus, publishing: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close ends all subscriptions, and fails further calls. It does not block.
func (c *Client) Close() { c.cancel() }

// Subject returns the subject of a topic.
func (c *Client) Subject(name string) (string, error) {
	namespace, err := natsbus.Token(c.bus.Config().Namespace)
	if err != nil {
		return "", err
	}
	token, err := natsbus.Token(name)
	return namespace + ".topic." + token, err
}

func (c *Client) check(ctx context.Context) error {
	if c.ctx.Err() != nil {
		return natsbus.ErrClosed
	}
	return ctx.Err()
}

// Publish gives a message to the connection, which blocks if the server has stopped reading. If ctx
// ends meanwhile the message may still be sent, and then before any later one.
func (c *Client) Publish(ctx context.Context, m *nats.Msg) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	select {
	case c.publishing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	conn := c.bus.Conn()
	return background.Call(ctx, func() error {
		defer func() { <-c.publishing }()
		err := conn.PublishMsg(m)
		if errors.Is(err, nats.ErrMaxPayload) {
			return fmt.Errorf("%w: %d bytes, and the NATS server's max_payload is %d", natsbus.ErrTooLarge, len(m.Data), conn.MaxPayload())
		}
		return err
	})
}

// A Receiver takes the messages of a subscription, one at a time.
type Receiver interface {
	// Receive gets a context that ends with the subscription.
	Receive(ctx context.Context, m *nats.Msg)

	// Missed counts messages that the connection dropped, because Receive had fallen behind.
	Missed(messages int)
}

// Subscribe returns once the server has the subscription. ctx bounds only that. stop does not block.
func (c *Client) Subscribe(ctx context.Context, subject string, r Receiver) (stop func(), err error) {
	if err := c.check(ctx); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(c.ctx)
	conn := c.bus.Conn()
	err = background.Call(ctx, func() error {
		flushing, cancel := context.WithTimeout(life, link.Patience*c.bus.Config().DeadAfter)
		defer cancel()
		old := conn.LastError()
		namespace, _, _ := strings.Cut(subject, ".")
		err := natspath.WithinLimit(flushing, conn, namespace, func() error {
			sub, err := natspath.Stand(c.bus.Conn, func(conn *nats.Conn) (*nats.Subscription, error) {
				return conn.Subscribe(subject, deliverTo(life, r))
			})
			if err == nil {
				context.AfterFunc(life, func() { _ = sub.Unsubscribe() }) // fails only if the connection has ended
			}
			return err
		})
		if refused, refusal := natspath.Refusal(conn, old); refused == subject {
			return refusal
		}
		return err
	})
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// deliverTo returns the handler of one NATS subscription.
func deliverTo(life context.Context, r Receiver) nats.MsgHandler {
	reported := 0
	return func(m *nats.Msg) {
		if life.Err() != nil {
			return
		}
		r.Receive(life, m)
		if dropped, _ := m.Sub.Dropped(); dropped > reported { // fails only if the subscription has ended
			r.Missed(dropped - reported)
			reported = dropped
		}
	}
}
