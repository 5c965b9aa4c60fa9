package troupetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server/ats"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/internal/rt/bubble"
	"github.com/troupe/troupe/internal/testing/linktest"
	"github.com/troupe/troupe/natsbus"
)

// patience bounds starting and stopping, which take milliseconds unless something is stuck.
const patience = 20 * time.Second

// A Cluster is several nodes in the test's process. Each has a TCP connection of its own to one
// server, which has JetStream.
type Cluster struct {
	server *natsserver.Server
	nodes  []*member
}

type member struct {
	cable   cutter
	conn    *nats.Conn
	system  *actor.System
	crashed atomic.Bool
	dying   sync.WaitGroup
}

// A cutter is the way from a node to the server.
type cutter interface {
	cut() (heal func())
	isCut() bool
}

// NewCluster starts that many nodes, and closes them when the test ends. They are named node0, node1
// and so on, use the default namespace, notice a loss in about a second, and log to the test's output.
// Each configure function is called for each node, in order, and may change that.
//
// Inside [testing/synctest.Test] the cluster runs on the fake clock, so a failover takes milliseconds.
// It then opens no socket, and has no direct links. Use only those calls of package nats that take a
// context there: the others share timers with the rest of the process.
func NewCluster(t testing.TB, nodes int, configure ...func(*natsbus.Config)) *Cluster {
	t.Helper()
	if nodes < 1 {
		t.Fatalf("troupetest: a cluster needs at least 1 node, not %d", nodes)
	}
	output := &testOutput{w: t.Output()}
	t.Cleanup(output.close)
	log := slog.New(slog.NewTextHandler(output, nil))

	listen := "127.0.0.1:0"
	if bubble.Inside() {
		listen = ""
		// All servers of a process share one goroutine, which must not belong to this bubble.
		bubble.Outside(ats.Register)
		t.Cleanup(func() {
			time.Sleep(patience) // the clock stops with the test, and some goroutines end only by a timer
			ats.Unregister()
		})
	}
	server, err := natsserver.Start(natsserver.Config{Listen: listen, Logger: log, ForTest: true})
	if err != nil {
		t.Fatalf("troupetest: %v", err)
	}
	c := &Cluster{server: server}
	t.Cleanup(func() { c.close(t) })
	for i := range nodes {
		name := fmt.Sprintf("node%d", i)
		cfg := natsbus.Config{Node: name, DeadAfter: time.Second, Logger: log.With("on", name)}
		for _, f := range configure {
			f(&cfg)
		}
		cfg.Direct = cfg.Direct && !bubble.Inside() // its listener would stop the fake clock
		if err := c.add(cfg, log); err != nil {
			t.Fatalf("troupetest: start node %d: %v", i, err)
		}
	}
	return c
}

func (c *Cluster) add(cfg natsbus.Config, log *slog.Logger) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	m := &member{}
	if c.URL() == "" {
		way := &relay{server: c.server}
		m.cable = way
		m.conn, err = natsconn.DialInProcess(ctx, way, log)
	} else {
		way := new(cable)
		m.cable = way
		m.conn, err = natsconn.Dial(ctx, c.URL(), log,
			nats.SetCustomDialer(way),
			nats.Timeout(patience),
			nats.CustomReconnectDelay(func(int) time.Duration { return 5 * time.Millisecond }))
	}
	if err != nil {
		return err
	}
	if m.system, err = actor.Start(ctx, m.conn, cfg); err != nil {
		m.conn.Close()
		return err
	}
	c.nodes = append(c.nodes, m)
	return nil
}

// System returns a node's actor system.
func (c *Cluster) System(node int) *actor.System { return c.nodes[node].system }

// URL returns the server's address. It needs no credentials. Under testing/synctest it is empty.
func (c *Cluster) URL() string { return c.server.URL() }

// Cut silently drops everything that a node sends or is sent, until heal is called. The node then
// reconnects. Cuts may overlap, and calling heal again does nothing. Direct links, if a configure
// function has turned them on, carry on until the node is taken for lost.
func (c *Cluster) Cut(node int) (heal func()) { return c.nodes[node].cable.cut() }

// Crash ends a node as if its host had lost power: it cuts the node's traffic for good, and then
// cancels the contexts of its ranks and actors. It does not wait for their code to return.
func (c *Cluster) Crash(node int) {
	m := c.nodes[node]
	if m.crashed.Swap(true) {
		return
	}
	m.cable.cut()
	m.dying.Go(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = m.system.Shutdown(ctx) // it reports what the crash was meant to lose
	})
}

// close stops the nodes all at once, so that none waits to hand its work to another.
func (c *Cluster) close(t testing.TB) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var wg sync.WaitGroup
	for i, m := range c.nodes {
		if m.cable.isCut() {
			c.Crash(i)
		}
		wg.Go(func() {
			defer m.conn.Close()
			if m.crashed.Load() {
				m.dying.Wait()
			} else if err := m.system.Shutdown(ctx); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Errorf("troupetest: node %d did not shut down in %v: %v", i, patience, err)
			}
		})
	}
	// A node that has missed another's goodbye would wait DeadAfter for acknowledgements that no
	// longer matter to anyone.
	go func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
				if !slices.ContainsFunc(c.nodes, (*member).sends) {
					cancel()
				}
			}
		}
	}()
	wg.Wait()
	if err := c.server.Close(); err != nil {
		t.Errorf("troupetest: %v", err)
	}
}

// sends reports whether the node still accepts messages, which is the last thing that Shutdown ends.
func (m *member) sends() bool {
	bus := m.system.Bus()
	stop, err := bus.Listen("troupetest", linktest.Deaf{})
	if err == nil {
		defer stop()
		err = bus.Link(bus.Self()).Post("troupetest")
	}
	return !errors.Is(err, natsbus.ErrClosed)
}

// testOutput drops what is logged after the test has ended, which package testing would panic on.
// A crashed node's code may outlive the test.
type testOutput struct {
	mu sync.Mutex
	w  io.Writer
}

func (o *testOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.w.Write(p)
}

func (o *testOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.w = io.Discard
}
