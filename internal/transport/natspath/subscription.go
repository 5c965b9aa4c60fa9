package natspath

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/link"
)

// A subscription outlasts the connection that it is made on. Only the writer uses it.
type subscription struct {
	subject string
	handler nats.MsgHandler
	inbox   bool // it takes the node's frames

	nats *nats.Subscription
}

// subscribe makes s on the present connection.
func (p *Path) subscribe(s *subscription) (err error) {
	if s.nats, err = p.Conn().Subscribe(s.subject, s.handler); err != nil {
		return err
	}
	p.subs[s] = struct{}{}
	if !s.inbox {
		return nil
	}
	s.nats.SetClosedHandler(func(string) { p.connectionEnded() })
	// The links' budget bounds what is pending, and the connection's own limits may be lower.
	return s.nats.SetPendingLimits(-1, 4*link.Budget)
}

func (p *Path) unsubscribe(s *subscription) {
	if s.nats != nil {
		delete(p.subs, s)
		_ = s.nats.Unsubscribe() // fails only if the subscription has ended already
	}
}

// confirm returns an error if the server has refused sub as one too many. The refusal names no subject,
// and may be an old one or the program's own, so an empty message to the subject settles it.
func (p *Path) confirm(nc *nats.Conn, sub *nats.Subscription) error {
	ctx, cancel := context.WithTimeout(context.Background(), p.cfg.AttachTimeout)
	defer cancel()
	go func() {
		select {
		case <-p.mux.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	if nc.FlushWithContext(ctx) != nil {
		return nil //nolint:nilerr // The connection is down, and has refused nothing.
	}
	limit, reconnects := SubscriptionLimit(nc), nc.Stats().Reconnects
	if limit == nil || nc.Publish(sub.Subject, nil) != nil || nc.FlushWithContext(ctx) != nil {
		return nil //nolint:nilerr // Likewise.
	}
	if most, _, err := sub.MaxPending(); err == nil && most == 0 && nc.Stats().Reconnects == reconnects {
		return fmt.Errorf("subscribe to %s: %w", sub.Subject, limit)
	}
	return nil
}
