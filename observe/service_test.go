package observe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/observe"
)

func (*Indexer) Decline(_ context.Context, code int) error {
	return actor.WithCode(errors.New(secret), code)
}

// Pass tells the next actor.
func (*Indexer) Pass(ctx context.Context, next actor.Ref[*Indexer]) error {
	return actor.Tell(ctx, next, (*Indexer).Decline, 402)
}

// Adopt returns a new actor that has no pool.
func (*Indexer) Adopt(ctx context.Context, _ int) (actor.Ref[*Indexer], error) {
	return actor.Spawn(ctx, actor.SystemOf(ctx), func(context.Context) (*Indexer, error) { return &Indexer{}, nil })
}

func TestSpansFollowTellsTopicsAndPlainClients(t *testing.T) {
	var (
		recorder *tracetest.SpanRecorder
		provider *sdktrace.TracerProvider
	)
	inEachLayout(t, func() observe.Config {
		recorder = tracetest.NewSpanRecorder()
		provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		return observe.Config{TracerProvider: provider}
	}, func(t *testing.T, c *troupetest.Cluster, nodes int) {
		spawn(t, c.System(nodes-1), 1, actor.Name("front"))
		front, err := actor.LookupPool[*Indexer](t.Context(), c.System(0), "front")
		check(t, err)
		lone, err := actor.Ask(t.Context(), front.Rank(0), (*Indexer).Adopt, 0)
		check(t, err)
		codes := actor.NewTopic[int](c.System(0), "codes")
		_, err = actor.Subscribe(t.Context(), codes, lone, (*Indexer).Decline)
		check(t, err)
		conn, err := nats.Connect(c.URL(), nats.Timeout(patience))
		check(t, err)
		defer conn.Close()
		plain := func(subject, header string) func(context.Context, string) error {
			return func(_ context.Context, parent string) error {
				return conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{header: {parent}}})
			}
		}

		for want, send := range map[string]func(ctx context.Context, traceparent string) error{
			"producer observe_test.Indexer/Pass, consumer observe_test.Indexer/Pass, producer front/Decline, consumer front/Decline": func(ctx context.Context, _ string) error {
				return actor.Tell(ctx, lone, (*Indexer).Pass, front.Rank(0))
			},
			"producer publish codes, consumer observe_test.Indexer/Decline": func(ctx context.Context, _ string) error {
				return actor.Publish(ctx, codes, 402)
			},
			"consumer observe_test.Indexer/Decline": plain("troupe.topic.codes", "traceparent"),
			"server front/Decline":                  plain("troupe.to.front.0.Decline", "traceparent"),
			"server front/_OTHER":                   plain("troupe.to.front.any.Missing", "TraceParent"),
		} {
			ctx, root := provider.Tracer("test").Start(t.Context(), "request")
			id := root.SpanContext()
			check(t, send(ctx, fmt.Sprintf("00-%s-%s-01", id.TraceID(), id.SpanID())))
			eventually(t, want, func() bool {
				var chain []string
				for spans, parent := recorder.Ended(), id.SpanID(); ; {
					i := slices.IndexFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return s.Parent().SpanID() == parent })
					if i < 0 {
						return strings.Join(chain, ", ") == want
					}
					chain, parent = append(chain, spans[i].SpanKind().String()+" "+spans[i].Name()), spans[i].SpanContext().SpanID()
				}
			})
		}
	})
}

func TestMetricsShowAServicesTroubles(t *testing.T) {
	var reader metric.Reader
	inEachLayout(t, func() observe.Config {
		reader = metric.NewManualReader()
		return observe.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
	}, func(t *testing.T, c *troupetest.Cluster, nodes int) {
		var pool *actor.Pool[*Indexer]
		for node := range nodes {
			pool = spawn(t, c.System(node), 4, actor.Name("front"))
		}
		check(t, pool.WaitHosts(t.Context(), nodes))
		fragile := spawn(t, c.System(0), 2, actor.Supervise(actor.Policy{}))
		_, err := actor.Ask(t.Context(), pool.Rank(0), (*Indexer).Relay, fragile.Rank(0))
		check(t, err)
		check(t, actor.Tell(t.Context(), pool.Rank(3), (*Indexer).Decline, 402))
		check(t, actor.Tell(t.Context(), fragile.Rank(1), (*Indexer).Panic, secret))

		want := map[string]int64{
			"rpc.server.call.duration front front/Relay":                                                    1,
			"rpc.server.call.duration front front/Decline 402":                                              1,
			"rpc.server.call.duration observe_test.Indexer observe_test.Indexer/Refuse *errors.errorString": 1,
			"rpc.server.call.duration observe_test.Indexer observe_test.Indexer/Panic *fault.PanicError":    1,

			"troupe.actor.dead_letters front": 1, "troupe.actor.dead_letters observe_test.Indexer": 1,
			"troupe.pool.failed_ranks front": 0, "troupe.pool.failed_ranks observe_test.Indexer": 1,
			"troupe.pool.moves front": int64(2 * (nodes - 1)),
		}
		awaitTotals(t, reader, want)
	})
}
