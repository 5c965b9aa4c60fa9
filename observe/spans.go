package observe

import (
	"context"
	"fmt"
	"net/url"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/actor"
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

func (t *tracer) Ask(ctx context.Context, call tap.Call) (carrier string, end func(error)) {
	ctx, end = t.start(ctx, call, trace.SpanKindClient)
	fields := url.Values{}
	t.propagator.Inject(ctx, propagation.HeaderCarrier(fields))
	return fields.Encode(), end
}

func (t *tracer) Handle(ctx context.Context, call tap.Call, carrier string) (_ context.Context, end func(error)) {
	fields, _ := url.ParseQuery(carrier) // what is malformed is left out, and the span starts a trace
	return t.start(t.propagator.Extract(ctx, propagation.HeaderCarrier(fields)), call, trace.SpanKindServer)
}

func (t *tracer) start(ctx context.Context, call tap.Call, kind trace.SpanKind) (_ context.Context, end func(error)) {
	group := series(call.Group)
	attributes := []attribute.KeyValue{t.node, groupKey.String(group), methodKey.String(call.Method)}
	if call.Rank != tap.AllRanks {
		attributes = append(attributes, rankKey.Int(call.Rank))
	}
	ctx, span := t.spans.Start(ctx, group+"/"+call.Method, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx, func(err error) {
		if err != nil { // only its type, since the text may quote the message
			span.SetStatus(codes.Error, "")
			span.SetAttributes(attribute.String("error.type", fmt.Sprintf("%T", err)))
		}
		span.End()
	}
}
