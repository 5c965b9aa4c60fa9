package observe_test

import (
	"context"
	"log"
	"net/http"

	"go.opentelemetry.io/otel"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/observe"
)

func ExampleHandler() {
	node, err := embedded.Start(context.Background(), embedded.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/troupe", observe.Handler(node.System()))
	log.Fatal(http.ListenAndServe("127.0.0.1:6060", mux))
}

func ExampleInstrument() {
	ctx := context.Background()
	node, err := embedded.Start(ctx, embedded.Config{})
	if err != nil {
		log.Fatal(err)
	}
	stop, err := observe.Instrument(node.System(), observe.Config{
		MeterProvider:  otel.GetMeterProvider(),
		TracerProvider: otel.GetTracerProvider(),
	})
	if err != nil {
		log.Fatal(err)
	}

	// Run jobs and spawn actors here.

	if err := stop(); err != nil {
		log.Print(err)
	}
	if err := node.Close(ctx); err != nil {
		log.Print(err)
	}
}
