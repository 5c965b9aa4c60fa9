// Package embedded makes a program self-contained. It starts a NATS server inside the process, or
// connects to the one that the environment names, so the same binary runs alone, under
// "troupe run", and on many hosts.
//
// A parallel program calls [Run]. A service calls [Start], usually with [FromEnv]. A program that
// already has a NATS connection needs neither, and by using [actor.Start] does not link the server.
package embedded

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/natsbus"
)

// Config says which NATS server a [Node] uses. The zero value is a private one that opens no socket.
type Config struct {
	// URL names external servers, separated by commas. With it no server is embedded.
	URL string
	// Options hold the credentials and TLS settings for URL. They override the node's own, by which
	// it waits under 2 s for a server to answer and, once connected, reconnects for ever.
	Options []nats.Option

	// Listen is the host:port at which other processes connect to the embedded server. Port 0 picks
	// a free one, which [Node.URL] tells.
	Listen string
	// ClusterListen is the host:port at which other embedded servers connect to form a cluster.
	ClusterListen string
	// Routes are the other servers' ClusterListen addresses. This server's own may be among them, so
	// that all can use one list.
	Routes []string
	// Token is required of the embedded server's clients and routes. Without one, a listener beyond
	// loopback is refused. With URL, it is the token that the node presents.
	Token string
	// TLS secures Listen and ClusterListen. Routes also use it as clients, so it needs RootCAs. It
	// does not go with URL.
	TLS *tls.Config
	// StoreDir is the embedded server's JetStream folder. Each write to it is synced, and each server
	// needs its own. By default it is a temporary one that Close removes.
	StoreDir string

	// Bus configures the node's attachment to NATS. Its Logger is also this package's.
	Bus natsbus.Config
}

func (cfg Config) logger() *slog.Logger { return cmp.Or(cfg.Bus.Logger, slog.Default()) }

// A Node is an actor system together with its NATS connection and, if it is embedded, its server.
type Node struct {
	system *actor.System
	conn   *nats.Conn
	server *natsserver.Server // nil with an external server
	url    string

	closeOnce sync.Once
	closeErr  error
}

// Start starts a node. ctx bounds the start only. A wrong address, refused credentials and a busy
// port are reported within two seconds, and no error holds a secret.
//
// Unlike [Run], it takes no word from "troupe run" that another node has exited. The node finds that out
// from the silence, after Bus.DeadAfter.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	n := &Node{}
	err := n.connect(ctx, cfg)
	if err == nil {
		n.system, err = actor.Start(ctx, n.conn, cfg.Bus)
	}
	if err != nil {
		if n.conn != nil {
			n.conn.Close()
		}
		if n.server != nil {
			err = errors.Join(err, n.server.Close())
		}
		return nil, err
	}
	return n, nil
}

func (n *Node) connect(ctx context.Context, cfg Config) (err error) {
	host, _ := os.Hostname() // only for people to read
	opts := []nats.Option{nats.Name(natsconn.NodePrefix + cmp.Or(cfg.Bus.Node, fmt.Sprintf("%s-%d", host, os.Getpid())))}
	if cfg.Token != "" {
		opts = append(opts, nats.Token(cfg.Token))
	}
	if cfg.URL != "" {
		if cfg.Listen != "" || cfg.ClusterListen != "" || len(cfg.Routes) > 0 {
			return errors.New("URL (NATS_URL) names an external server, but Listen, ClusterListen or Routes (TROUPE_LISTEN, TROUPE_CLUSTER_LISTEN, TROUPE_ROUTES) asks for an embedded one: unset one or the other")
		}
		if cfg.TLS != nil {
			return errors.New("TLS is for an embedded server, but URL names an external one: put nats.Secure in Options instead")
		}
		// Leave a server that has gone silent for another before the other nodes give this one up.
		deadAfter := max(cmp.Or(cfg.Bus.DeadAfter, 10*time.Second), 4*time.Second)
		opts = append(opts, nats.PingInterval(deadAfter/4), nats.MaxPingsOutstanding(2), nats.FlusherTimeout(deadAfter))
		n.conn, err = natsconn.Dial(ctx, cfg.URL, cfg.logger(), append(opts, cfg.Options...)...)
		return err
	}
	n.server, err = natsserver.Start(natsserver.Config{
		Listen:        cfg.Listen,
		ClusterListen: cfg.ClusterListen,
		Routes:        cfg.Routes,
		Token:         cfg.Token,
		TLS:           cfg.TLS,
		StoreDir:      cfg.StoreDir,
		Logger:        cfg.logger(),
	})
	if err != nil {
		return err
	}
	n.url = n.server.URL()
	n.conn, err = natsconn.DialInProcess(ctx, n.server, cfg.logger(), opts...)
	return err
}

// System returns the node's actor system.
func (n *Node) System() *actor.System { return n.system }

// Conn returns the node's NATS connection, which the program may use too. Close closes it.
func (n *Node) Conn() *nats.Conn { return n.system.Bus().Conn() }

// URL returns the address at which the embedded server listens, without its token. It is empty if
// nothing in this node listens.
func (n *Node) URL() string { return n.url }

// Close shuts the actor system down, closes the connection and stops the embedded server. While
// other nodes are connected to that server it waits for them to leave; other clients are cut off.
// In a cluster it also waits, up to 10 s, for members that are closing too or still catching up.
// When ctx ends it stops waiting, releases everything, and says what was unfinished. Further calls
// return what the first did.
func (n *Node) Close(ctx context.Context) error {
	n.closeOnce.Do(func() {
		shutdown := func() {
			n.closeErr = n.system.Shutdown(ctx)
			n.conn.Close()
		}
		if n.server == nil {
			shutdown()
			return
		}
		n.server.Leave(ctx, shutdown)
		n.closeErr = errors.Join(n.closeErr, n.server.WaitForNodes(ctx), n.server.Close())
	})
	return n.closeErr
}
