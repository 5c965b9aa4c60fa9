package observe

import (
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/actors/system"
)

// scope is the instrumentation scope of all metrics and spans.
const scope = "github.com/troupe/troupe/observe"

// Config says where [Instrument] reports to. At least one provider must be set. For the global ones,
// give otel.GetMeterProvider() and otel.GetTracerProvider().
type Config struct {
	// MeterProvider gets the metrics that docs/debugging.md lists. If it is nil, none is kept.
	MeterProvider metric.MeterProvider

	// TracerProvider gets a client span for each ask, and a server span for the method that answers
	// it, whose context carries that span. A told or published message gets a producer and a consumer
	// span likewise. If it is nil, nothing is traced.
	TracerProvider trace.TracerProvider

	// Propagator carries a span from the asker to the method, within a process as between two, and
	// in the headers of topics and of plain NATS clients. The default is W3C Trace Context, without baggage.
	Propagator propagation.TextMapPropagator
}

// Instrument reports on the ranks and actors of sys until stop is called. Each process of a program
// instruments its own System; a trace ends at an actor whose System is not.
//
// A System has one TracerProvider at a time. Calling stop again does nothing.
func Instrument(sys *actor.System, cfg Config) (stop func() error, err error) {
	switch {
	case sys == nil:
		return nil, errors.New("instrument: the System is nil")
	case cfg.MeterProvider == nil && cfg.TracerProvider == nil:
		return nil, errors.New("instrument: set Config.MeterProvider, Config.TracerProvider or both")
	}
	insides := (*system.System)(sys)
	stopSpans, stopMetrics := func() {}, func() error { return nil }
	if cfg.TracerProvider != nil {
		var ok bool
		if stopSpans, ok = insides.Node().Tap().Trace(newTracer(sys, cfg)); !ok {
			return nil, errors.New("instrument: the System is traced already: call the earlier stop first")
		}
	}
	if cfg.MeterProvider != nil {
		if stopMetrics, err = measure(insides, cfg.MeterProvider.Meter(scope)); err != nil {
			stopSpans()
			return nil, fmt.Errorf("instrument: %w", err)
		}
	}
	return sync.OnceValue(func() error {
		stopSpans()
		return stopMetrics()
	}), nil
}
