package observe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/observe"
	"github.com/troupe/troupe/topology"
)

// inEachLayout gives f a cluster of that many nodes, all instrumented alike.
func inEachLayout(t *testing.T, config func() observe.Config, f func(t *testing.T, c *troupetest.Cluster, nodes int)) {
	for name, nodes := range map[string]int{"memory": 1, "nats": 1, "nodes": 2, "direct": 2} {
		t.Run(name, func(t *testing.T) {
			c := jobtest.NewCluster(t, nodes, calm, jobtest.InLayout(name)).Cluster
			cfg := config()
			for node := range nodes {
				stop, err := observe.Instrument(c.System(node), cfg)
				check(t, err)
				t.Cleanup(func() { check(t, errors.Join(stop(), stop())) })
			}
			f(t, c, nodes)
		})
	}
}

// totals adds up each metric over the nodes, by its name and other attributes. Of a histogram it
// takes the count.
func totals(t *testing.T, reader metric.Reader) map[string]int64 {
	var collected metricdata.ResourceMetrics
	check(t, reader.Collect(t.Context(), &collected))
	sums := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(set attribute.Set, n int64) {
				name := m.Name
				for _, key := range []attribute.Key{"troupe.group", "troupe.call", "rpc.method", "error.type"} {
					if value, ok := set.Value(key); ok {
						name += " " + value.AsString()
					}
				}
				sums[name] += n
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, int64(p.Count))
				}
			}
			for _, p := range points {
				add(p.Attributes, p.Value)
			}
		}
	}
	return sums
}

func awaitTotals(t *testing.T, reader metric.Reader, want map[string]int64) map[string]int64 {
	var got map[string]int64
	defer func() {
		if t.Failed() {
			t.Log(got)
		}
	}()
	eventually(t, fmt.Sprint(want), func() bool {
		got = totals(t, reader)
		for name, n := range want {
			if got[name] != n {
				return false
			}
		}
		return true
	})
	return got
}

func TestMetricsCountWhatHappens(t *testing.T) {
	var reader metric.Reader
	inEachLayout(t, func() observe.Config {
		reader = metric.NewManualReader()
		return observe.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
	}, func(t *testing.T, c *troupetest.Cluster, nodes int) {
		startJob(t, c, "solve", nodes, 4, func(ctx context.Context, world *topology.Comm) error {
			err := topology.Send(ctx, world, (world.Rank()+2)%4, 0, make([]float64, 100))
			for range 3 {
				_, reduceErr := collectives.AllReduce(ctx, world, 1, collectives.Sum)
				err = errors.Join(err, reduceErr)
			}
			<-ctx.Done()
			return err
		})
		for range 2 {
			pool := spawn(t, c.System(0), 2)
			_ = actor.Do(t.Context(), pool.Rank(0), (*Indexer).Panic, secret)
			fill(t, pool, 1, 5)
		}
		want := map[string]int64{
			"troupe.rank.messages solve": 4, "troupe.rank.io solve": 3200, "troupe.mailbox.depth solve": 4,
			"troupe.collective.duration solve allreduce": 12,
			"troupe.actor.messages observe_test.Indexer": 2, "troupe.actor.restarts observe_test.Indexer": 2,
			"troupe.mailbox.depth observe_test.Indexer": 10,
		}
		got := awaitTotals(t, reader, want)
		if remote := !strings.HasSuffix(t.Name(), "memory"); remote != (got["troupe.link.messages"] >= 4 && got["troupe.link.io"] > 3200) {
			t.Error("the links' counts do not fit the layout")
		}
	})
}

func TestResendsAreCounted(t *testing.T) {
	c, reader := troupetest.NewCluster(t, 2, calm), metric.NewManualReader()
	stop, err := observe.Instrument(c.System(0), observe.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	check(t, err)
	defer func() { check(t, stop()) }()
	spawn(t, c.System(1), 1, actor.Name("far"))
	pool, err := actor.LookupPool[*Indexer](t.Context(), c.System(0), "far")
	check(t, err)
	_, _ = actor.Ask(t.Context(), pool.Rank(0), (*Indexer).Refuse, secret)

	onlooker, err := nats.Connect(c.URL(), nats.Timeout(patience))
	check(t, err)
	defer onlooker.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	frames, err := onlooker.SubscribeSync("troupe.node.>")
	check(t, errors.Join(err, onlooker.FlushWithContext(ctx)))

	heal := c.Cut(1)
	check(t, actor.Tell(ctx, pool.Rank(0), (*Indexer).Hold, "dropped"))
	for passed := false; !passed; {
		m, err := frames.NextMsgWithContext(ctx)
		check(t, err)
		passed = strings.Contains(string(m.Data), "dropped")
	}
	heal()
	eventually(t, "a resend", func() bool { return totals(t, reader)["troupe.link.resends"] > 0 })
}

func TestSpansFollowAnAsk(t *testing.T) {
	var (
		recorder *tracetest.SpanRecorder
		provider *sdktrace.TracerProvider
	)
	inEachLayout(t, func() observe.Config {
		recorder = tracetest.NewSpanRecorder()
		provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		return observe.Config{TracerProvider: provider}
	}, func(t *testing.T, c *troupetest.Cluster, nodes int) {
		back := spawn(t, c.System(0), 1)
		spawn(t, c.System(nodes-1), 1, actor.Name("front"))
		front, err := actor.LookupPool[*Indexer](t.Context(), c.System(0), "front")
		check(t, err)

		ctx, root := provider.Tracer("test").Start(t.Context(), "request")
		_, err = actor.Ask(ctx, front.Rank(0), (*Indexer).Relay, back.Rank(0))
		check(t, err)
		_, _ = actor.AskTogether(ctx, front, (*Indexer).Refuse, secret)
		root.End()

		spans := recorder.Ended()
		var describe func(parent sdktrace.ReadOnlySpan) string
		describe = func(parent sdktrace.ReadOnlySpan) string {
			text := parent.SpanKind().String() + " " + parent.Name()
			if parent.Status().Code == codes.Error {
				text += " failed"
			}
			for _, s := range spans {
				if s.Parent().SpanID() == parent.SpanContext().SpanID() && s.SpanContext().TraceID() == root.SpanContext().TraceID() {
					text += " (" + describe(s) + ")"
				}
			}
			return text
		}
		want := "internal request (client front/Relay (server front/Relay (client observe_test.Indexer/Refuse failed " +
			"(server observe_test.Indexer/Refuse failed)))) (client front/Refuse failed (server front/Refuse failed))"
		if got := describe(spans[len(spans)-1]); got != want || len(recorder.Started()) != len(spans) {
			t.Errorf("of %d spans %d have ended:\n%s\nwant\n%s", len(recorder.Started()), len(spans), got, want)
		}
		if slices.ContainsFunc(spans, func(s sdktrace.ReadOnlySpan) bool {
			return strings.Contains(fmt.Sprint(s.Attributes(), s.Status(), s.Events()), secret)
		}) {
			t.Error("a span holds a message")
		}
	})
}

func TestInstrumentRefusesWhatCannotWork(t *testing.T) {
	sys := troupetest.NewCluster(t, 1, calm).System(0)
	recorder := tracetest.NewSpanRecorder()
	cfg := observe.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))}
	stop, err := observe.Instrument(sys, cfg)
	check(t, err)
	_, twice := observe.Instrument(sys, cfg)
	_, empty := observe.Instrument(sys, observe.Config{})
	_, nothing := observe.Instrument(nil, cfg)
	if twice == nil || empty == nil || nothing == nil {
		t.Errorf("got the errors %v, %v and %v", twice, empty, nothing)
	}
	check(t, stop())
	if _, _ = actor.Ask(t.Context(), spawn(t, sys, 1).Rank(0), (*Indexer).Refuse, secret); len(recorder.Started()) > 0 {
		t.Error("an ask was traced after stop")
	}
}
