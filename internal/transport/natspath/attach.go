package natspath

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/mux"
)

// Attach subscribes, and waits for proof that the connection carries the namespace's subjects.
func (p *Path) Attach(ctx context.Context) error {
	result := make(chan error, 1)
	if err := p.mux.Do(func() { result <- p.handshake() }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-time.After(p.cfg.AttachTimeout):
		return fmt.Errorf("no answer from the NATS server for %v", p.cfg.AttachTimeout)
	case <-ctx.Done():
		return fmt.Errorf("waiting for the NATS server: %w", ctx.Err())
	}
}

// handshake is the writer's part of Attach.
func (p *Path) handshake() error {
	nc := p.Conn()
	_, p.lastRefusal = Refusal(nc, nil)
	wasAtLimit := SubscriptionLimit(nc) != nil
	if err := p.subscribe(&subscription{subject: p.inbox + ">", handler: p.receive, inbox: true}); err != nil {
		return err
	}
	topic := fmt.Sprintf("%s.all.%s.%016x", p.cfg.Namespace, linkMailbox, p.self.ID)
	trial := &subscription{subject: topic, handler: func(*nats.Msg) {}}
	if err := p.subscribe(trial); err != nil {
		return err
	}
	defer p.unsubscribe(trial)

	// The server answers in order, so any refusal is known by the time the echo is back.
	echo := frame.Append(nil, &frame.Header{Kind: frame.Echo, Node: p.self.ID}, p.self.Name)
	for wait, back := 10*time.Millisecond, false; !back; wait = min(2*wait, time.Second) {
		p.publish(topic, "", nil)
		p.publish(p.inbox+linkMailbox, "", echo)
		select {
		case <-p.echoed:
			back = true
		case <-p.mux.Done():
			return p.connClosed()
		case <-time.After(wait):
		}
		if subject, err := Refusal(nc, p.lastRefusal); strings.HasPrefix(subject, p.cfg.Namespace+".") {
			return p.needsPermission(err)
		}
		if err := SubscriptionLimit(nc); err != nil && !wasAtLimit {
			return err
		}
		if n := nc.MaxPayload(); n > 0 && n < minPayload {
			return fmt.Errorf("the NATS server's max_payload is %d bytes: raise it to %d or more", n, minPayload)
		}
	}
	p.maxPayload.Store(nc.MaxPayload())
	return nil
}

func (p *Path) connClosed() error {
	if err := p.Conn().LastError(); err != nil {
		return fmt.Errorf("%w with its NATS connection, whose last error was: %w", mux.ErrClosed, err)
	}
	return fmt.Errorf("%w with its NATS connection", mux.ErrClosed)
}
