package inventory

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/natsbus"
)

// SetConfig is for a tool that looks at the durable sets of a bus's namespace.
func SetConfig(bus *natsbus.Bus) keystore.Config {
	cfg := bus.Config()
	return keystore.Config{
		Config:    stream.Config{Conn: bus.Conn, Domain: cfg.JetStreamDomain, Warn: cfg.Logger.Warn},
		Namespace: cfg.Namespace, Patience: 15 * time.Second,
	}
}

// setItems gives up soon, since a user who has only pools may not be allowed to list streams.
func setItems(ctx context.Context, q Query) (items []*Item, _ error) {
	listing, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	sets, err := keystore.Sets(listing, SetConfig(q.Bus))
	if err != nil && ctx.Err() == nil {
		q.Bus.Config().Logger.Warn("durable sets are left out, since they cannot be listed", "error", err)
	}
	for _, s := range sets {
		if q.Name == "" || s.Name == q.Name {
			items = append(items, &Item{Kind: "set", Name: s.Name, Messages: int(s.Messages), Bytes: int(s.Bytes), State: Kept, Detail: "see troupe keys"})
		}
	}
	return items, ctx.Err()
}
