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
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/tap"
)

const (
	nodeKey   = attribute.Key("troupe.node")
	groupKey  = attribute.Key("troupe.group")
	callKey   = attribute.Key("troupe.call")
	methodKey = attribute.Key("troupe.method")
	rankKey   = attribute.Key("troupe.rank")

	// From OpenTelemetry's semantic conventions.
	rpcSystemKey   = attribute.Key("rpc.system.name")
	rpcMethodKey   = attribute.Key("rpc.method")
	destinationKey = attribute.Key("messaging.destination.name")
	errorKey       = attribute.Key("error.type")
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

	collectives, methods metric.Float64Histogram

	sent, sentBytes, handled, restarts metric.Int64ObservableCounter
	linkMessages, linkBytes, resends   metric.Int64ObservableCounter
	deadLetters, moves                 metric.Int64ObservableCounter
	depth, failed                      metric.Int64ObservableGauge
}

type tallyKey struct {
	kind        tap.Kind
	group, name string
	errorType   string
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
		errs        = make([]error, 4)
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
	m.deadLetters = counter("troupe.actor.dead_letters", "{message}", "Told messages that were dropped, or whose method failed.")
	m.moves = counter("troupe.pool.moves", "{rank}", "Ranks of named pools that have come to the node from another host.")
	m.linkMessages = counter("troupe.link.messages", "{message}", "Messages of all kinds that the node has sent over its links.")
	m.linkBytes = counter("troupe.link.io", "By", "Bytes of all kinds that the node has sent over its links.")
	m.resends = counter("troupe.link.resends", "{resend}", "Times that the node has repeated what a path had dropped.")
	m.depth, errs[0] = meter.Int64ObservableGauge("troupe.mailbox.depth",
		metric.WithUnit("{message}"), metric.WithDescription("Messages that wait in the mailboxes of a job or pool."))
	m.collectives, errs[1] = meter.Float64Histogram("troupe.collective.duration",
		metric.WithUnit("s"), metric.WithDescription("Time that a rank spends in a collective, its wait for the others included."),
		metric.WithExplicitBucketBoundaries(1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60))
	m.failed, errs[2] = meter.Int64ObservableGauge("troupe.pool.failed_ranks",
		metric.WithUnit("{rank}"), metric.WithDescription("Ranks on the node that have failed, and handle no messages."))
	m.methods, errs[3] = meter.Float64Histogram("rpc.server.call.duration",
		metric.WithUnit("s"), metric.WithDescription("Time from the start of an actor's method to its reply."),
		metric.WithExplicitBucketBoundaries(1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(m.collect, append(observables, m.depth, m.failed)...)
	if err != nil {
		return nil, err
	}
	unlisten := sys.Node().Tap().Listen(m, tap.Send, tap.Collective, tap.Method, tap.Restart, tap.Handled, tap.DeadLetter, tap.Move)
	return func() error {
		unlisten()
		return registration.Unregister()
	}, nil
}

// Hear implements tap.Listener.
func (m *meters) Hear(e tap.Event) {
	key := tallyKey{kind: e.Kind, group: series(e.Source.Name), name: e.Name}
	if e.Err != nil {
		key.errorType = errorType(e.Err)
	}
	switch t := m.tally(key); e.Kind {
	case tap.Collective:
		m.collectives.Record(context.Background(), (e.End - e.Start).Seconds(), t.attributes)
	case tap.Handled:
		m.methods.Record(context.Background(), (e.End - e.Start).Seconds(), t.attributes)
	default:
		t.events.Add(1)
		t.bytes.Add(int64(e.Bytes))
	}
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
		if key.kind == tap.Handled {
			attributes = append(attributes, rpcSystemKey.String("troupe"), rpcMethodKey.String(rpcMethod(key.group, key.name)))
		}
		if key.errorType != "" {
			attributes = append(attributes, errorKey.String(key.errorType))
		}
		t, _ = m.tallies.LoadOrStore(key, &tally{attributes: metric.WithAttributeSet(attribute.NewSet(attributes...))})
	}
	return t.(*tally)
}

func rpcMethod(group, method string) string {
	if method == tap.UnknownMethod {
		return method
	}
	return group + "/" + method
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
		case tap.DeadLetter:
			o.ObserveInt64(m.deadLetters, t.events.Load(), t.attributes)
		case tap.Move:
			o.ObserveInt64(m.moves, t.events.Load(), t.attributes)
		default:
		}
	}
	stats, node := m.sys.Bus().Stats(), metric.WithAttributes(m.node)
	o.ObserveInt64(m.linkMessages, int64(stats.Messages), node)
	o.ObserveInt64(m.linkBytes, int64(stats.Bytes), node)
	o.ObserveInt64(m.resends, int64(stats.Resends), node)
	depths, failed := m.inspect()
	for group, ranks := range failed {
		o.ObserveInt64(m.failed, ranks, metric.WithAttributes(m.node, groupKey.String(group)))
	}
	for group, depth := range depths {
		o.ObserveInt64(m.depth, depth, metric.WithAttributes(m.node, groupKey.String(group)))
	}
	return nil
}

// inspect counts waiting messages and failed ranks, by group.
func (m *meters) inspect() (depths, failed map[string]int64) {
	depths, failed = map[string]int64{}, map[string]int64{}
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
		var ranks int64
		for _, state := range pool.Ranks.State {
			if state == snapshot.Failed {
				ranks++
			}
		}
		failed[series(pool.Name)] += ranks
	}
	return depths, failed
}
