package keystore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
)

// A new cluster elects a leader, and then one for the stream.
func TestRequestsLostToElectionsDoNotUseUpThePatience(t *testing.T) {
	for _, c := range []struct{ silence, latency time.Duration }{{8 * time.Second, 0}, {16 * time.Second, 0}, {25 * time.Second, 0}, {0, 6 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			cfg, began := Config{Patience: 30 * time.Second}, time.Now()
			cfg.Conn = func() *nats.Conn { return new(nats.Conn) }
			err := cfg.insist(t.Context(), func(ctx context.Context) error {
				var answer <-chan time.Time
				if time.Since(began) >= c.silence {
					answer = time.After(c.latency)
				}
				select {
				case <-answer:
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
			if err != nil {
				t.Errorf("%+v: %v", c, err)
			}
		})
	}
}
