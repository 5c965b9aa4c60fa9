// Package natstest gives tests real NATS servers on loopback, and a proxy that disturbs connections.
// Everything that it starts ends with the test.
package natstest

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// patience is generous, because tests share their machine.
const patience = 30 * time.Second

// An Option changes a server's settings.
type Option func(*server.Options)

// JetStream turns JetStream on, with a store of its own for each server.
func JetStream(t testing.TB) Option {
	return func(o *server.Options) { o.JetStream, o.StoreDir = true, t.TempDir() }
}

// MaxPayload sets the size of the largest message.
func MaxPayload(bytes int32) Option {
	return func(o *server.Options) { o.MaxPayload = bytes }
}

// Server starts a server on a free port.
func Server(t testing.TB, options ...Option) *server.Server {
	t.Helper()
	o := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true}
	for _, option := range options {
		option(o)
	}
	s, err := server.NewServer(o)
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	return s
}

// Cluster starts n servers and waits for their routes, but not for a JetStream election.
func Cluster(t testing.TB, n int, options ...Option) []*server.Server {
	t.Helper()
	// JetStream wants a route before it starts, so the first server gets one through a proxy that is
	// pointed at it afterwards. That way no port has to be guessed.
	seed := NewProxy(t, "")
	servers := make([]*server.Server, n)
	for i := range servers {
		member := func(o *server.Options) {
			o.ServerName = fmt.Sprint("server", i)
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT, PoolSize: -1}
			if i == 0 {
				o.Routes = []*url.URL{{Scheme: "nats", Host: seed.Addr()}}
			}
			for _, s := range servers[:i] {
				o.Routes = append(o.Routes, &url.URL{Scheme: "nats", Host: s.ClusterAddr().String()})
			}
		}
		servers[i] = Server(t, append([]Option{member}, options...)...)
	}
	seed.Redirect(servers[0].ClusterAddr().String())
	for _, s := range servers {
		Eventually(t, "the cluster's routes", func() bool { return s.NumRemotes() == n-1 })
	}
	return servers
}

// Connect connects to a server or a proxy. The connection reconnects quickly and for ever, and does
// not print its errors.
func Connect(t testing.TB, to interface{ ClientURL() string }, options ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(to.ClientURL(), append([]nats.Option{
		nats.Timeout(patience),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(5 * time.Millisecond),
		nats.ReconnectJitter(5*time.Millisecond, 0),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

// Addr returns the address on which s takes clients.
func Addr(s *server.Server) string { return s.Addr().String() }

// Eventually waits until ok reports true, and fails the test if that takes very long.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
