package observe

import (
	"context"
	"errors"
	"fmt"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
)

// A tracer is a tap.Tracer. Its carrier is the propagator's fields, as a URL query.
type tracer struct {
	spans      trace.Tracer
	propagator propagation.TextMapPropagator
	node       attribute.KeyValue
}

func newTracer(sys *actor.System, cfg Config) *tracer {
	t := &tracer{cfg.TracerProvider.Tracer(scope), cfg.Propagator, nodeKey.String(sys.Bus().Self().Name)}
	if t.propagator == nil {
		t.propagator = propagation.TraceContext{}
	}
	return t
}

func (t *tracer) Send(ctx context.Context, call tap.Call) (carrier string, end func(error)) {
	kind := trace.SpanKindClient
	if call.Told {
		kind = trace.SpanKindProducer
	}
	ctx, end = t.startCall(ctx, call, kind)
	fields := url.Values{}
	t.propagator.Inject(ctx, propagation.HeaderCarrier(fields))
	return fields.Encode(), end
}

func (t *tracer) Handle(ctx context.Context, call tap.Call, carrier string) (_ context.Context, end func(error)) {
	fields, _ := url.ParseQuery(carrier) // what is malformed is left out, and the span starts a trace
	kind := trace.SpanKindServer
	if call.Told {
		kind = trace.SpanKindConsumer
	}
	return t.startCall(t.propagator.Extract(ctx, propagation.HeaderCarrier(fields)), call, kind)
}

// Publish names the headers in lower case, as W3C does: NATS clients tell the cases apart.
func (t *tracer) Publish(ctx context.Context, topic string) (header map[string][]string, end func(error)) {
	topic = strings.ToValidUTF8(topic, "\uFFFD")
	ctx, end = t.start(ctx, "publish "+topic, trace.SpanKindProducer, t.node, destinationKey.String(topic))
	fields := propagation.MapCarrier{}
	t.propagator.Inject(ctx, fields)
	header = make(map[string][]string, len(fields))
	for name, value := range fields {
		header[strings.ToLower(name)] = []string{value}
	}
	return header, end
}

// Carrier passes on only the headers that the propagator reads, in whatever case they came.
func (t *tracer) Carrier(header map[string][]string) string {
	fields := url.Values{}
	for _, field := range t.propagator.Fields() {
		for name, values := range header {
			if strings.EqualFold(name, field) {
				fields[textproto.CanonicalMIMEHeaderKey(field)] = values
			}
		}
	}
	return fields.Encode()
}

func (t *tracer) startCall(ctx context.Context, call tap.Call, kind trace.SpanKind) (_ context.Context, end func(error)) {
	group := series(call.Group)
	attributes := []attribute.KeyValue{t.node, groupKey.String(group), methodKey.String(call.Method)}
	if call.Rank != tap.AllRanks {
		attributes = append(attributes, rankKey.Int(call.Rank))
	}
	return t.start(ctx, group+"/"+call.Method, kind, attributes...)
}

func (t *tracer) start(ctx context.Context, name string, kind trace.SpanKind, attributes ...attribute.KeyValue) (_ context.Context, end func(error)) {
	ctx, span := t.spans.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, "")
			span.SetAttributes(errorKey.String(errorType(err)))
		}
		span.End()
	}
}

// errorType is the code that an error has from actor.WithCode, or else its type. Its text may quote the message.
func errorType(err error) string {
	if coded, ok := errors.AsType[*fault.CodedError](err); ok {
		return strconv.Itoa(coded.Code)
	}
	return fmt.Sprintf("%T", err)
}
