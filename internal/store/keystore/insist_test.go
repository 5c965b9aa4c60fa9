package keystore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
)

// insistOn asks a server that loses the requests of its first silence, and answers later ones after latency.
func insistOn(t *testing.T, patience, silence, latency time.Duration) (took time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		cfg, began := Config{Patience: patience}, time.Now()
		cfg.Conn = func() *nats.Conn { return new(nats.Conn) }
		err = cfg.insist(t.Context(), func(ctx context.Context) error {
			var answer <-chan time.Time
			if time.Since(began) >= silence {
				answer = time.After(latency)
			}
			select {
			case <-answer:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		took = time.Since(began)
	})
	return took, err
}

// A new cluster elects a leader, and then one for the stream.
func TestRequestsLostToElectionsDoNotUseUpThePatience(t *testing.T) {
	for _, silence := range []time.Duration{8 * time.Second, 16 * time.Second, 25 * time.Second} {
		if _, err := insistOn(t, 30*time.Second, silence, 0); err != nil {
			t.Errorf("after %v of silence: %v", silence, err)
		}
	}
}

func TestASlowAnswerMayTakeHalfOfThePatience(t *testing.T) {
	for patience := 15 * time.Second; patience <= 2*time.Minute; patience += time.Second {
		if _, err := insistOn(t, patience, 0, patience/2-time.Millisecond); err != nil {
			t.Errorf("with a patience of %v: %v", patience, err)
		}
		if took, err := insistOn(t, patience, time.Hour, 0); err == nil || took < patience || took > patience*3/2+time.Second {
			t.Errorf("with a patience of %v, a silent server was given up after %v: %v", patience, took, err)
		}
	}
}
