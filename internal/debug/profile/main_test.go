package profile_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server/ats"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/internal/rt/bubble"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// profiled has later jobs write a profile, and returns a function that reads it.
func profiled(t *testing.T) func() *profile.Report {
	file := filepath.Join(t.TempDir(), "profile.json")
	t.Setenv(profile.Variable, file)
	return func() *profile.Report {
		t.Helper()
		r := new(profile.Report)
		data, err := os.ReadFile(file)
		if err := errors.Join(err, json.Unmarshal(data, r)); err != nil {
			t.Fatal(err)
		}
		return r
	}
}

// marks holds the source lines that a job's body has named.
var marks sync.Map

// mark names its caller's line, and returns ctx.
func mark(ctx context.Context, name string) context.Context {
	_, file, line, _ := runtime.Caller(1)
	marks.Store(name, fmt.Sprintf("%s:%d", filepath.Base(file), line))
	return ctx
}

func marked(name string) string {
	line, _ := marks.Load(name)
	return fmt.Sprint(line)
}

func lineAt(t *testing.T, r *profile.Report, name string) *profile.Line {
	t.Helper()
	for _, l := range r.Lines {
		if l.Line == marked(name) {
			return l
		}
	}
	t.Fatalf("the profile lacks the line of %s, %s:\n%s", name, marked(name), r.Text())
	return nil
}

// A wire is a node's way to a real server, on the fake clock.
type wire struct {
	latency time.Duration
	rate    int // bytes a second
	server  nats.InProcessConnProvider
}

var fastWire = wire{latency: 25 * time.Microsecond, rate: 1 << 30}

func (w wire) InProcessConn() (net.Conn, error) {
	server, err := w.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	client, own := net.Pipe()
	go w.carry(own, server)
	go w.carry(server, own)
	return client, nil
}

func (w wire) carry(from, to net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1<<14)
	defer close(chunks)
	go func() {
		defer to.Close()
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.data) // the reader of that side ends the other direction
		}
	}()
	buf, free := make([]byte, 64<<10), time.Now()
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		free = time.Now().Add(max(time.Until(free), 0) + time.Duration(n)*time.Second/time.Duration(w.rate))
		chunks <- chunk{append([]byte(nil), buf[:n]...), free.Add(w.latency)}
	}
}

// runWired runs a job under testing/synctest, on a node for each wire. Time passes only where the body
// sleeps or a wire delays, so the result is the same however busy the machine is.
func runWired(t *testing.T, wires []wire, viaNATS bool, size int, body jobtest.Body) {
	log := slog.New(slog.DiscardHandler)
	bubble.Outside(ats.Register)
	defer ats.Unregister()
	defer time.Sleep(time.Minute) // some of the server's goroutines end only by a timer
	server, err := natsserver.Start(natsserver.Config{Logger: log})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()

	var nodes sync.WaitGroup
	for node, w := range wires {
		nodes.Go(func() {
			w.server = server
			nc, err := natsconn.DialInProcess(t.Context(), w, log)
			if err != nil {
				t.Error(err)
				return
			}
			defer nc.Close()
			sys, err := actor.Start(t.Context(), nc, natsbus.Config{Node: fmt.Sprint("node", node), ViaNATS: viaNATS, Logger: log})
			if err == nil {
				err = topology.Run(t.Context(), sys, size, body, topology.Across("test", len(wires)), topology.AsNode(node))
				time.Sleep(time.Second) // for the last acknowledgements
				err = errors.Join(err, sys.Shutdown(t.Context()))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	nodes.Wait()
}
