package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/safejson"
)

// This file is the actors' side of package gateway, which takes the calls of plain NATS clients.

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

// read is encoded.decode for a public call.
func (f *format) read(actor reflect.Type, e encoded) (m *method.Named, msg reflect.Value, err error) {
	if m, err = method.Lookup(actor, e.method); err != nil {
		return nil, msg, err
	}
	if msg = m.NewMessage(); len(e.body) > 0 {
		if err := f.decode(e.body, msg); err != nil {
			return m, msg, fmt.Errorf("%w: %s takes %v as %s: %w", gateway.ErrBadBody, m.Name, m.Message, f.contentType, err)
		}
	}
	return m, msg, nil
}

// Expose limits calls from plain NATS clients to these method expressions. With none, it allows
// none. Without Expose, every method can be called. Calls from Go are not limited.
func Expose(methods ...any) Option {
	return func(s *settings) { s.limited, s.expose = true, append(s.expose, methods...) }
}

// nameExposed turns the method expressions of Expose into names.
func (s *settings) nameExposed(actor reflect.Type) error {
	for _, f := range s.expose {
		name, err := method.NameOf(actor, f)
		if err != nil {
			return fmt.Errorf("expose: %w", err)
		}
		if i, found := slices.BinarySearch(s.exposed, name); !found {
			s.exposed = slices.Insert(s.exposed, i, name)
		}
	}
	return nil
}

// WithCode wraps a method's error so that a plain NATS client gets this code in place of 500. The
// reply's header Troupe-Ran says that the method ran, whatever the code. If err is nil, so is the result.
func WithCode(err error, code int) error {
	if err == nil {
		return nil
	}
	return &fault.CodedError{Code: code, Err: err}
}

func (m *poolMember) newGateway() (*gateway.Gateway, error) {
	service := gateway.Service{
		ID: m.ID(), Address: "any", Methods: m.spec.exposed,
		Description: fmt.Sprintf("a pool of %d actors of type %v", m.client.size, m.spec.typ),
		Metadata:    map[string]string{"troupe.size": strconv.Itoa(m.client.size)},
	}
	if !m.spec.limited {
		service.Methods = method.Names(m.spec.typ)
	}
	n, router := m.node, gateway.Router(m)
	if m.spec.keyed != nil {
		router, service.Address = keyRouter{m}, "key.*"
		service.Description = fmt.Sprintf("an actor of type %v for each key", m.spec.typ)
	}
	return gateway.New(gateway.Config{
		Bus: n.bus, Tap: n.host.Tap(), Discovery: &n.discovery, Router: router, Name: m.client.name, Service: service,
	})
}

// Route implements gateway.Router, for "<rank | any>.<Method>".
func (m *poolMember) Route(path string) (gateway.Target, string, error) {
	c := m.client
	rankText, name, ok := strings.Cut(path, ".")
	if !ok {
		return nil, "", errors.New("the subject names no method: end it with .<rank>.<Method> or .any.<Method>")
	}
	rank, err := strconv.Atoi(rankText)
	if rankText == "any" {
		rank = c.NextReady(int((c.pool().next.Add(1) - 1) % uint64(c.size)))
	} else if err != nil || rank < 0 || rank >= c.size {
		return nil, "", fmt.Errorf("pool %s has no rank %.20q: give 0 to %d, or any", printable.Text(c.name), rankText, c.size-1)
	}
	return namedRank{c, rank}, name, nil
}

// Paused implements gateway.Router.
func (m *poolMember) Paused() error {
	if m.Leased() {
		return nil
	}
	return fmt.Errorf("pool %s is paused: %v cannot reach JetStream", printable.Text(m.client.name), m.node.bus.Self())
}

func publicRequest(public gateway.Request) request {
	req := request{kind: kindJSON, method: public.Method, trace: public.Trace, body: public.Body}
	if public.Msgpack {
		req.kind = kindMsgpack
	}
	return req
}

// Start implements gateway.Target.
func (a namedRank) Start(public gateway.Request, done func(shard.Response)) (recall func(), err error) {
	call, err := a.enqueue(context.Background(), publicRequest(public), func(r response) {
		r.err = r.explain("ask", "", a)
		done(r.forShard())
	})
	return call.Recall, err
}

// servePublic is serveAsk for a call that has come through a gateway.
func (m *poolMember) servePublic(from ticket, c *actorCell, req request) {
	quota, size := &c.assignment.public, len(req.body)
	var err error
	if c.limited && !slices.Contains(c.exposed, req.method) {
		err = fmt.Errorf("%w: %v exposes no method %.80q", ErrNotMethod, c.typ, req.method)
	} else {
		err = quota.Take(size)
	}
	if err != nil {
		from.answer(outcome{notRun, err})
		return
	}
	m.Accept()
	a := newServedAsk(c, req)
	a.format = formats[req.kind]
	a.sink = func(r response) {
		quota.Return(size)
		m.Reply(from, r.forShard())
	}
	from.Track(a.abandon)
	c.reportLater(a.submit())
}
