// Package gateway serves "<namespace>.to.<name>.>" to plain NATS clients, in the manner of a NATS service.
// The hosts of a name form a queue group. The one that gets a request sends it on to the actor, and replies.
//
// The package owns the subscriptions, the bounds on calls under way, the codes and headers of replies, and
// the answers to discovery. A [Router] says which actor a subject means, and bodies are decoded by the
// actor. It may import natsbus, the layers below that, and the other packages of internal/actors.
package gateway

import (
	"context"
	"fmt"
	"mime"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/bubble"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/natspath"
	"github.com/troupe/troupe/natsbus"
)

const (
	queueGroup = "troupe"

	// anyChoices is among how many actors a call to "any" looks for the one with the fewest calls.
	anyChoices = 4
)

// A Router finds the actors behind a gateway. Its methods do not block.
type Router interface {
	// Route reads what follows the name in a subject. For a path that starts with "any." it is called
	// again while the actor is busy, and should return another. An error is answered with 404.
	Route(path string) (to Target, method string, err error)

	// Paused returns an error while this host may pass no call on.
	Paused() error
}

// A Target is one actor. Calls are bounded for each, so the Targets of one actor must be equal.
type Target interface {
	// Start sends a request, and does not block. Unless it fails, done is called once, and does not block.
	// Calling recall fails the request if no host has it.
	Start(req Request, done func(shard.Response)) (recall func(), err error)
}

// A Request is a call from a plain NATS client.
type Request struct {
	Method  string
	Msgpack bool   // otherwise the body and the reply are JSON
	Trace   string // the carrier of a tap.Tracer
	ID      string // the header Nats-Msg-Id
	Body    []byte
}

// Config describes one host of a name.
type Config struct {
	Bus       *natsbus.Bus
	Tap       *tap.Tap
	Discovery *Discovery
	Router    Router
	Name      string
	Service   Service
}

// A Gateway is a host's subscription to the subjects of a name.
type Gateway struct {
	cfg     Config
	prefix  string // of its subjects, with the last dot
	stats   *stats
	closing chan struct{}
	idle    background.Wakeup // the last call under way has been answered
	recalls recallQueue

	mu     sync.Mutex
	sub    *natspath.Standing
	closed bool
	loads  loads
}

// New returns a gateway that is not open yet.
func New(cfg Config) (*Gateway, error) {
	prefix, err := natsbus.Token(cfg.Bus.Config().Namespace)
	if err != nil {
		return nil, err
	}
	name, err := natsbus.Token(cfg.Name)
	if err != nil {
		return nil, err
	}
	return &Gateway{
		cfg: cfg, prefix: prefix + ".to." + name + ".", stats: newStats(cfg.Service.Methods),
		closing: make(chan struct{}), idle: background.NewWakeup(),
	}, nil
}

// Open subscribes, and returns once the server has that. [Gateway.Close] must follow, even if it fails.
func (g *Gateway) Open(ctx context.Context) error {
	err := background.Call(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, link.Patience*g.cfg.Bus.Config().DeadAfter)
		defer cancel()
		if err := g.offerDiscovery(ctx); err != nil {
			return err
		}
		namespace, _, _ := strings.Cut(g.prefix, ".")
		return natspath.WithinLimit(ctx, g.cfg.Bus.Conn(), namespace, g.subscribe)
	})
	if err != nil {
		return fmt.Errorf("subscribe to %s>: %w", g.prefix, err)
	}
	g.checkDiscovery()
	return nil
}

func (g *Gateway) subscribe() error {
	sub, err := natspath.Stand(g.cfg.Bus.Conn, func(conn *nats.Conn) (*nats.Subscription, error) {
		return conn.QueueSubscribe(g.prefix+">", queueGroup, g.serve)
	})
	if err != nil {
		return err
	}
	g.mu.Lock()
	if g.sub = sub; g.closed {
		defer g.Close()
	}
	g.mu.Unlock()
	return nil
}

// take ends discovery, and returns the subscription for its caller to end, if there is one yet.
func (g *Gateway) take() *natspath.Standing {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.closed = true
		close(g.closing)
	}
	return g.sub
}

// Drain leaves new requests to the other hosts, and waits for those that the server has sent to arrive.
func (g *Gateway) Drain(ctx context.Context) error {
	sub := g.take()
	if sub == nil {
		return nil
	}
	stop := sub.Drain
	if bubble.Inside() { // Drain takes a timer from a pool that the whole process shares, which is fatal there
		stop = sub.Unsubscribe
	}
	go func() { _ = stop() }() // fails only if the subscription has ended
	return background.Await(ctx, sub.Ended())
}

// AwaitIdle waits until no call is under way.
func (g *Gateway) AwaitIdle(ctx context.Context) error {
	for {
		g.mu.Lock()
		calls := g.loads.total.calls
		g.mu.Unlock()
		if calls == 0 {
			return nil
		}
		if err := background.Await(ctx, g.idle); err != nil {
			return err
		}
	}
}

// Close takes no more requests. It does not block.
func (g *Gateway) Close() {
	if sub := g.take(); sub != nil {
		go func() { _ = sub.Unsubscribe() }() // fails only if the subscription has ended
	}
}

// A call is a request that is under way. It has no goroutine until its response comes.
type call struct {
	gateway *Gateway
	msg     *nats.Msg
	request Request
	target  Target // nil unless it counts towards the loads
	size    int
	began   time.Time
	recall  recallEntry
}

func (g *Gateway) serve(m *nats.Msg) {
	c := &call{gateway: g, msg: m, size: m.Size(), began: time.Now()}
	to, method, err := g.route(strings.TrimPrefix(m.Subject, g.prefix))
	if err != nil {
		c.finish(refusal(codeNotFound, err))
		return
	}
	c.request = Request{Method: method, Msgpack: isMsgpack(m.Header), ID: headerValue(m.Header, nats.MsgIdHdr), Body: m.Data}
	if tracer := g.cfg.Tap.Tracer(); tracer != nil {
		c.request.Trace = tracer.Carrier(m.Header)
	}
	if err = g.cfg.Router.Paused(); err == nil {
		g.mu.Lock()
		err = g.loads.add(to, c.size)
		g.mu.Unlock()
	}
	if err != nil {
		c.finish(refusal(codeUnavailable, err))
		return
	}
	c.target = to
	recall, err := to.Start(c.request, func(r shard.Response) { go c.finish(replyTo(r)) })
	if err != nil {
		c.finish(refusal(codeBadRequest, err))
		return
	}
	g.recalls.add(&c.recall, recall)
}

// route keeps calls to "any" away from an actor that is stuck, while others are not.
func (g *Gateway) route(path string) (best Target, method string, err error) {
	if best, method, err = g.cfg.Router.Route(path); err != nil || !strings.HasPrefix(path, "any.") {
		return best, method, err
	}
	fewest := g.callsTo(best)
	for i := 1; i < anyChoices && fewest > 0; i++ {
		if to, _, err := g.cfg.Router.Route(path); err == nil {
			if calls := g.callsTo(to); calls < fewest {
				best, fewest = to, calls
			}
		}
	}
	return best, method, nil
}

func (g *Gateway) callsTo(to Target) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loads.byTarget[to].calls
}

// isMsgpack goes by Content-Type. All else is JSON, since tools send that under many labels.
func isMsgpack(header nats.Header) bool {
	media, _, _ := mime.ParseMediaType(headerValue(header, "Content-Type"))
	return strings.HasSuffix(media, "msgpack")
}

func headerValue(header nats.Header, name string) string {
	for key, values := range header { // NATS keeps the case of a header's name
		if strings.EqualFold(key, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

func (c *call) finish(r reply) {
	g := c.gateway
	g.recalls.remove(&c.recall)
	g.stats.count(c.request.Method, time.Since(c.began)) // before the reply, whose reader may ask for them
	c.respond(r)
	if c.target != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.loads.remove(c.target, c.size); g.loads.total.calls == 0 {
			g.idle.Raise()
		}
	}
}
