package embedded

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/deploy/natsserver"
)

// routeCheck is how often a member that has just started looks for the others, and how long each may take.
const routeCheck = 2 * time.Second

// An ownServer is the embedded server as its node's connection knows it.
type ownServer struct {
	*natsserver.Server
	waiting atomic.Pointer[string]
}

// WaitingFor implements stream.FormingCluster.
func (s *ownServer) WaitingFor() string {
	if text := s.waiting.Load(); text != nil {
		return *text
	}
	return ""
}

// A routeWatch is the goroutine that runs watchRoutes.
type routeWatch struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (w *routeWatch) stop() {
	if w != nil {
		w.cancel()
		w.running.Wait()
	}
}

// watchRoutes says which members are missing, until the cluster's JetStream first answers or ctx ends.
func (s *ownServer) watchRoutes(ctx context.Context, conn *nats.Conn, cfg Config) {
	defer s.waiting.Store(nil)
	var logged []string
	for {
		select {
		case <-time.After(routeCheck):
		case <-ctx.Done():
			return
		}
		if hasJetStream(ctx, conn) || ctx.Err() != nil {
			return
		}
		missing, causes := unreachable(ctx, cfg)
		if len(missing) == 0 || ctx.Err() != nil {
			s.waiting.Store(nil)
			continue
		}
		const rule = "a new cluster needs all its members for its first election, and later most of them"
		s.waiting.Store(new(fmt.Sprintf("cannot reach %s of Routes (TROUPE_ROUTES): %s", strings.Join(missing, ", "), rule)))
		if !slices.Equal(missing, logged) {
			logged = missing
			cfg.logger().Warn("troupe: JetStream waits for members in Routes (TROUPE_ROUTES): "+rule, "routes", missing, "error", strings.Join(causes, "; "))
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
func unreachable(ctx context.Context, cfg Config) (routes, causes []string) {
	// A handshake that was broken off would look like a refused route to the other member.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), routeCheck)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if cfg.TLS != nil { // a member warns of a caller that leaves without a handshake
		dial = (&tls.Dialer{Config: cfg.TLS}).DialContext
	}
	errs := make([]error, len(cfg.Routes))
	var wg sync.WaitGroup
	for i, route := range cfg.Routes {
		if _, address, ok := strings.Cut(route, "://"); ok {
			route = address
		}
		wg.Go(func() {
			var conn net.Conn
			if conn, errs[i] = dial(ctx, "tcp", route); errs[i] == nil {
				_ = conn.Close() // nothing was sent
			}
		})
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			routes, causes = append(routes, cfg.Routes[i]), append(causes, err.Error())
		}
	}
	return routes, causes
}
