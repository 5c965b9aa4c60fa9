package observe_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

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

	// A program would serve mux, as with http.ListenAndServe("127.0.0.1:6060", mux).
	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest("GET", "/debug/troupe", nil))
	fmt.Println(page.Code, page.Header().Get("Content-Type"))

	if err := node.Close(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: 200 text/html; charset=utf-8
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
