package natsbus

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

// An ownServer is a server that troupe runs inside this process, and so knows more about than a
// connection to it would.
type ownServer interface {
	// Routes returns the address at which it meets its cluster, if it has one, and whether it uses TLS.
	Routes() (at netip.Addr, secure bool)
}

// listenDirect opens the node's port for direct links.
func (b *Bus) listenDirect(ctx context.Context) error {
	// Only the writer may ask the connection, which can block.
	answer := make(chan tcppath.Relay, 1)
	if err := b.mux.Do(func() { answer <- relayOf(b.Conn()) }); err != nil {
		return err
	}
	var relay tcppath.Relay
	select {
	case relay = <-answer:
	case <-ctx.Done():
		return fmt.Errorf("waiting for the NATS connection: %w", ctx.Err())
	}
	path, err := tcppath.Listen(b.cfg.DirectListen, b.self.ID, relay)
	if err != nil {
		return fmt.Errorf("listen for direct links: %w: give each node of a host a free address in DirectListen (TROUPE_DIRECT_LISTEN), or turn Direct (TROUPE_DIRECT) off", err)
	}
	if err = b.mux.AllowDirect(path, mux.MaxDirect); err != nil {
		path.Close()
	}
	return err
}

// relayOf returns what a connection shows of the way to other nodes.
func relayOf(nc *nats.Conn) tcppath.Relay {
	local, _ := netip.ParseAddrPort(nc.LocalAddr()) // there is none inside a process
	_, noTLS := nc.TLSConnectionState()
	r := tcppath.Relay{
		Local:     local.Addr().Unmap(),
		Clustered: nc.ConnectedClusterName() != "",
		Secure:    noTLS == nil || nc.Opts.Secure,
	}
	server, own := nc.Opts.InProcessServer.(ownServer)
	if own {
		r.Local, r.Secure = server.Routes()
	}
	switch {
	case r.Secure, nc.Opts.CustomDialer != nil: // a dialer may have a tunnel of its own
	case !r.Clustered:
		r.Plain = nc.ConnectedServerId()
	case own:
		r.Plain = "troupe's own cluster"
	}
	return r
}
