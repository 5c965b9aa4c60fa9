package natstest

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Config gives a server the settings of a configuration file's text. It must be the first option.
func Config(t testing.TB, text string) Option {
	return func(o *server.Options) {
		file := filepath.Join(t.TempDir(), "nats.conf")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := o.ProcessConfigFile(file); err != nil {
			t.Fatal(err)
		}
	}
}

// Reloadable starts a server from a configuration file's text, and returns the way to give it another.
func Reloadable(t testing.TB, text string) (s *server.Server, reload func(text string)) {
	t.Helper()
	common := fmt.Sprintf("listen: \"127.0.0.1:-1\"\njetstream { store_dir: %q }\n", t.TempDir())
	var file string
	s = Server(t, Config(t, common+text), func(o *server.Options) { file = o.ConfigFile })
	return s, func(text string) {
		t.Helper()
		if err := os.WriteFile(file, []byte(common+text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := s.Reload(); err != nil {
			t.Fatal(err)
		}
	}
}

// Domain names the server's JetStream.
func Domain(name string) Option { return func(o *server.Options) { o.JetStreamDomain = name } }

// A Hub takes leaf nodes through a proxy, so that their links can be cut.
type Hub struct {
	*Proxy
	t       testing.TB
	options *server.Options
}

// NewHub returns a Hub. Start its server, or its cluster, with [Hub.Option].
func NewHub(t testing.TB) *Hub { return &Hub{Proxy: NewProxy(t, ""), t: t} }

// Option has a server listen for leaf nodes.
func (h *Hub) Option(o *server.Options) {
	o.LeafNode.Host, o.LeafNode.Port, o.LeafNode.NoAdvertise = "127.0.0.1", server.RANDOM_PORT, true
	h.options = o // the server writes its port there
}

// Leaf starts a server without a name, and waits for its link to the hub.
func (h *Hub) Leaf(options ...Option) *server.Server {
	h.t.Helper()
	h.Redirect(fmt.Sprint("127.0.0.1:", h.options.LeafNode.Port))
	leaf := Server(h.t, append(options, func(o *server.Options) {
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: h.Addr()}}}}
		o.LeafNode.ReconnectInterval = 20 * time.Millisecond
	})...)
	Eventually(h.t, "the leaf link", func() bool { return leaf.NumLeafNodes() > 0 })
	return leaf
}

// SplittableCluster is [Cluster] with a proxy in each route. Cut silently parts one server from the rest.
func SplittableCluster(t testing.TB, n int, options ...Option) (servers []*server.Server, cut func(server int) (heal func())) {
	t.Helper()
	// A server dials those before it. It advertises a proxy that leads nowhere, so gossip makes no other
	// route, and that is also the route which JetStream wants of the first.
	nowhere := NewProxy(t, "").Addr()
	routes := make([][]*Proxy, n) // by either end
	for i := range n {
		member := func(o *server.Options) {
			o.ServerName = fmt.Sprint("server", i)
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT, PoolSize: -1, Advertise: nowhere}
			o.Routes = []*url.URL{{Scheme: "nats", Host: nowhere}}
			for j, s := range servers {
				p := NewProxy(t, s.ClusterAddr().String())
				routes[i], routes[j] = append(routes[i], p), append(routes[j], p)
				o.Routes = append(o.Routes, &url.URL{Scheme: "nats", Host: p.Addr()})
			}
		}
		servers = append(servers, Server(t, append([]Option{member}, options...)...))
	}
	for _, s := range servers {
		Eventually(t, "the cluster's routes", func() bool { return s.NumRemotes() == n-1 })
	}
	return servers, func(i int) func() {
		for _, p := range routes[i] {
			p.Stall()
		}
		return func() {
			for _, p := range routes[i] {
				p.Heal()
			}
		}
	}
}
