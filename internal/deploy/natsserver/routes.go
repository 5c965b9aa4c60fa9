package natsserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// routeCheck is how often a member that has just started looks for the others, and how long each may take.
const routeCheck = 2 * time.Second

// A routeWatch says which members are missing, until the cluster's JetStream first answers.
type routeWatch struct {
	routes []string
	tls    *tls.Config
	conn   *nats.Conn
	log    *slog.Logger

	waiting atomic.Pointer[string]
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func watchRoutes(cfg Config, conn *nats.Conn, log *slog.Logger) *routeWatch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &routeWatch{routes: slices.Clone(cfg.Routes), tls: cfg.TLS, conn: conn, log: log, cancel: cancel}
	w.running.Go(func() { w.run(ctx) })
	return w
}

// WaitingFor names the members that a cluster without JetStream cannot reach, or is empty.
func (s *Server) WaitingFor() string {
	if s.routes != nil {
		if text := s.routes.waiting.Load(); text != nil {
			return *text
		}
	}
	return ""
}

func (w *routeWatch) stop() {
	if w != nil {
		w.cancel()
		w.running.Wait()
	}
}

func (w *routeWatch) run(ctx context.Context) {
	defer w.waiting.Store(nil)
	var logged []string
	for {
		select {
		case <-time.After(routeCheck):
		case <-ctx.Done():
			return
		}
		if hasJetStream(ctx, w.conn) || ctx.Err() != nil {
			return
		}
		missing, causes := w.unreachable(ctx)
		if len(missing) == 0 || ctx.Err() != nil {
			w.waiting.Store(nil)
			continue
		}
		const rule = "a new cluster needs all its members for its first election, and later most of them"
		w.waiting.Store(new(fmt.Sprintf("cannot reach %s of Routes (TROUPE_ROUTES): %s", strings.Join(missing, ", "), rule)))
		if !slices.Equal(missing, logged) {
			logged = missing
			w.log.Warn("troupe: JetStream waits for members in Routes (TROUPE_ROUTES): "+rule, "routes", missing, "error", strings.Join(causes, "; "))
		}
	}
}

func hasJetStream(ctx context.Context, conn *nats.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, routeCheck/2)
	defer cancel()
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.AccountInfo(ctx)
	}
	return err == nil
}

// unreachable returns the routes that take no connection, and why. The server cannot tell: it knows a
// member that has called it only by the port from which that did.
func (w *routeWatch) unreachable(ctx context.Context) (routes, causes []string) {
	// A handshake that was broken off would look like a refused route to the other member.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), routeCheck)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if w.tls != nil { // a member warns of a caller that leaves without a handshake
		dial = (&tls.Dialer{Config: w.tls}).DialContext
	}
	errs := make([]error, len(w.routes))
	var wg sync.WaitGroup
	for i, route := range w.routes {
		host, port, _ := splitAddress(route) // Start has checked it
		wg.Go(func() {
			var conn net.Conn
			if conn, errs[i] = dial(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port))); errs[i] == nil {
				_ = conn.Close() // nothing was sent
			}
		})
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			routes, causes = append(routes, w.routes[i]), append(causes, err.Error())
		}
	}
	return routes, causes
}
