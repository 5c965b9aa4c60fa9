// Package natsconn makes a node's NATS connection: one that fails quickly and with its cause at
// first, and never gives up afterwards.
package natsconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// NodePrefix starts the connection name of every node, so that a server can tell nodes from
// onlookers.
const NodePrefix = "troupe node "

// Launcher is the connection name of troupe run, which outlives the nodes and is none of them.
const Launcher = "troupe run"

const (
	// connectTimeout lets an address that never answers be reported within two seconds.
	connectTimeout = 1800 * time.Millisecond

	// refusedFor is how long a refused first connection is tried again. It covers a server that was
	// started at the same moment as its clients.
	refusedFor = time.Second

	// handshakes is how many are tried, if the server's ping cuts them short.
	handshakes = 3
)

// Dial connects to the first of the comma-separated urls that answers. opts override its defaults.
// Its errors hold no credentials.
func Dial(ctx context.Context, urls string, log *slog.Logger, opts ...nats.Option) (*nats.Conn, error) {
	hosts, err := hostsOf(urls)
	if err != nil {
		return nil, err
	}
	opts = append(defaults(log), opts...)
	for start := time.Now(); ; {
		nc, err := connect(ctx, urls, opts)
		if err == nil {
			return nc, nil
		}
		if !errors.Is(err, nats.ErrNoServers) || time.Since(start) > refusedFor {
			return nil, fmt.Errorf("connect to NATS at %s: %w%s", hosts, err, advice(err))
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done(): // the next attempt reports it
		}
	}
}

// DialInProcess connects to a server in this process.
func DialInProcess(ctx context.Context, server nats.InProcessConnProvider, log *slog.Logger, opts ...nats.Option) (*nats.Conn, error) {
	// The server cannot be unreachable, only short of CPU.
	own := append(defaults(log), nats.InProcessServer(server), nats.Timeout(time.Minute))
	nc, err := connect(ctx, "", append(own, opts...))
	if err != nil {
		return nil, fmt.Errorf("connect to the embedded NATS server: %w", err)
	}
	return nc, nil
}

func defaults(log *slog.Logger) []nats.Option {
	var lastWarning string // the handler runs on one goroutine at a time
	var warned time.Time
	return []nats.Option{
		nats.Timeout(connectTimeout),
		nats.SkipHostLookup(), // the dialer looks names up, within the timeout
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(), // a reload may take the user away for a moment
		nats.ReconnectWait(100 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 250*time.Millisecond),
		// The client's own handler would print to standard error.
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			level := slog.LevelDebug                             // links make up for lost messages and connections
			discovery := strings.Contains(err.Error(), `"$SRV.`) // a named pool warns of that itself, once
			if errors.Is(err, nats.ErrPermissionViolation) && !discovery || errors.Is(err, nats.ErrMaxSubscriptionsExceeded) || refusedCredentials(err) {
				// Refused credentials are tried again several times a second.
				if err.Error() != lastWarning || time.Since(warned) > 10*time.Second {
					level, lastWarning, warned = slog.LevelWarn, err.Error(), time.Now()
				}
			}
			log.Log(context.Background(), level, "troupe: NATS reported an error", "error", err)
		}),
	}
}

// windowsRefused is WSAECONNREFUSED. The client knows a refused connection only by Unix's words for it.
const windowsRefused = syscall.Errno(10061)

// connect is nats.Connect within ctx.
func connect(ctx context.Context, urls string, opts []nats.Option) (*nats.Conn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := handshake(urls, opts)
		select {
		case done <- result{nc, err}:
		case <-ctx.Done():
			if err == nil {
				nc.Close()
			}
		}
	}()
	select {
	case r := <-done:
		if errors.Is(r.err, windowsRefused) {
			return nil, nats.ErrNoServers
		}
		return r.nc, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// handshake is nats.Connect for a process that may stall. A server's ping timer runs from the moment
// it accepts a connection, and the client takes a ping that comes before its first pong for an error.
func handshake(urls string, opts []nats.Option) (*nats.Conn, error) {
	for try := 1; ; try++ {
		nc, err := nats.Connect(urls, opts...)
		if err == nil || try == handshakes || !strings.Contains(err.Error(), "got 'PING") { // it has no type
			return nc, err
		}
	}
}

// hostsOf returns urls without their credentials. It also finds those that do not parse, which the
// client would quote whole in its error.
func hostsOf(urls string) (string, error) {
	var hosts []string
	for i, raw := range strings.Split(urls, ",") {
		if raw = strings.TrimSpace(raw); raw == "" {
			continue
		}
		if !strings.Contains(raw, "://") {
			raw = "nats://" + raw
		}
		u, err := url.Parse(raw)
		// An @ that does not end the credentials means that part of them was taken for the host.
		if err != nil || u.Hostname() == "" || u.User == nil && strings.Contains(raw, "@") {
			return "", fmt.Errorf("address %d of URL (NATS_URL) is malformed: want nats://host:port, with any credentials percent-encoded", i+1)
		}
		hosts = append(hosts, u.Host)
	}
	if len(hosts) == 0 {
		return "", errors.New("URL (NATS_URL) names no server: want nats://host:port")
	}
	return strings.Join(hosts, ", "), nil
}

func refusedCredentials(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) || errors.Is(err, nats.ErrAuthRevoked)
}

func advice(err error) string {
	var netErr net.Error
	switch {
	case errors.Is(err, context.DeadlineExceeded) && !errors.As(err, new(*net.OpError)):
		return "" // the caller's own deadline
	case errors.Is(err, nats.ErrNoServers): // the client's word for a refused connection
		return ": connection refused; check NATS_URL, and that the server is running"
	case refusedCredentials(err):
		return "; check the token or credentials (NATS_TOKEN, NATS_CREDS, NATS_NKEY, or NATS_USER and NATS_PASSWORD)"
	case errors.Is(err, nats.ErrTLS) || strings.Contains(err.Error(), "tls"):
		return "; check the certificates (NATS_CA, NATS_CERT and NATS_KEY)"
	case errors.As(err, &netErr), errors.Is(err, nats.ErrNoInfoReceived):
		return "; check that NATS_URL names a NATS server's client port, that no firewall blocks it, and whether it needs NATS_TLSFIRST=1"
	}
	return ""
}
