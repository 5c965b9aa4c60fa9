package natspath

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/nats-io/nats.go"
)

// WithinLimit calls subscribe, which makes one subscription on nc, and waits until the server has that.
// It fails if the subscription is one too many. The namespace is a token, and ctx must have a deadline.
//
// The server's refusal names no subject, and stays the connection's last error. So once there has been
// one, only a trial subscription tells whether there is room again.
func WithinLimit(ctx context.Context, nc *nats.Conn, namespace string, subscribe func() error) error {
	old := SubscriptionLimit(nc)
	if old != nil {
		if room, err := hasRoom(ctx, nc, namespace); !room {
			return cmp.Or(err, old)
		}
	}
	if err := subscribe(); err != nil {
		return err
	}
	if err := nc.FlushWithContext(ctx); err != nil || old != nil {
		return err
	}
	return SubscriptionLimit(nc)
}

func hasRoom(ctx context.Context, nc *nats.Conn, namespace string) (bool, error) {
	trial, err := nc.SubscribeSync(namespace + ".all." + linkMailbox + "." + rand.Text())
	if err != nil {
		return false, err
	}
	defer func() { _ = trial.Unsubscribe() }() // fails only if the connection has ended
	if err := cmp.Or(nc.Publish(trial.Subject, nil), nc.FlushWithContext(ctx)); err != nil {
		return false, err
	}
	arrived, _, err := trial.Pending()
	return arrived > 0, err
}
