package topology_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/natstest"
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

// crashAndShrink runs a job on three nodes, the first of which crashes, and returns the others' errors.
func crashAndShrink(s stage, before func()) []error {
	return s.Run(s.t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
		if err := collectives.Barrier(ctx, world); err == nil && world.Rank() == 0 {
			before()
			s.Crash(0)
		}
		if _, err := world.Agree(ctx, true); err != nil {
			return err
		}
		_, err := world.Shrink(ctx)
		return err
	}, topology.Survive())[1:]
}

func TestEvictionsLeaveOneKeyBetweenThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, 3, jobtest.Impatient)
		if err := errors.Join(crashAndShrink(s, func() {})...); err != nil {
			t.Fatal(err)
		}
		natstest.Eventually(t, "the calls' keys to go", func() bool {
			keys, err := s.System(1).Bus().Keys(t.Context(), "")
			return err == nil && slices.Equal(keys, []string{"evictions"})
		})
	})
}

func TestNodesThatMayBeEvictedBeyondTheRecordDoNotGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, 3, jobtest.Impatient)
		dropRecent := func() {
			// The format, and a header with the time of the latest eviction that was dropped.
			header := binary.AppendUvarint(nil, uint64(time.Now().Unix()))
			if _, err := s.System(0).Bus().CompareAndSwap(t.Context(), "evictions", 0, append([]byte{1, byte(len(header))}, header...)); err != nil {
				t.Error(err)
			}
		}
		for _, err := range crashAndShrink(s, dropRecent) {
			if err := wantFailure(err, natsbus.ErrEvicted, "list of evictions goes back"); err != nil {
				t.Error(err)
			}
		}
	})
}
