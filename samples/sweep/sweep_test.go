package main

import (
	"context"
	"io"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestModelAgreesWithTheClosedForms(t *testing.T) {
	r, err := Model{}.Simulate(t.Context(), Point{Contact: 0.3, Recovery: 0.1, Days: 1000})
	peak, escaped := 1-(1+math.Log(3))/3, math.Exp(-3*r.Infected)
	if err != nil || math.Abs(r.Peak-peak) > 1e-3 || math.Abs(1-r.Infected-escaped) > 1e-3 {
		t.Errorf("got %+v, %v; want a peak of %v, and %v never infected", r, err, peak, escaped)
	}
}

type writerFunc func(string)

func (f writerFunc) Write(p []byte) (int, error) { f(string(p)); return len(p), nil }

func TestResultsDoNotDependOnWorkers(t *testing.T) {
	const slots = 6
	g := grid{axis{0.1, 1, 50}, axis{0.05, 0.5, 30}, 20}
	var alone, shared strings.Builder
	if err := run(t.Context(), troupetest.NewCluster(t, 1).System(0), slots, g, &alone, io.Discard); err != nil {
		t.Fatal(err)
	}
	if rows := strings.Split(alone.String(), "\n"); len(rows) != 1502 || !strings.HasPrefix(rows[1500], "1,0.5,") {
		t.Fatalf("got %d lines, the last of them %q", len(rows)-1, rows[len(rows)-2])
	}

	cluster := troupetest.NewCluster(t, 3, func(cfg *natsbus.Config) {
		cfg.DeadAfter, cfg.Logger = 2*time.Second, slog.New(slog.DiscardHandler)
	})
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for node := 1; node < 3; node++ {
		joined := make(chan struct{})
		announce := sync.OnceFunc(func() { close(joined) })
		workers.Go(func() {
			defer announce()
			_ = work(ctx, cluster.System(node), slots, writerFunc(func(string) { announce() })) // one is made to fail
		})
		<-joined
	}
	var last string
	err := run(ctx, cluster.System(0), slots, g, &shared, writerFunc(func(bar string) {
		if last = bar; strings.Contains(bar, " 20%") {
			cluster.Crash(1)
		}
	}))
	if err != nil || shared.String() != alone.String() || !strings.HasSuffix(last, "#] 100% 1500/1500\n") {
		t.Errorf("got %v, %d bytes for %d, and the bar %q", err, shared.Len(), alone.Len(), last)
	}
}

func TestBadAxesAreRefused(t *testing.T) {
	for _, text := range []string{"", "1", "0:1", "0:1:0", "0:1:2:3", "-1:1:2", "NaN:1:2", "0:99:2", "0:1:2.5"} {
		if err := new(axis).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if a := new(axis); a.Set("0.5:0.1:5") != nil || a.at(0) != 0.5 || a.count != 5 {
		t.Errorf("got %v", a)
	}
}
