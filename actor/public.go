package actor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/safejson"
	"github.com/troupe/troupe/natsbus"
)

// This file serves "<namespace>.to.<pool>.<rank | any>.<Method>" to plain NATS clients. The hosts
// form a queue group. The one that gets a request sends it on to the rank, and replies.

const (
	// mostPublicCalls is how many requests a host has under way before it answers 503.
	mostPublicCalls = 10_000

	// publicPatience is how long a request waits for a rank that is between hosts. It outlasts most
	// planned moves, and is shorter than clients' usual timeouts.
	publicPatience = time.Second
)

// The statuses of error replies.
const (
	statusBadRequest  = 400
	statusNotFound    = 404
	statusFailed      = 500
	statusUnavailable = 503
)

// A format is how the message and the reply of a public call are encoded.
type format struct {
	contentType string
	decode      func([]byte, reflect.Value) error
	append      func(b []byte, v reflect.Value, limit int64) ([]byte, error)
}

var formats = map[packetKind]*format{
	kindMsgpack: {"application/msgpack", codec.UnmarshalPortable, codec.AppendPortable},
	kindJSON:    {"application/json", safejson.Unmarshal, safejson.Append},
}

var errBadBody = fault.BadBody.New("malformed body")

// read is encoded.decode for a public call.
func (f *format) read(actor reflect.Type, e encoded) (m *method.Named, msg reflect.Value, err error) {
	if m, err = method.Lookup(actor, e.method); err != nil {
		return nil, msg, err
	}
	if msg = m.NewMessage(); len(e.body) > 0 {
		if err := f.decode(e.body, msg); err != nil {
			return m, msg, fmt.Errorf("%w: %s takes %v as %s: %w", errBadBody, m.Name, m.Message, f.contentType, err)
		}
	}
	return m, msg, nil
}

// A gateway is a host's subscription to its pool's public subjects.
type gateway struct {
	member *poolMember

	mu      sync.Mutex
	sub     *nats.Subscription
	closed  bool
	drained chan struct{}
	calls   int
	idle    background.Wakeup // calls has come to 0
}

func (g *gateway) open(ctx context.Context) error {
	client := g.member.client
	namespace, err := natsbus.Token(client.node.bus.Config().Namespace)
	if err != nil {
		return err
	}
	pool, err := natsbus.Token(client.name)
	if err != nil {
		return err
	}
	prefix, conn := namespace+".to."+pool+".", client.node.bus.Conn()
	opened := make(chan error, 1)
	background.Go(func() { // the connection may block, and its callbacks inherit the goroutine's rank
		sub, err := conn.QueueSubscribe(prefix+">", "troupe", func(m *nats.Msg) { g.admit(m, strings.TrimPrefix(m.Subject, prefix)) })
		if err == nil {
			sub.SetClosedHandler(func(string) { close(g.drained) })
			g.mu.Lock()
			if g.sub = sub; g.closed {
				defer g.shut()
			}
			g.mu.Unlock()
			flushing, cancel := context.WithTimeout(g.member.Context(), client.Patience())
			defer cancel()
			err = conn.FlushWithContext(flushing)
		}
		opened <- err
	})
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("subscribe to %s>: %w", prefix, err)
	}
	return nil
}

func (g *gateway) take() *nats.Subscription {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	return g.sub
}

// drain leaves new requests to the other hosts, and waits for those that the server has sent.
func (g *gateway) drain(ctx context.Context) error {
	sub := g.take()
	if sub == nil {
		return nil
	}
	go func() { _ = sub.Drain() }() // fails only if the subscription has ended
	return await(ctx, g.drained)
}

func (g *gateway) shut() {
	if sub := g.take(); sub != nil {
		go func() { _ = sub.Unsubscribe() }() // fails only if the subscription has ended
	}
}

// count adds to the number of requests under way, and returns it.
func (g *gateway) count(delta int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.calls += delta; g.calls == 0 && delta != 0 {
		g.idle.Raise()
	}
	return g.calls
}

func (g *gateway) wait(ctx context.Context) (err error) {
	for err == nil && g.count(0) > 0 {
		err = await(ctx, g.idle)
	}
	return err
}

func (g *gateway) admit(m *nats.Msg, path string) {
	if g.count(1) > mostPublicCalls {
		g.refuse(m, statusUnavailable, fmt.Errorf("%w: %d requests are under way", ErrFull, mostPublicCalls))
		g.count(-1)
		return
	}
	go func() {
		defer g.count(-1)
		reply, status, err := g.relay(m, path)
		if err == nil && m.Reply != "" {
			if err = m.RespondMsg(reply); err != nil {
				status, err = statusFailed, fmt.Errorf("the method ran, but its reply of %d bytes cannot be sent: %w", len(reply.Data), err)
			}
		}
		if err != nil {
			g.refuse(m, status, err)
		}
	}()
}

// refuse replies in the manner of NATS services. The body repeats the error, for clients that show no headers.
func (g *gateway) refuse(m *nats.Msg, status int, err error) {
	const longest = 1000
	text := err.Error()
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text[:min(len(text), longest)], "")), " ")
	body, _ := json.Marshal(map[string]any{"code": status, "error": text}) // cannot fail
	header := nats.Header{"Nats-Service-Error": {text}, "Nats-Service-Error-Code": {strconv.Itoa(status)}, "Content-Type": {"application/json"}}
	if m.RespondMsg(&nats.Msg{Header: header, Data: body}) != nil { // as when nobody waits for a reply
		g.member.node.log.Warn("a call from a NATS client failed", "subject", m.Subject, "error", text)
	}
}

func (g *gateway) relay(m *nats.Msg, path string) (reply *nats.Msg, status int, err error) {
	client := g.member.client
	rankText, name, ok := strings.Cut(path, ".")
	if !ok {
		return nil, statusNotFound, errors.New("the subject names no method: end it with .<rank>.<Method> or .any.<Method>")
	}
	rank, err := strconv.Atoi(rankText)
	if rankText == "any" {
		rank = client.NextReady(int((client.pool().next.Add(1) - 1) % uint64(client.size)))
	} else if err != nil || rank < 0 || rank >= client.size {
		return nil, statusNotFound, fmt.Errorf("pool %s has no rank %.20q: give 0 to %d, or any", client.name, rankText, client.size-1)
	}
	if !g.member.Leased() {
		return nil, statusUnavailable, fmt.Errorf("pool %s is paused: %v cannot reach JetStream", client.name, client.node.bus.Self())
	}
	kind := kindOf(m.Header)

	responses := make(chan response, 1)
	to := namedRank{client, rank}
	call, err := to.enqueue(g.member.Context(), request{kind: kind, method: name, body: m.Data}, func(r response) { responses <- r })
	if err != nil {
		return nil, statusBadRequest, err
	}
	for {
		select {
		case r := <-responses:
			if r.err != nil {
				return nil, statusOf(r.outcome), r.explain("ask", "", to)
			}
			return &nats.Msg{Header: nats.Header{"Content-Type": {formats[kind].contentType}}, Data: r.body}, 0, nil
		case <-time.After(publicPatience):
			call.Recall()
		}
	}
}

// kindOf goes by Content-Type. All but msgpack is JSON, since tools send that under many labels.
func kindOf(header nats.Header) packetKind {
	for key, values := range header { // NATS keeps the case of a header's name
		if strings.EqualFold(key, "Content-Type") && len(values) > 0 {
			if media, _, _ := mime.ParseMediaType(values[0]); strings.HasSuffix(media, "msgpack") {
				return kindMsgpack
			}
		}
	}
	return kindJSON
}

func statusOf(o outcome) int {
	switch {
	case o.status != notRun:
		return statusFailed
	case errors.Is(o.err, errBadBody):
		return statusBadRequest
	case errors.Is(o.err, ErrNotMethod):
		return statusNotFound
	}
	return statusUnavailable
}
