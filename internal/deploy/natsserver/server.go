// Package natsserver runs a NATS server inside the process, set up as a library must: it takes no
// signals, prints nothing, opens only the sockets it is asked for, and says why it cannot start.
package natsserver

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/encoding/printable"
)

// Config describes a server. The zero value is a private one with no socket.
type Config struct {
	Listen        string   // host:port for clients; port 0 picks a free one
	ClusterListen string   // host:port for routes
	Routes        []string // the ClusterListen addresses of the cluster's members
	Token         string   // required of clients and routes
	TLS           *tls.Config
	StoreDir      string       // JetStream's folder; by default a temporary one
	Logger        *slog.Logger // slog.Default() by default
	ForTest       bool         // nodes are not to warn that its store is temporary
}

// A Server is a running NATS server with JetStream.
type Server struct {
	nats    *server.Server
	log     *slog.Logger
	url     string
	secure  bool
	forTest bool
	tempDir string      // to be removed; empty if the folder is the caller's
	store   *store      // nil unless the folder is the caller's
	member  *member     // nil outside a cluster
	routes  *routeWatch // nil without Routes
}

// Start returns a server that is ready for connections.
func Start(cfg Config) (*Server, error) {
	opts, err := cfg.options()
	if err != nil {
		return nil, err
	}
	s := &Server{log: cfg.Logger, secure: cfg.TLS != nil, forTest: cfg.ForTest}
	if s.log == nil {
		s.log = slog.Default()
	}
	if cfg.StoreDir == "" {
		s.tempDir = filepath.Join(os.TempDir(), "troupe-"+rand.Text())
		opts.StoreDir = s.tempDir
	} else if s.store, err = openStore(cfg.StoreDir); err != nil {
		return nil, err
	}
	if opts.ServerName, err = s.name(opts); err != nil {
		return nil, errors.Join(err, s.store.close())
	}
	if s.nats, err = server.NewServer(opts); err != nil {
		return nil, errors.Join(fmt.Errorf("configure the NATS server: %w", err), s.store.close())
	}
	log := newLogger(s.log, cfg.Token)
	s.nats.SetLogger(log, false, false)
	s.nats.Start()
	if err := s.await(log.fatal, cfg.ClusterListen != ""); err != nil {
		return nil, errors.Join(fmt.Errorf("start the NATS server: %w", err), s.Close())
	}
	if cfg.ClusterListen != "" {
		if s.member, err = startMember(s, cfg.Token, len(cfg.Routes)); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if len(cfg.Routes) > 0 {
		s.routes = watchRoutes(cfg, s.member.conn, s.log)
	}
	if !opts.DontListen {
		s.url = s.nats.ClientURL()
	}
	if s.tempDir != "" && cfg.ClusterListen == "" {
		// The folder is still empty, and the server makes it again for the first stream. So a
		// program that never needs JetStream leaves nothing behind even when it is killed.
		// If this fails, Close tries again and reports it.
		_ = os.RemoveAll(s.tempDir)
	}
	return s, nil
}

// await waits for the one part of start-up that runs in the background, the route listener.
// ReadyForConnections would poll every 25 ms and hide the reason for a failure.
func (s *Server) await(fatal <-chan error, clustered bool) error {
	for {
		select {
		case err := <-fatal:
			return err
		default:
		}
		if !clustered || s.nats.ClusterAddr() != nil {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
}

// URL returns the address of the client listener, or "" if there is none.
func (s *Server) URL() string { return s.url }

// TemporaryStore reports whether JetStream's data ends with the server.
func (s *Server) TemporaryStore() bool { return s.store == nil }

// CarryingOver reports whether the cluster has yet to take over the streams of its members' old stores.
func (s *Server) CarryingOver() bool { return s.member != nil && s.member.carrier.held() != nil }

// Routes returns the address at which the server meets its cluster, if it has one, and whether it uses
// TLS. A node that is connected inside the process sets up its direct links by these.
func (s *Server) Routes() (at netip.Addr, secure bool) {
	return s.nats.ClusterAddr().AddrPort().Addr().Unmap(), s.secure
}

// InProcessConn connects to the server without a socket.
func (s *Server) InProcessConn() (net.Conn, error) { return s.nats.InProcessConn() }

// WaitForNodes returns once no troupe node is connected. Other clients, such as someone watching
// with "nats sub", do not count, and the server's pings drop a node that vanished.
func (s *Server) WaitForNodes(ctx context.Context) error {
	explain := time.After(5 * time.Second)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		nodes, err := s.nodes()
		if err != nil || len(nodes) == 0 {
			return err
		}
		select {
		case <-time.After(pause):
		case <-explain:
			s.log.Info("troupe: keeping this process's NATS server up for the nodes that use it", "nodes", nodes)
		case <-ctx.Done():
			return fmt.Errorf("this process's NATS server is still in use by %s: %w", strings.Join(nodes, ", "), context.Cause(ctx))
		}
	}
}

// nodes names the connected nodes. One that natsconn dialled is known by its name for as long as it
// is connected; one on a connection of its own, by its mailboxes for as long as it has them.
func (s *Server) nodes() ([]string, error) {
	if s.url == "" {
		return nil, nil
	}
	all, err := s.nats.Connz(&server.ConnzOptions{Subscriptions: true, Limit: server.DEFAULT_MAX_CONNECTIONS})
	if err != nil {
		return nil, fmt.Errorf("list the NATS server's clients: %w", err)
	}
	var nodes []string
	for _, c := range all.Conns {
		if name, ok := strings.CutPrefix(c.Name, natsconn.NodePrefix); ok {
			nodes = append(nodes, printable.Text(name))
		} else if c.Name != natsconn.Launcher && slices.ContainsFunc(c.Subs, isMailboxes) {
			nodes = append(nodes, "a node at "+c.IP)
		}
	}
	return nodes, nil
}

// isMailboxes reports whether subject is "<namespace>.node.<node>.>" for one particular node.
func isMailboxes(subject string) bool {
	t := strings.Split(subject, ".")
	return len(t) == 4 && t[1] == "node" && t[2] != "*" && t[3] == ">"
}

// Close stops the server at once and removes its temporary folder. If that fails it only warns, since
// the server's work is done.
func (s *Server) Close() error {
	s.routes.stop()
	if s.member != nil {
		s.member.stop()
	}
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	if s.store != nil {
		return s.store.close()
	}
	if _, err := os.Stat(s.tempDir); err != nil {
		return nil //nolint:nilerr // There is no folder.
	}
	if err := os.RemoveAll(s.tempDir); err != nil {
		s.log.Warn("troupe: could not remove the NATS server's temporary folder, which is no longer needed", "folder", s.tempDir, "error", err)
	}
	return nil
}
