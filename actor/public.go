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

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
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
	append      func([]byte, reflect.Value) ([]byte, error)
}

var formats = map[packetKind]*format{
	kindMsgpack: {"application/msgpack", codec.UnmarshalValue, codec.AppendPortable},
	kindJSON: {
		"application/json",
		func(data []byte, v reflect.Value) error { return json.Unmarshal(data, v.Addr().Interface()) },
		func(b []byte, v reflect.Value) ([]byte, error) {
			data, err := json.Marshal(v.Interface())
			return append(b, data...), err
		},
	},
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

// A door is a host's subscription to its pool's public subjects.
type door struct {
	mu      sync.Mutex
	sub     *nats.Subscription
	closed  bool
	drained chan struct{}
	calls   int
	idle    wakeup // calls has come to 0
}

func (d *door) open(ctx context.Context, h *host) error {
	namespace, err := natsbus.Token(h.node.bus.Config().Namespace)
	if err != nil {
		return err
	}
	prefix, conn := namespace+".to."+h.token+".", h.node.bus.Conn()
	opened := make(chan error, 1)
	background(func() { // the connection may block, and its callbacks inherit the goroutine's rank
		sub, err := conn.QueueSubscribe(prefix+">", "troupe", func(m *nats.Msg) { h.admit(m, strings.TrimPrefix(m.Subject, prefix)) })
		if err == nil {
			sub.SetClosedHandler(func(string) { close(d.drained) })
			d.mu.Lock()
			if d.sub = sub; d.closed {
				defer d.shut()
			}
			d.mu.Unlock()
			flushing, cancel := context.WithTimeout(h.ctx, h.patience())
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

func (d *door) take() *nats.Subscription {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	return d.sub
}

// drain leaves new requests to the other hosts, and waits for those that the server has sent.
func (d *door) drain(ctx context.Context) error {
	sub := d.take()
	if sub == nil {
		return nil
	}
	go func() { _ = sub.Drain() }() // fails only if the subscription has ended
	return await(ctx, d.drained)
}

func (d *door) shut() {
	if sub := d.take(); sub != nil {
		go func() { _ = sub.Unsubscribe() }() // fails only if the subscription has ended
	}
}

// count adds to the number of requests under way, and returns it.
func (d *door) count(delta int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.calls += delta; d.calls == 0 && delta != 0 {
		d.idle.raise()
	}
	return d.calls
}

func (d *door) wait(ctx context.Context) (err error) {
	for err == nil && d.count(0) > 0 {
		err = await(ctx, d.idle)
	}
	return err
}

func (h *host) admit(m *nats.Msg, path string) {
	if h.door.count(1) > mostPublicCalls {
		h.refuse(m, statusUnavailable, fmt.Errorf("%w: %d requests are under way", ErrFull, mostPublicCalls))
		h.door.count(-1)
		return
	}
	go func() {
		defer h.door.count(-1)
		reply, status, err := h.relay(m, path)
		if err == nil && m.Reply != "" {
			if err = m.RespondMsg(reply); err != nil {
				status, err = statusFailed, fmt.Errorf("the method ran, but its reply of %d bytes cannot be sent: %w", len(reply.Data), err)
			}
		}
		if err != nil {
			h.refuse(m, status, err)
		}
	}()
}

// refuse replies in the manner of NATS services. The body repeats the error, for clients that show no headers.
func (h *host) refuse(m *nats.Msg, status int, err error) {
	const longest = 1000
	text := err.Error()
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text[:min(len(text), longest)], "")), " ")
	body, _ := json.Marshal(map[string]any{"code": status, "error": text}) // cannot fail
	header := nats.Header{"Nats-Service-Error": {text}, "Nats-Service-Error-Code": {strconv.Itoa(status)}, "Content-Type": {"application/json"}}
	if m.RespondMsg(&nats.Msg{Header: header, Data: body}) != nil { // as when nobody waits for a reply
		h.node.log.Warn("a call from a NATS client failed", "subject", m.Subject, "error", text)
	}
}

func (h *host) relay(m *nats.Msg, path string) (reply *nats.Msg, status int, err error) {
	rankText, name, ok := strings.Cut(path, ".")
	if !ok {
		return nil, statusNotFound, errors.New("the subject names no method: end it with .<rank>.<Method> or .any.<Method>")
	}
	rank, err := strconv.Atoi(rankText)
	if rankText == "any" {
		rank = h.anyRank()
	} else if err != nil || rank < 0 || rank >= h.size {
		return nil, statusNotFound, fmt.Errorf("pool %s has no rank %.20q: give 0 to %d, or any", h.name, rankText, h.size-1)
	}
	if !h.leased() {
		return nil, statusUnavailable, fmt.Errorf("pool %s is paused: %v cannot reach JetStream", h.name, h.node.bus.Self())
	}
	kind := kindOf(m.Header)

	responses := make(chan response, 1)
	route, e, err := namedRank{h.view, rank}.enqueue(h.ctx, request{kind: kind, method: name, body: m.Data}, func(r response) { responses <- r })
	if err != nil {
		return nil, statusBadRequest, err
	}
	for {
		select {
		case r := <-responses:
			if r.err != nil {
				return nil, statusOf(r.outcome), r.explain("ask", "", route.namedRank)
			}
			return &nats.Msg{Header: nats.Header{"Content-Type": {formats[kind].contentType}}, Data: r.body}, 0, nil
		case <-time.After(publicPatience):
			route.recall(e)
		}
	}
}

// recall fails a request unless it is with a host.
func (r *route) recall(e *entry) {
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	if e.Waiting() {
		r.settle(e, response{outcome: outcome{notRun, errBetweenHosts}})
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

// anyRank takes the ranks in turn, and passes over those whose host does not answer.
func (h *host) anyRank() int {
	rank := int((h.pool().next.Add(1) - 1) % uint64(h.size))
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.chart.Load()
	for range c.Spans {
		span := c.At(rank)
		if h.ready(span) {
			break
		}
		rank = span.End % h.size
	}
	return rank
}
