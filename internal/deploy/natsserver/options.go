package natsserver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	clusterName = "troupe"

	// handshakeSeconds replaces the server's 2 s, which a host that is starting many processes at
	// once can miss.
	handshakeSeconds = 10

	// By default a peer that vanished would stay connected for six minutes or more. It is dropped after
	// three to four pings. A client that is stopped takes its share of a queue group's calls until
	// then, so it goes within the default DeadAfter.
	pingInterval       = 10 * time.Second
	clientPingInterval = 2 * time.Second
)

func (cfg Config) options() (*server.Options, error) {
	opts := &server.Options{
		NoSigs:        true,
		DontListen:    cfg.Listen == "" && cfg.ClusterListen == "",
		Authorization: cfg.Token,
		AuthTimeout:   handshakeSeconds,
		TLSConfig:     cfg.TLS.Clone(),
		TLSTimeout:    handshakeSeconds,
		JetStream:     true,
		StoreDir:      cfg.StoreDir,
		SyncAlways:    cfg.StoreDir != "", // by default an acknowledged write may wait two minutes for the disk
		PingInterval:  pingInterval,
		MaxPingsOut:   2,
		// A cluster member cannot start without a client listener, so it gets this one at least.
		Host: "127.0.0.1",
		Port: server.RANDOM_PORT,
	}
	if cfg.Listen != "" {
		opts.PingInterval = clientPingInterval
		var err error
		if opts.Host, opts.Port, err = cfg.listener(cfg.Listen); err != nil {
			return nil, fmt.Errorf("bad Listen (TROUPE_LISTEN): %w", err)
		}
	}
	if cfg.ClusterListen != "" {
		return opts, cfg.cluster(opts)
	}
	if len(cfg.Routes) > 0 {
		return nil, errors.New("a server with Routes (TROUPE_ROUTES) needs ClusterListen (TROUPE_CLUSTER_LISTEN), the address at which the other servers reach this one")
	}
	return opts, nil
}

func (cfg Config) cluster(opts *server.Options) error {
	host, port, err := cfg.listener(cfg.ClusterListen)
	if err != nil {
		return fmt.Errorf("bad ClusterListen (TROUPE_CLUSTER_LISTEN): %w", err)
	}
	opts.Cluster = server.ClusterOpts{
		Name:         clusterName,
		Host:         host,
		Port:         port,
		AuthTimeout:  handshakeSeconds,
		TLSConfig:    cfg.TLS.Clone(),
		TLSTimeout:   handshakeSeconds,
		NoAdvertise:  cfg.Listen == "",
		PingInterval: pingInterval,
	}
	var user *url.Userinfo
	if cfg.Token != "" {
		// The clients' token does not guard routes, which know only users and passwords.
		opts.Cluster.Username, opts.Cluster.Password = clusterName, cfg.Token
		user = url.UserPassword(clusterName, cfg.Token)
	}
	routes := cfg.Routes
	if len(routes) == 0 {
		// The first member may wait to be called, but JetStream wants a route: itself will do.
		if port == server.RANDOM_PORT {
			return errors.New("ClusterListen (TROUPE_CLUSTER_LISTEN) needs a fixed port, or Routes (TROUPE_ROUTES), for the servers to find each other")
		}
		routes = []string{net.JoinHostPort(host, strconv.Itoa(port))}
	}
	for _, route := range routes {
		host, port, err := splitAddress(route)
		if err == nil && port == 0 {
			err = fmt.Errorf("%q has no port", route)
		}
		if err != nil {
			return fmt.Errorf("bad Routes (TROUPE_ROUTES): %w", err)
		}
		opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", User: user, Host: net.JoinHostPort(host, strconv.Itoa(port))})
	}
	return nil
}

// listener checks an address to listen on, and returns it as the server wants it.
func (cfg Config) listener(address string) (host string, port int, err error) {
	if host, port, err = splitAddress(address); err != nil {
		return "", 0, err
	}
	if cfg.Token == "" && !isLoopback(host) {
		return "", 0, fmt.Errorf("%s is open beyond loopback, so it needs a token: set Token (NATS_TOKEN), or listen on 127.0.0.1", address)
	}
	if host == "" {
		host = "0.0.0.0"
	}
	if port == 0 {
		port = server.RANDOM_PORT
	}
	return host, port, nil
}

// splitAddress reads host:port, with or without the scheme that NATS's own files put before it.
func splitAddress(address string) (host string, port int, err error) {
	if strings.Contains(address, "@") {
		return "", 0, errors.New("want host:port, without credentials: those go in Token (NATS_TOKEN)")
	}
	bare := address
	if _, rest, ok := strings.Cut(address, "://"); ok {
		bare = rest
	}
	host, digits, splitErr := net.SplitHostPort(bare)
	n, portErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || portErr != nil {
		return "", 0, fmt.Errorf("%q is not host:port, such as 127.0.0.1:4222", address)
	}
	return host, int(n), nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
