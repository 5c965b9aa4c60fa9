package observe

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/troupe/troupe/internal/actors/system"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/report/tap"
)

const (
	nodeKey   = attribute.Key("troupe.node")
	groupKey  = attribute.Key("troupe.group")
	callKey   = attribute.Key("troupe.call")
	methodKey = attribute.Key("troupe.method")
	rankKey   = attribute.Key("troupe.rank")
)

// series names a group in attributes. Unnamed pools, such as "main.Worker#7", go by their type, or a
// program that keeps making them would keep making time series.
func series(group string) string {
	if typ, ok := strings.CutSuffix(strings.TrimRight(group, "0123456789"), "#"); ok && strings.Contains(typ, ".") {
		group = typ
	}
	return strings.ToValidUTF8(group, "\uFFFD") // exporters refuse anything else
}

// meters turns the events of a System into metrics.
type meters struct {
	sys     *system.System
	node    attribute.KeyValue
	tallies sync.Map // tallyKey to *tally

	collectives metric.Float64Histogram

	sent, sentBytes, handled, restarts metric.Int64ObservableCounter
	linkMessages, linkBytes, resends   metric.Int64ObservableCounter
	depth                              metric.Int64ObservableGauge
}

type tallyKey struct {
	kind        tap.Kind
	group, name string
}

// A tally counts events of one series until they are collected, which is cheaper than telling the
// provider of each.
type tally struct {
	attributes    metric.MeasurementOption
	events, bytes atomic.Int64
}

func measure(sys *system.System, meter metric.Meter) (stop func() error, err error) {
	m := &meters{sys: sys, node: nodeKey.String(sys.Bus().Self().Name)}
	var (
		observables []metric.Observable
		errs        = make([]error, 2)
	)
	counter := func(name, unit, description string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		observables, errs = append(observables, c), append(errs, err)
		return c
	}
	m.sent = counter("troupe.rank.messages", "{message}", "Messages that ranks have given to Send.")
	m.sentBytes = counter("troupe.rank.io", "By", "Bytes that ranks have given to Send.")
	m.handled = counter("troupe.actor.messages", "{message}", "Messages that actors have handled.")
	m.restarts = counter("troupe.actor.restarts", "{restart}", "Restarts of actors.")
	m.linkMessages = counter("troupe.link.messages", "{message}", "Messages of all kinds that the node has sent through NATS.")
	m.linkBytes = counter("troupe.link.io", "By", "Bytes of all kinds that the node has sent through NATS.")
	m.resends = counter("troupe.link.resends", "{resend}", "Times that the node has repeated what NATS had dropped.")
	m.depth, errs[0] = meter.Int64ObservableGauge("troupe.mailbox.depth",
		metric.WithUnit("{message}"), metric.WithDescription("Messages that wait in the mailboxes of a job or pool."))
	m.collectives, errs[1] = meter.Float64Histogram("troupe.collective.duration",
		metric.WithUnit("s"), metric.WithDescription("Time that a rank spends in a collective, its wait for the others included."),
		metric.WithExplicitBucketBoundaries(1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(m.collect, append(observables, m.depth)...)
	if err != nil {
		return nil, err
	}
	unlisten := sys.Node().Tap().Listen(m, tap.Send, tap.Collective, tap.Method, tap.Restart)
	return func() error {
		unlisten()
		return registration.Unregister()
	}, nil
}

// Hear implements tap.Listener.
func (m *meters) Hear(e tap.Event) {
	t := m.tally(tallyKey{e.Kind, series(e.Source.Name), e.Name})
	if e.Kind == tap.Collective {
		m.collectives.Record(context.Background(), (e.End - e.Start).Seconds(), t.attributes)
		return
	}
	t.events.Add(1)
	t.bytes.Add(int64(e.Bytes))
}

func (m *meters) tally(key tallyKey) *tally {
	if key.kind == tap.Method {
		key.name = "" // it may come from the network, and name no method
	}
	t, known := m.tallies.Load(key)
	if !known {
		attributes := []attribute.KeyValue{m.node, groupKey.String(key.group)}
		if key.kind == tap.Collective {
			attributes = append(attributes, callKey.String(key.name))
		}
		t, _ = m.tallies.LoadOrStore(key, &tally{attributes: metric.WithAttributeSet(attribute.NewSet(attributes...))})
	}
	return t.(*tally)
}

func (m *meters) collect(_ context.Context, o metric.Observer) error {
	for key, value := range m.tallies.Range {
		switch t := value.(*tally); key.(tallyKey).kind {
		case tap.Send:
			o.ObserveInt64(m.sent, t.events.Load(), t.attributes)
			o.ObserveInt64(m.sentBytes, t.bytes.Load(), t.attributes)
		case tap.Method:
			o.ObserveInt64(m.handled, t.events.Load(), t.attributes)
		case tap.Restart:
			o.ObserveInt64(m.restarts, t.events.Load(), t.attributes)
		default:
		}
	}
	stats, node := m.sys.Bus().Stats(), metric.WithAttributes(m.node)
	o.ObserveInt64(m.linkMessages, int64(stats.Messages), node)
	o.ObserveInt64(m.linkBytes, int64(stats.Bytes), node)
	o.ObserveInt64(m.resends, int64(stats.Resends), node)
	for group, depth := range m.depths() {
		o.ObserveInt64(m.depth, depth, metric.WithAttributes(m.node, groupKey.String(group)))
	}
	return nil
}

func (m *meters) depths() map[string]int64 {
	depths := map[string]int64{}
	add := func(group string, mailboxes []int) {
		var sum int64
		for _, depth := range mailboxes {
			sum += int64(depth)
		}
		depths[series(group)] += sum
	}
	for _, job := range m.sys.Node().Inspect(false) {
		add(job.Name, job.Ranks.Mailbox)
	}
	for _, pool := range m.sys.Actors().(inspect.Actors).Pools() {
		add(pool.Name, pool.Ranks.Mailbox)
	}
	return depths
}
