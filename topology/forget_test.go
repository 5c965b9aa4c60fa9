package topology_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/natstest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A purgeLoser is a connection on which, until it is mended, requests to remove a key go astray.
type purgeLoser struct {
	net.Conn
	mended atomic.Bool
}

func (c *purgeLoser) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return c, err
}

func (c *purgeLoser) Write(p []byte) (int, error) {
	if !c.mended.Load() {
		p = bytes.ReplaceAll(p, []byte("$JS.API.STREAM.PURGE"), []byte("nobody.listens.there"))
	}
	return c.Conn.Write(p)
}

func TestAgreeRemovesItsKeyAfterAnOutage(t *testing.T) {
	t.Parallel()
	conn := new(purgeLoser)
	nc := natstest.Connect(t, natstest.Server(t, natstest.JetStream(t)), nats.SetCustomDialer(conn))
	sys, err := actor.Start(t.Context(), nc, natsbus.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer sys.Shutdown(t.Context()) //nolint:errcheck // it has nothing to stop

	err = topology.Run(t.Context(), sys, 2, func(ctx context.Context, c *topology.Comm) error {
		_, err := c.Agree(ctx, true)
		return err
	})
	keys, keysErr := sys.Bus().Keys(t.Context(), "agreed/")
	if err := errors.Join(err, keysErr); err != nil || len(keys) != 1 {
		t.Fatalf("during the outage: keys %q, error %v", keys, err)
	}
	conn.mended.Store(true)
	natstest.Eventually(t, "the key to go", func() bool {
		keys, err := sys.Bus().Keys(t.Context(), "agreed/")
		return err == nil && len(keys) == 0
	})
}
