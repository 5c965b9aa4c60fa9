package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/troupe/troupe/internal/transport/natspath"
)

// This file answers the discovery subjects of NATS services. micro.AddService cannot be used: it
// replaces the handlers of a connection that is the user's, and wants a subscription for each method.

// A Service is what discovery shows of one host.
type Service struct {
	ID          uint64
	Description string
	Metadata    map[string]string
	Address     string   // what stands before a method in the subjects that are shown, such as "any"
	Methods     []string // in the order in which they are shown
}

// A Discovery is what the gateways of one connection know of its permissions. The zero value is ready to use.
type Discovery struct{ refused atomic.Bool }

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// programVersion is that of the main module, if the program was built with one. The protocol wants SemVer.
var programVersion = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "0.0.0"
})

func (g *Gateway) identity() micro.ServiceIdentity {
	metadata := map[string]string{"troupe.namespace": g.cfg.Bus.Config().Namespace, "troupe.node": g.cfg.Bus.Self().Name}
	maps.Copy(metadata, g.cfg.Service.Metadata)
	return micro.ServiceIdentity{
		Name: notInName.ReplaceAllString(g.cfg.Name, "_"), ID: fmt.Sprintf("%016x", g.cfg.Service.ID),
		Version: programVersion(), Metadata: metadata,
	}
}

// offerDiscovery answers until the gateway closes. It tries one subject first, since the server
// logs each that it refuses, and so may the connection's error handler.
func (g *Gateway) offerDiscovery(ctx context.Context) error {
	if g.cfg.Discovery.refused.Load() {
		return nil
	}
	self, questions := g.identity(), make(chan *nats.Msg, 256)
	var subs []*natspath.Standing
	defer func() { go g.answerDiscovery(self, questions, subs) }()
	for _, narrowed := range []string{"", "." + self.Name, "." + self.Name + "." + self.ID} {
		sub, err := natspath.Stand(g.cfg.Bus.Conn, func(conn *nats.Conn) (*nats.Subscription, error) {
			return conn.ChanSubscribe(micro.APIPrefix+".*"+narrowed, questions) // all verbs, since subscriptions may be limited
		})
		if err != nil {
			return err
		}
		if subs = append(subs, sub); len(subs) > 1 {
			continue
		}
		if err := g.cfg.Bus.Conn().FlushWithContext(ctx); err != nil {
			return err
		}
		if g.checkDiscovery() {
			subs = nil
			return sub.Unsubscribe() // or each reconnection would ask again
		}
	}
	return nil
}

// checkDiscovery reports whether the server has refused a subject of discovery, and warns the first time.
func (g *Gateway) checkDiscovery() (refused bool) {
	subject, err := natspath.Refusal(g.cfg.Bus.Conn(), nil)
	if strings.HasPrefix(subject, micro.APIPrefix+".") && !g.cfg.Discovery.refused.Swap(true) {
		g.cfg.Bus.Config().Logger.Warn(`named pools work, but "nats micro" will not show them: allow this user to subscribe to $SRV.>`, "error", err)
	}
	return g.cfg.Discovery.refused.Load()
}

func (g *Gateway) answerDiscovery(self micro.ServiceIdentity, questions <-chan *nats.Msg, subs []*natspath.Standing) {
	for len(subs) > 0 {
		select {
		case m := <-questions:
			if description := g.describe(self, strings.Split(m.Subject, ".")[1]); description != nil {
				answer, _ := json.Marshal(description) // cannot fail
				_ = m.Respond(answer)                  // the asker counts answers, and may ask again
			}
		case <-g.closing:
			for _, sub := range subs {
				_ = sub.Unsubscribe() // fails only if the connection has ended
			}
			return
		}
	}
}

// describe returns nil for a verb that it does not know.
func (g *Gateway) describe(self micro.ServiceIdentity, verb string) any {
	info := micro.Info{ServiceIdentity: self, Type: micro.InfoResponseType, Description: g.cfg.Service.Description, Endpoints: []micro.EndpointInfo{}}
	stats := micro.Stats{ServiceIdentity: self, Type: micro.StatsResponseType, Started: g.stats.started, Endpoints: []*micro.EndpointStats{}}
	for _, method := range g.cfg.Service.Methods {
		e := g.stats.of(method)
		e.Name, e.Subject, e.QueueGroup = method, g.prefix+g.cfg.Service.Address+"."+method, queueGroup
		info.Endpoints = append(info.Endpoints, micro.EndpointInfo{Name: e.Name, Subject: e.Subject, QueueGroup: e.QueueGroup})
		stats.Endpoints = append(stats.Endpoints, &e)
	}
	switch verb {
	case micro.InfoVerb.String():
		return info
	case micro.StatsVerb.String():
		return stats
	case micro.PingVerb.String():
		return micro.Ping{ServiceIdentity: self, Type: micro.PingResponseType}
	}
	return nil
}

// stats count the calls that came through one gateway, for the methods that it shows.
type stats struct {
	started time.Time

	mu      sync.Mutex
	methods map[string]*micro.EndpointStats
}

func newStats(methods []string) *stats {
	s := &stats{started: time.Now().UTC(), methods: map[string]*micro.EndpointStats{}}
	for _, method := range methods {
		s.methods[method] = new(micro.EndpointStats)
	}
	return s
}

func (s *stats) count(method string, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.methods[method]; e != nil {
		e.NumRequests++
		e.ProcessingTime += took
		e.AverageProcessingTime = e.ProcessingTime / time.Duration(e.NumRequests)
	}
}

// countError keeps only the code, since the error's text may quote another client's message.
func (s *stats) countError(method string, code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.methods[method]; e != nil {
		e.NumErrors++
		e.LastError = fmt.Sprint("code ", code)
	}
}

func (s *stats) of(method string) micro.EndpointStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.methods[method]
}
